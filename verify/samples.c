/* Whatever form they come in, samples are fitted to the model once and spooled. */
#include "verify/samples.h"

#include <string.h>

#include "passes/onnx.h"
#include "verify/samples/load.h"
#include "verify/spool.h"

enum { GENERATED_COUNT = 16, MIN_TUNING = 2 };

/* Tuning takes the first 24, then up to half until it has 128, then up to a quarter until 256. */
enum { FIRST_TUNING = 24, ENOUGH_TUNING = 128, MAX_TUNING = 256 };

/* A sample that yields a few numbers is little evidence, so tuning then gives way sooner. */
enum { FEW_NUMBERS = 16, FIRST_TUNING_OF_FEW = 16 };

struct kiln_samples {
    kiln_samples_info info;
    kiln_split split;
    bool holds_out_all;
    size_t first_tuning, most_tuning;
    size_t derived_count;
    kiln_spool *spool;
    size_t input_count;
    kiln_feed defaults; /* Of the optional inputs that some sample feeds. */
    size_t *order;      /* The distinct samples, shuffled. */
};

typedef struct {
    kiln_digest digest;
    size_t index;
} sample_key;

typedef struct {
    kiln_samples *samples;
    kiln_sha256 *hash;
    KILN_VECTOR(sample_key) keys;
    uint64_t total_bytes;
    kiln_model *model;
    kiln_inputs optional;
} intake;

static void hash_tensor(kiln_sha256 *hash, const kiln_tensor *tensor)
{
    int64_t form[] = {tensor->dtype, tensor->rank};
    kiln_sha256_update(hash, form, sizeof form);
    kiln_sha256_update(hash, tensor->dims, (size_t)tensor->rank * sizeof *tensor->dims);
    kiln_sha256_update(hash, tensor->data, kiln_tensor_size_bytes(tensor));
}

static void unfreeze(kiln_value *input, kiln_feed *defaults)
{
    if (!input->constant)
        return;
    kiln_tensor *copy = &defaults->tensors[defaults->count];
    *copy = *input->constant;
    copy->data = kiln_arena_copy(defaults->arena, copy->data, kiln_tensor_size_bytes(copy), 1);
    defaults->names[defaults->count++] = kiln_arena_strdup(defaults->arena, input->name);
    kiln_input_unfreeze(input);
}

static kiln_status take(void *context, const kiln_feed *feed, kiln_error *err)
{
    intake *in = context;
    size_t index = in->keys.count;
    for (size_t i = 0; i < feed->count; i++) {
        in->total_bytes += kiln_tensor_size_bytes(&feed->tensors[i]);
        KILN_TRY(kiln_check_sample_limits(index + 1, (double)in->total_bytes, err));
        KILN_TRY(kiln_spool_add(in->samples->spool, index, feed->names[i], &feed->tensors[i], err));
        bool is_optional = kiln_inputs_find(&in->optional, feed->names[i]);
        if (is_optional) {
            unfreeze(kiln_model_value(in->model, feed->names[i]), &in->samples->defaults);
            kiln_sha256_update(in->hash, feed->names[i], strlen(feed->names[i]) + 1);
        }
        if (i < in->samples->input_count || is_optional)
            hash_tensor(in->hash, &feed->tensors[i]);
    }
    KILN_PUSH(in->keys, (sample_key){kiln_sha256_finish(in->hash), index});
    return KILN_OK;
}

static kiln_status generate(intake *in, const kiln_inputs *inputs,
                            const kiln_samples_source *source, kiln_error *err)
{
    size_t guess = kiln_inputs_guess_sizes(inputs, source->model);
    kiln_random random = {source->seed};
    kiln_status status = KILN_OK;
    for (int i = 0; status == KILN_OK && i < GENERATED_COUNT; i++) {
        kiln_feed feed;
        status = kiln_inputs_generate(inputs, guess, &random, &feed, err);
        if (status == KILN_OK)
            status = take(in, &feed, err);
        kiln_feed_free(&feed);
    }
    return status;
}

