/* Times a model of token ids through a provider, from host input to host output.
 *
 * usage: bundle_timer MODEL cpu|cuda LENGTH BATCH...
 * Prints the median of each batch size, in milliseconds, one a line. */
#include <stdio.h>

#include "common/clock.h"
#include "common/random.h"
#include "verify/session.h"

enum { WARM_UPS = 3, RUNS = 11, AUTOTUNE_REPEATS = 10, LEAST_VOCABULARY = 100 };

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static kiln_status time_batch(kiln_session *session, int64_t batch, int64_t length, kiln_error *err)
{
    kiln_random random = {1};
    int64_t *ids = kiln_alloc((size_t)(batch * length), sizeof *ids);
    for (int64_t i = 0; i < batch * length; i++)
        ids[i] = (int64_t)kiln_random_below(&random, LEAST_VOCABULARY);
    kiln_feed feed = {.count = 1,
                      .names = (const char *[]){"ids"},
                      .tensors = &(kiln_tensor){KILN_INT64, 2, {batch, length}, ids}};

    double times_ms[WARM_UPS + RUNS];
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < KILN_COUNT(times_ms) && status == KILN_OK; i++) {
        uint64_t start_ns = kiln_monotonic_ns();
        status = kiln_session_run(session, &feed, err);
        times_ms[i] = (double)(kiln_monotonic_ns() - start_ns) / 1e6;
    }
    free(ids);
    KILN_TRY(status);
    qsort(times_ms + WARM_UPS, RUNS, sizeof *times_ms, compare_times);
    printf("%.4f\n", times_ms[WARM_UPS + RUNS / 2]);
    return KILN_OK;
}

int main(int argc, char **argv)
{
    int device = argc > 4 ? kiln_name_index(kiln_device_names, argv[2]) : -1;
    if (device != KILN_DEVICE_CPU && device != KILN_DEVICE_CUDA) {
        fprintf(stderr, "usage: %s MODEL cpu|cuda LENGTH BATCH...\n", argv[0]);
        return 2;
    }
    kiln_machine machine = {.device = (kiln_device)device, .autotune = AUTOTUNE_REPEATS};
    kiln_session *session = NULL;
    kiln_error err;
    kiln_status status =
        kiln_session_open(argv[1], KILN_EXECUTOR_PROVIDER, &machine, &session, &err);
    for (int i = 4; i < argc && status == KILN_OK; i++)
        status = time_batch(session, strtol(argv[i], NULL, 10), strtol(argv[3], NULL, 10), &err);
    kiln_session_destroy(session);
    if (status != KILN_OK)
        fprintf(stderr, "%s\n", err.message);
    return status != KILN_OK;
}
