#include "clients/cli/shield.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clients/cli/command.h"
#include "clients/cli/signals.h"
#include "common/files.h"
#include "workers/child.h"

enum { CHECK_EVERY_MS = 10 };

static kiln_status explain_death(const kiln_shield *shield, int number, kiln_error *err)
{
    if (shield->suspect)
        KILN_TRY(kiln_child_blame_model(shield->suspect, number, err));
    return kiln_fail(err, KILN_ERR_RUNTIME, "the work's process died of signal %d (%s)%s", number,
                     strsignal(number), number == SIGKILL ? "; memory may have run out" : "");
}

static kiln_status await(const kiln_shield *shield, pid_t child, int *exit_status, kiln_error *err)
{
    struct pollfd stop = {kiln_signals_catch(0).stop.fd, POLLIN, 0};
    int how = 0;
    pid_t ended;
    while (!(ended = waitpid(child, &how, WNOHANG)))
        if (poll(&stop, 1, CHECK_EVERY_MS) > 0)
            kill(child, SIGKILL);
    if (ended < 0)
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot tell how the work's process ended");
    *exit_status = WEXITSTATUS(how);
    return WIFSIGNALED(how) ? explain_death(shield, WTERMSIG(how), err) : KILN_OK;
}

int kiln_shield_run(int (*work)(kiln_shield *shield, const void *context), const void *context)
{
    kiln_error err = {0};
    char *scratch;
    if (kiln_folder_create_temporary(NULL, &scratch, &err) != KILN_OK)
        return kiln_command_fail(&err);
    kiln_shield *shield =
        mmap(NULL, sizeof *shield, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    signal(SIGCHLD, SIG_DFL); /* Were it ignored, the exit status would be lost. */
    pid_t parent = getpid(), child = shield == MAP_FAILED ? -1 : fork();

    int exit_status = KILN_EXIT_FAILURE;
    kiln_status status = KILN_OK;
    if (child < 0) {
        status = kiln_fail_errno(&err, KILN_ERR_IO, "cannot start a process");
    } else if (child > 0) {
        status = await(shield, child, &exit_status, &err);
    } else if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() == parent) {
        shield->scratch = scratch;
        exit_status = work(shield, context);
    }
    kiln_folder_remove(scratch);
    free(scratch);
    kiln_signals_pass_on();
    return status == KILN_OK ? exit_status : kiln_command_fail(&err);
}