static int compare_keys(const void *left, const void *right)
{
    const sample_key *a = left, *b = right;
    int order = memcmp(&a->digest, &b->digest, sizeof a->digest);
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

/* Sorting by content first makes the hash and the split the same in whatever order files list the
 * samples, and brings repeats together. */
static void keep_distinct(intake *in)
{
    kiln_samples *samples = in->samples;
    qsort(in->keys.items, in->keys.count, sizeof *in->keys.items, compare_keys);
    samples->order = kiln_alloc(in->keys.count, sizeof *samples->order);
    samples->info.count = in->keys.count;
    KILN_EACH (key, in->keys) {
        if (key > in->keys.items && kiln_digest_equal(&key->digest, &key[-1].digest))
            continue;
        samples->order[samples->info.distinct_count++] = key->index;
        kiln_sha256_update(in->hash, &key->digest, sizeof key->digest);
    }
    samples->info.digest = kiln_sha256_finish(in->hash);
}

size_t kiln_samples_held_out_of(const kiln_samples *samples, size_t count)
{
    if (samples->holds_out_all)
        return count;
    if (count < KILN_MIN_HELD_OUT + MIN_TUNING)
        return KILN_CEIL_DIV(count, 2);
    if (samples->most_tuning)
        return count - KILN_MIN(count / 4, samples->most_tuning);
    size_t quarter = KILN_MAX(KILN_CEIL_DIV(count, 4), (size_t)KILN_MIN_HELD_OUT);
    if (samples->split == KILN_SPLIT_QUARTER || count - quarter <= samples->first_tuning)
        return quarter;
    size_t half = KILN_MIN(KILN_MAX(count / 2, samples->first_tuning), (size_t)ENOUGH_TUNING);
    return count - KILN_MIN(KILN_MAX(half, count / 4), (size_t)MAX_TUNING);
}

/* By its declared shape, for each item of a batch. */
static bool yields_few_numbers(const kiln_model *model)
{
    KILN_EACH (output, model->graph->outputs) {
        double count = (*output)->type.rank < 0 ? INFINITY : 1;
        for (int axis = 1; axis < (*output)->type.rank; axis++)
            count *= kiln_value_dim(*output, axis) > 0 ? (double)kiln_value_dim(*output, axis)
                                                       : INFINITY;
        if (count <= FEW_NUMBERS)
            return true;
    }
    return false;
}

static void split(kiln_samples *samples, const kiln_samples_source *source)
{
    samples->split = source->split;
    samples->first_tuning = yields_few_numbers(source->model) ? FIRST_TUNING_OF_FEW : FIRST_TUNING;
    samples->most_tuning = source->most_tuning;
    samples->holds_out_all = source->hold_out_all;
    size_t count = samples->info.distinct_count, *order = samples->order;
    kiln_random random = {source->seed};
    for (size_t i = count; i > 1; i--) {
        size_t other = kiln_random_below(&random, i), moved = order[other];
        order[other] = order[i - 1];
        order[i - 1] = moved;
    }
    size_t held = kiln_samples_held_out_of(samples, count);
    samples->info.tuning = (kiln_sample_set){order, KILN_MAX(count - held, 1)};
    samples->info.held_out = (kiln_sample_set){order + count - held, held};
}

static kiln_status gather(const kiln_samples_source *source, const kiln_inputs *inputs, intake *in,
                          kiln_error *err)
{
    in->samples->input_count = inputs->count;
    in->samples->info.generated = !source->path;
    KILN_TRY(kiln_spool_create(source->scratch, &in->samples->spool, err));
    kiln_feed *defaults = &in->samples->defaults;
    *defaults = kiln_feed_create(source->model->graph->inputs.count);
    defaults->count = 0;
    in->model = source->model;
    in->optional = kiln_inputs_list_optional(source->model, defaults->arena);
    kiln_loader loader = {inputs, source->scratch, take, in, in->optional};
    KILN_TRY(source->path ? kiln_load_samples(&loader, source->path, err)
                          : generate(in, inputs, source, err));
    if (!in->keys.count)
        return kiln_fail(err, KILN_ERR_INPUT, "there are no samples: the arrays are empty");
    keep_distinct(in);
    split(in->samples, source);
    return KILN_OK;
}

kiln_status kiln_samples_open(const kiln_samples_source *source, kiln_samples **samples,
                              kiln_error *err)
{
    intake in = {.samples = kiln_alloc(1, sizeof **samples), .hash = kiln_sha256_create()};
    kiln_inputs inputs;
    kiln_status status = kiln_inputs_list(source->model, source->input_shapes, &inputs, err);
    if (status == KILN_OK)
        status = gather(source, &inputs, &in, err);
    free(inputs.items);
    free(in.keys.items);
    kiln_sha256_destroy(in.hash);
    if (status != KILN_OK)
        kiln_samples_destroy(in.samples);
    *samples = status == KILN_OK ? in.samples : NULL;
    return status;
}

kiln_status kiln_samples_derive(const kiln_samples *origin, const char *scratch,
                                kiln_samples **samples, kiln_error *err)
{
    *samples = kiln_alloc(1, sizeof **samples);
    (*samples)->info = origin->info;
    (*samples)->info.held_out = (kiln_sample_set){0};
    return kiln_spool_create(scratch, &(*samples)->spool, err);
}

kiln_status kiln_samples_add_derived(kiln_samples *samples, const kiln_feed *feed, kiln_error *err)
{
    size_t index = samples->info.tuning.items[samples->derived_count++];
    samples->input_count = feed->count;
    for (size_t i = 0; i < feed->count; i++)
        KILN_TRY(kiln_spool_add(samples->spool, index, feed->names[i], &feed->tensors[i], err));
    return KILN_OK;
}

void kiln_samples_destroy(kiln_samples *samples)
{
    if (!samples)
        return;
    kiln_spool_destroy(samples->spool);
    kiln_feed_free(&samples->defaults);
    free(samples->order);
    free(samples);
}

const kiln_samples_info *kiln_samples_describe(const kiln_samples *samples)
{
    return &samples->info;
}

kiln_status kiln_samples_read(kiln_samples *samples, size_t index, kiln_feed *feed, kiln_error *err)
{
    KILN_TRY(kiln_spool_read(samples->spool, index, feed, err));
    const kiln_feed stored = *feed, *defaults = &samples->defaults;
    size_t required = samples->input_count;
    feed->count = required + defaults->count;
    feed->names =
        kiln_arena_grow(feed->arena, stored.names, required, feed->count, sizeof *feed->names);
    feed->tensors =
        kiln_arena_grow(feed->arena, stored.tensors, required, feed->count, sizeof *feed->tensors);
    for (size_t i = 0; i < defaults->count; i++) {
        const kiln_tensor *given = kiln_feed_find(&stored, defaults->names[i]);
        kiln_tensor *tensor = &feed->tensors[required + i];
        feed->names[required + i] = defaults->names[i];
        *tensor = given ? *given : defaults->tensors[i];
        if (!given)
            tensor->data =
                kiln_arena_copy(feed->arena, tensor->data, kiln_tensor_size_bytes(tensor), 1);
    }
    kiln_map_free(&feed->places);
    return KILN_OK;
}

kiln_status kiln_samples_read_extra(kiln_samples *samples, size_t index, const char *name,
                                    kiln_arena *arena, kiln_tensor *tensor, kiln_error *err)
{
    kiln_feed feed;
    kiln_status status = kiln_spool_read(samples->spool, index, &feed, err);
    const kiln_tensor *found = status == KILN_OK ? kiln_feed_find(&feed, name) : NULL;
    if (found) {
        *tensor = *found;
        tensor->data = kiln_arena_copy(arena, found->data, kiln_tensor_size_bytes(found), 1);
    } else if (status == KILN_OK) {
        status = kiln_fail(err, KILN_ERR_INPUT,
                           "sample %zu has no array of integers named '%s'; save one beside the "
                           "inputs, with an entry for each sample",
                           index, name);
    }
    kiln_feed_free(&feed);
    return status;
}
