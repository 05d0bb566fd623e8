#include "workers/gpu_check.h"

#include <stdio.h>
#include <string.h>

#include "workers/process.h"

/* A card newer than the build first compiles the kernels from PTX. */
enum { CHECK_LIMIT_S = 300 };

static void keep_line(void *context, kiln_process_stream stream, char *line)
{
    kiln_error *last = context;
    if (stream == KILN_PROCESS_OUTPUT)
        snprintf(last->message, sizeof last->message, "%s", line);
}

kiln_status kiln_gpu_check_in_child(int index, char paths[KILN_DEVICE_DESCRIPTION_BYTES],
                                    kiln_error *err)
{
    char number[16];
    snprintf(number, sizeof number, "%d", index);
    kiln_error last = {0};
    kiln_process child = {.name = "the self-check",
                          .argv =
                              (char *[]){"/proc/self/exe", KILN_CHECK_GPU_COMMAND, number, NULL},
                          .take_line = keep_line,
                          .context = &last,
                          .timeout_s = CHECK_LIMIT_S};
    kiln_process_end end;
    kiln_status status = kiln_process_run(&child, &end, err);
    if (status == KILN_ERR_LIMIT)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "it did not end in %d s", CHECK_LIMIT_S);
    KILN_TRY(status);
    if (end.signal)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "it crashed (%s)", strsignal(end.signal));
    if (end.exit_status)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "%s", last.message);
    snprintf(paths, KILN_DEVICE_DESCRIPTION_BYTES, "%.*s", KILN_DEVICE_DESCRIPTION_BYTES - 1,
             last.message);
    return KILN_OK;
}
