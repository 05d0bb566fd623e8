#include "clients/cli/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/memory.h"

/* timeout(1) and a closing terminal each send their signal twice, and mean it once. */
enum { REPEAT_AFTER_MS = 500 };

static kiln_signals latches = {{-1}, {-1}};
static int drain_seconds;
static atomic_int caught;
static atomic_bool is_one_interrupt;
static _Atomic uint64_t stopping_since_ms;

static void handle(int number)
{
    bool drains = number == SIGTERM && !caught && drain_seconds != 0;
    bool is_insistent = number == SIGINT || number == SIGTERM || number == SIGQUIT;
    if (is_insistent && stopping_since_ms &&
        kiln_monotonic_ms() - stopping_since_ms >= REPEAT_AFTER_MS) {
        signal(number, SIG_DFL);
        raise(number);
    }
    is_one_interrupt = number == SIGINT && (!caught || (is_one_interrupt && stopping_since_ms));
    if (!stopping_since_ms)
        caught = number;
    kiln_latch_raise(latches.drain);
    if (!drains) {
        if (!stopping_since_ms)
            stopping_since_ms = kiln_monotonic_ms();
        kiln_latch_raise(latches.stop);
    } else if (drain_seconds > 0) {
        alarm((unsigned)drain_seconds);
    }
}

kiln_signals kiln_signals_catch(int drain_s)
{
    if (latches.stop.fd >= 0)
        return latches;
    latches = (kiln_signals){kiln_latch_create(), kiln_latch_create()};
    drain_seconds = drain_s;

    static const int numbers[] = {SIGINT,  SIGTERM, SIGHUP,  SIGALRM, SIGPIPE,
                                  SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU};
    struct sigaction action = {.sa_handler = handle, .sa_flags = SA_RESTART}, before;
    for (size_t i = 0; i < KILN_COUNT(numbers); i++)
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN) /* nohup */
            sigaction(numbers[i], &action, NULL);
    return latches;
}

bool kiln_signals_were_one_interrupt(void)
{
    return is_one_interrupt;
}

void kiln_signals_resume(void)
{
    while (kiln_monotonic_ms() - stopping_since_ms < REPEAT_AFTER_MS)
        kiln_latch_wait(KILN_NO_LATCH, REPEAT_AFTER_MS / 10);
    stopping_since_ms = 0;
    kiln_latch_lower(latches.drain);
    kiln_latch_lower(latches.stop);
    if (!is_one_interrupt) /* Another signal came meanwhile. */
        kiln_latch_raise(latches.stop);
}

void kiln_signals_pass_on(void)
{
    if (!caught)
        return;
    fflush(stdout);
    signal(caught, SIG_DFL);
    raise(caught);
}
