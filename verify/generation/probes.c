/* Inputs of kinds that the samples lack, which are one text or clip each. */
#include <string.h>

#include "verify/generation/reference.h"

enum { JOINED_SAMPLES = 4, MOST_JOINED_TOKENS = 512 };

static bool are_alike(const kiln_tensor *a, const kiln_tensor *b)
{
    return a->rank == 2 && b->rank == 2
               ? a->dims[0] == 1 && b->dims[0] == 1
               : a->rank && a->dims[0] == 1 && kiln_tensor_same_shape(a, b);
}

/* Puts one input of each feed in a row of its own, padded on the right; or all in one row. False if
 * their shapes do not allow that. */
static bool join_input(const kiln_feed *feeds, size_t index, bool is_batch, double pad,
                       kiln_feed *joined)
{
    kiln_tensor *all = &joined->tensors[index];
    *all = feeds->tensors[index];
    size_t longest = 0, total = 0, size = kiln_dtype_size(all->dtype);
    for (const kiln_feed *feed = feeds; feed < feeds + JOINED_SAMPLES; feed++) {
        if (!are_alike(all, &feed->tensors[index]))
            return false;
        longest = KILN_MAX(longest, kiln_tensor_count(&feed->tensors[index]));
        total += kiln_tensor_count(&feed->tensors[index]);
    }
    if (!is_batch && (all->rank != 2 || total > MOST_JOINED_TOKENS))
        return false;
    all->dims[0] = is_batch ? JOINED_SAMPLES : 1;
    if (all->rank == 2)
        all->dims[1] = (int64_t)(is_batch ? longest : total);
    all->data = kiln_arena_alloc(joined->arena, kiln_tensor_count(all), size);
    for (size_t i = 0; pad != 0 && i < kiln_tensor_count(all); i++)
        kiln_tensor_set(all, i, pad);
    for (size_t i = 0, at = 0; i < JOINED_SAMPLES; i++) {
        const kiln_tensor *own = &feeds[i].tensors[index];
        memcpy((char *)all->data + at * size, own->data, kiln_tensor_size_bytes(own));
        at += is_batch ? longest : kiln_tensor_count(own);
    }
    joined->names[index] = kiln_arena_strdup(joined->arena, feeds->names[index]);
    return true;
}

static void offer(kiln_text_reference *reference, const kiln_generator *original,
                  const kiln_feed *feeds, bool is_batch)
{
    kiln_text_probe probe = {
        is_batch ? "batch of 4 unlike samples" : "4 samples joined into one",
        kiln_feed_create(feeds->count),
        kiln_arena_alloc(reference->arena, JOINED_SAMPLES, sizeof *probe.transcripts)};
    bool is_usable = true;
    for (size_t i = 0; is_usable && i < feeds->count; i++) {
        bool is_text = strcmp(feeds->names[i], "input_ids") == 0;
        is_usable = join_input(feeds, i, is_batch, is_text ? (double)original->generation->pad : 0,
                               &probe.inputs);
    }
    kiln_feed context = {0};
    kiln_error refusal;
    if (is_usable && kiln_encode(original->encoder, &probe.inputs, &context, &refusal) == KILN_OK &&
        context.tensors->dims[0] == probe.inputs.tensors->dims[0] &&
        kiln_transcribe(original, &context, reference->arena, probe.transcripts, &refusal) ==
            KILN_OK)
        KILN_ARENA_PUSH(reference->arena, reference->probes, probe);
    else
        kiln_feed_free(&probe.inputs);
    kiln_feed_free(&context);
}

kiln_status kiln_text_probes_derive(kiln_text_reference *reference, const kiln_generator *original,
                                    kiln_error *err)
{
    kiln_sample_set set = reference->held_out;
    if (set.count < JOINED_SAMPLES)
        return KILN_OK;
    kiln_feed feeds[JOINED_SAMPLES] = {0};
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < JOINED_SAMPLES && status == KILN_OK; i++)
        status = kiln_samples_read(reference->samples, set.items[i], &feeds[i], err);
    if (status == KILN_OK && feeds->count) {
        offer(reference, original, feeds, true);
        offer(reference, original, feeds, false);
    }
    for (size_t i = 0; i < JOINED_SAMPLES; i++)
        kiln_feed_free(&feeds[i]);
    return status;
}
