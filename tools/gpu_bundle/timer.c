/* Runs a model on whole feeds, for the GPU bundle.
 *
 * usage: bundle_timer reference|time|profile MODEL FEED.npz...
 *
 *     reference   runs on the stock runtime, and writes output K of each feed to FEED.npz.K
 *     time        runs on the GPU, writes the outputs of the last timed run likewise, and prints
 *                 each median in milliseconds, from host input to host output
 *     profile     runs on the GPU, and writes FEED.profile */
#include <stdio.h>
#include <string.h>

#include "common/files.h"
#include "verify/quantile.h"
#include "verify/samples/array.h"
#include "verify/timing.h"

enum { WARM_UPS = 3, RUNS = 25, AUTOTUNE_REPEATS = 3 };
typedef enum { REFERENCE, TIME, PROFILE } mode;

static const char *const mode_names[] = {"reference", "time", "profile", NULL};
static const char profile_path[] = "last-profile.json";

static kiln_status read_feed(const char *path, kiln_arrays *arrays, kiln_feed *feed,
                             kiln_error *err)
{
    kiln_bytes content;
    KILN_TRY(kiln_arrays_map(arrays, path, &content, err));
    KILN_TRY(kiln_arrays_add_npz(arrays, content, err));
    *feed = kiln_feed_create(arrays->list.count);
    for (size_t i = 0; i < feed->count; i++) {
        const kiln_array *array = &arrays->list.items[i];
        feed->names[i] = array->name;
        feed->tensors[i] = array->stored;
        feed->tensors[i].data =
            kiln_arena_alloc(feed->arena, kiln_tensor_size_bytes(&array->stored), 1);
        KILN_TRY(kiln_array_copy(array, 0, &feed->tensors[i], err));
    }
    return KILN_OK;
}

static kiln_status write_outputs(kiln_session *session, const char *path, kiln_arena *arena,
                                 kiln_error *err)
{
    for (size_t i = 0; i < kiln_session_output_count(session); i++) {
        const kiln_output *output;
        KILN_TRY(kiln_session_output(session, i, &output, err));
        kiln_bytes bytes = {output->items->data, kiln_tensor_size_bytes(output->items)};
        KILN_TRY(kiln_file_write(kiln_arena_format(arena, "%s.%zu", path, i), bytes, err));
    }
    return KILN_OK;
}

static kiln_status print_median(kiln_session *session, const kiln_feed *feed, kiln_error *err)
{
    double times_ms[WARM_UPS + RUNS];
    for (size_t i = 0; i < KILN_COUNT(times_ms); i++)
        KILN_TRY(kiln_time_run(session, feed, &times_ms[i], err));
    printf("%.4f\n", kiln_quantile(times_ms + WARM_UPS, RUNS, 0.5));
    return KILN_OK;
}

/* The first run chooses the algorithms. */
static kiln_status keep_profile(kiln_session *session, const kiln_feed *feed, const char *path,
                                kiln_error *err)
{
    KILN_TRY(kiln_session_run(session, feed, err));
    KILN_TRY(kiln_session_run(session, feed, err));
    kiln_bytes profile;
    KILN_TRY(kiln_file_map(profile_path, &profile, err));
    int stem = (int)(strlen(path) - strlen(".npz"));
    kiln_status status =
        kiln_file_write(kiln_arena_format(feed->arena, "%.*s.profile", stem, path), profile, err);
    kiln_file_unmap(&profile);
    remove(profile_path);
    return status;
}

static kiln_status run_feed(kiln_session *session, mode asked, const char *path, kiln_error *err)
{
    char *folder = kiln_path_parent(path);
    kiln_arrays arrays = kiln_arrays_create(folder);
    kiln_feed feed = {0};
    kiln_status status = read_feed(path, &arrays, &feed, err);
    if (status == KILN_OK)
        status = asked == PROFILE ? keep_profile(session, &feed, path, err)
                 : asked == TIME  ? print_median(session, &feed, err)
                                  : kiln_session_run(session, &feed, err);
    if (status == KILN_OK && asked != PROFILE)
        status = write_outputs(session, path, arrays.arena, err);
    kiln_feed_free(&feed);
    kiln_arrays_free(&arrays);
    free(folder);
    return status;
}

int main(int argc, char **argv)
{
    int asked = argc > 3 ? kiln_name_index(mode_names, argv[1]) : -1;
    if (asked < 0) {
        fprintf(stderr, "usage: %s reference|time|profile MODEL FEED.npz...\n", argv[0]);
        return 2;
    }
    kiln_machine machine = {.device = asked == REFERENCE ? KILN_DEVICE_CPU : KILN_DEVICE_CUDA,
                            .autotune = AUTOTUNE_REPEATS,
                            .profile_path = asked == PROFILE ? profile_path : NULL};
    kiln_executor executor = asked == REFERENCE ? KILN_EXECUTOR_REFERENCE : KILN_EXECUTOR_PROVIDER;
    kiln_session *session = NULL;
    kiln_error err;
    kiln_status status = kiln_session_open(argv[2], executor, &machine, &session, &err);
    for (int i = 3; i < argc && status == KILN_OK; i++)
        status = run_feed(session, (mode)asked, argv[i], &err);
    kiln_session_destroy(session);
    if (status != KILN_OK)
        fprintf(stderr, "%s\n", err.message);
    return status != KILN_OK;
}
