#include "clients/cli/shield.h"

#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "clients/cli/signals.h"
#include "workers/allowance.h"
#include "workers/child.h"
#include "workers/process.h"
#include "workers/scratch.h"

const kiln_flag kiln_shield_flags[] = {
    {"memory", "SIZE", "Stop past this much memory (default: 80% of what is available)", 0},
    {"timeout", "SECONDS", "Stop after this long (default: 6 hours)", 0},
    {0},
};

static kiln_status read_limits(const kiln_arguments *arguments, kiln_process *process,
                               kiln_error *err)
{
    int timeout_s = KILN_DEFAULT_TIMEOUT_S;
    KILN_TRY(kiln_argument_int(arguments, "timeout", 1, INT_MAX, &timeout_s, err));
    process->timeout_s = (uint64_t)timeout_s;
    process->memory_bytes = kiln_allowance_job_bytes();
    return kiln_argument_size(arguments, "memory", &process->memory_bytes, err);
}

static kiln_status explain_death(const kiln_shield *shield, int number, kiln_error *err)
{
    if (shield->suspect)
        KILN_TRY(kiln_child_blame_model(shield->suspect, number, err));
    return kiln_fail(err, KILN_ERR_RUNTIME, "the work's process died of signal %d (%s)%s", number,
                     strsignal(number), number == SIGKILL ? "; memory may have run out" : "");
}

static kiln_status run_apart(kiln_shield *shield, kiln_shielded_work work,
                             const kiln_arguments *arguments, int *exit_status, kiln_error *err)
{
    kiln_latch stop = kiln_signals_catch(0).stop;
    kiln_process process = {.name = "the work", .stop = &stop};
    kiln_process_end end;
    KILN_TRY(read_limits(arguments, &process, err));
    KILN_TRY(kiln_process_run(&process, &end, err));
    *exit_status = end.is_child ? work(shield, arguments) : end.exit_status;
    return end.signal && end.signal != SIGPIPE ? explain_death(shield, end.signal, err) : KILN_OK;
}

int kiln_shield_run(kiln_shielded_work work, const kiln_arguments *arguments)
{
    kiln_error err = {0};
    kiln_scratch scratch = {0};
    int exit_status = KILN_EXIT_FAILURE;
    kiln_shield *shield =
        mmap(NULL, sizeof *shield, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    kiln_status status = shield == MAP_FAILED
                             ? kiln_fail_errno(&err, KILN_ERR_IO, "cannot start a process")
                             : kiln_scratch_create(NULL, &scratch, &err);
    if (status == KILN_OK) {
        shield->scratch = scratch.path;
        status = run_apart(shield, work, arguments, &exit_status, &err);
    }
    kiln_scratch_remove(&scratch);
    kiln_signals_pass_on();
    /* If the work alone was signalled, it found its pipe closed: there is nobody to tell. */
    return status == KILN_OK || status == KILN_ERR_CANCELLED ? exit_status
                                                             : kiln_command_fail(&err);
}
