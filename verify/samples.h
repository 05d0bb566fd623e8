/* A job's samples: read on demand, so that memory does not grow with their number. */
#ifndef KILN_VERIFY_SAMPLES_H
#define KILN_VERIFY_SAMPLES_H

#include "common/sha256.h"
#include "verify/session.h"

enum { KILN_MIN_HELD_OUT = 8 };

/* How the samples are divided. A recipe keeps its rule, so that what tuned it is never held out. */
typedef enum {
    KILN_SPLIT_NEWEST = 0,  /* Never stored. */
    KILN_SPLIT_QUARTER = 1, /* A quarter is held out. */
    KILN_SPLIT_REST = 2,    /* All that tuning does not need. */
} kiln_split;

typedef struct kiln_samples kiln_samples;

/* Samples, by their place in the user's files. A part is shuffled, so any prefix is a fair one. */
typedef struct {
    const size_t *items;
    size_t count;
} kiln_sample_set;

typedef struct {
    kiln_model *model; /* Not kept. An input with a default is unfrozen if a sample feeds it. */
    const char *path;  /* A file or folder; NULL to generate inputs. */
    const char *input_shapes; /* --input-shapes, or NULL. */
    const char *scratch;
    uint64_t seed;
    bool hold_out_all; /* Nothing will be tuned. */
    kiln_split split;
    size_t most_tuning; /* If not 0, it replaces `split`: tuning takes a quarter, up to so many. */
} kiln_samples_source;

typedef struct {
    bool generated;
    size_t count, distinct_count;
    kiln_digest digest; /* Of the samples as the model is fed them, whatever files held them. */

    /* Neither is empty. If all the samples are held out, tuning has the first of them. */
    kiln_sample_set tuning, held_out;
} kiln_samples_info;

/* Reads every sample once, to check and to hash it. */
kiln_status kiln_samples_open(const kiln_samples_source *source, kiln_samples **samples,
                              kiln_error *err);
void kiln_samples_destroy(kiln_samples *samples);

/* Samples for another model, to be added one for each tuning sample of `origin`, in their order.
 * None is held out. Otherwise they are described as `origin` is, which must outlive them. */
kiln_status kiln_samples_derive(const kiln_samples *origin, const char *scratch,
                                kiln_samples **samples, kiln_error *err);
kiln_status kiln_samples_add_derived(kiln_samples *samples, const kiln_feed *feed, kiln_error *err);

const kiln_samples_info *kiln_samples_describe(const kiln_samples *samples);

/* Every feed has the same inputs in the same order, with defaults where the sample has none.
 * Release it with kiln_feed_free, even after a failure. */
kiln_status kiln_samples_read(kiln_samples *samples, size_t index, kiln_feed *feed,
                              kiln_error *err);

/* A sample's part of an array that is no input, such as labels. Its data is in `arena`. */
kiln_status kiln_samples_read_extra(kiln_samples *samples, size_t index, const char *name,
                                    kiln_arena *arena, kiln_tensor *tensor, kiln_error *err);

/* How many would be held out, if there were `count` distinct ones. */
size_t kiln_samples_held_out_of(const kiln_samples *samples, size_t count);

static inline kiln_sample_set kiln_sample_set_first(kiln_sample_set set, size_t count)
{
    return (kiln_sample_set){set.items, KILN_MIN(set.count, count)};
}

#endif
