#include "clients/cli/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "common/memory.h"

static kiln_signals latches = {{-1}, {-1}};
static int drain_seconds;
static atomic_int caught, is_stopping;

static void handle(int number)
{
    bool drains = number == SIGTERM && !caught && drain_seconds != 0;
    if (is_stopping && number != SIGALRM) {
        signal(number, SIG_DFL);
        raise(number);
    }
    caught = number;
    kiln_latch_raise(latches.drain);
    if (!drains) {
        is_stopping = true;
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

    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGALRM};
    struct sigaction action = {.sa_handler = handle, .sa_flags = SA_RESTART}, before;
    for (size_t i = 0; i < KILN_COUNT(numbers); i++)
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN) /* nohup */
            sigaction(numbers[i], &action, NULL);
    return latches;
}

void kiln_signals_pass_on(void)
{
    if (!caught)
        return;
    fflush(stdout);
    signal(caught, SIG_DFL);
    raise(caught);
}
