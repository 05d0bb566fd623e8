/* Makes a test build of a program, which loads the emulated provider and can time nothing. The
 * linker puts each of these in place of the function of its name. */
#include <dlfcn.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "verify/device.h"
#include "verify/timing.h"

#define WRAP(name)                                                                                 \
    __typeof__(name) real_##name __asm__("__real_" #name), wrapped_##name __asm__("__wrap_" #name)

WRAP(dlsym);
WRAP(access);
WRAP(kiln_time_run);
WRAP(kiln_time_contest);

static int this_abi(void)
{
    return KILN_PROVIDER_ABI;
}

void *wrapped_dlsym(void *library, const char *name)
{
    return strcmp(name, "kiln_provider_abi") == 0 ? (void *)this_abi : real_dlsym(library, name);
}

/* There seems to be a driver. */
int wrapped_access(const char *path, int mode)
{
    return strcmp(path, "/dev/nvidiactl") == 0 ? 0 : real_access(path, mode);
}

kiln_status wrapped_kiln_time_run(kiln_session *session, const kiln_feed *feed, double *elapsed_ms,
                                  kiln_error *err)
{
    *elapsed_ms = 0;
    return kiln_session_run(session, feed, err);
}

kiln_status wrapped_kiln_time_contest(kiln_session *const *sessions, size_t count,
                                      kiln_samples *samples, const kiln_machine *machine,
                                      kiln_contest contest, kiln_latency *latencies,
                                      kiln_error *err)
{
    (void)sessions, (void)samples, (void)machine, (void)contest, (void)err;
    for (size_t i = 0; i < count; i++)
        latencies[i] = (kiln_latency){
            .speedup = NAN, .speedup_high = INFINITY, .median_ms = NAN, .p95_ms = NAN};
    return KILN_OK;
}
