/* Finds the layers that are slower when lowered. Whole models are timed, so the conversions at a
 * layer's edges count; layers are tried by kind, so that takes a few runs and not one a layer. */
#include "workers/search/trial.h"

typedef enum {
    NO_KERNEL,
    TRANSPOSED,
    DEPTHWISE,
    THIN_CONV,
    THIN_LINEAR,
    CONV,
    LINEAR,
    KIND_COUNT
} kind;

static const char *const kind_names[KIND_COUNT] = {
    [TRANSPOSED] = "transposed convolutions",
    [DEPTHWISE] = "depthwise convolutions",
    [THIN_CONV] = "convolutions of few channels",
    [THIN_LINEAR] = "narrow linear layers",
    [CONV] = "convolutions",
    [LINEAR] = "linear layers",
};

/* Below these sizes, quantising costs about as much as multiplying. */
enum { THIN_CHANNELS = 16, THIN_FEATURES = 64 };

/* Smaller gains are within the noise of a short timing. */
static const double least_gain = 1.03;

static kind kind_of(const kiln_ladder *ladder)
{
    const kiln_node *node = ladder->layer.node;
    if (!kiln_ladder_has_kernel(ladder))
        return NO_KERNEL;
    const kiln_value *weight = kiln_node_input(node, ladder->layer.weight_slot);
    int64_t least = KILN_MIN(kiln_value_dim(weight, 0), kiln_value_dim(weight, 1));
    if (ladder->layer.kind == KILN_LAYER_LINEAR)
        return least < THIN_FEATURES ? THIN_LINEAR : LINEAR;
    if (kiln_node_is(node, "ConvTranspose"))
        return TRANSPOSED;
    if (least == 1 && kiln_node_int(node, "group", 1) > 1)
        return DEPTHWISE;
    return least < THIN_CHANNELS ? THIN_CONV : CONV;
}

static void drop(kiln_search_state *s, kind dropped, double gain)
{
    KILN_EACH (ladder, s->ladders) {
        if (kind_of(ladder) != dropped)
            continue;
        kiln_ladder_drop_kernels(ladder);
        kiln_model_note(s->job->fused, "plan", ladder->layer.node,
                        "the model is %.2f times as fast with its %s in fp32", gain,
                        kind_names[dropped]);
    }
}

kiln_status kiln_search_drop_slow_layers(kiln_search_state *s, kiln_error *err)
{
    bool present[KIND_COUNT] = {0};
    size_t kinds = 0;
    KILN_EACH (ladder, s->ladders)
        present[kind_of(ladder)] = true;
    for (kind k = NO_KERNEL + 1; k < KIND_COUNT; k++)
        kinds += present[k];
    if (kinds < 2)
        return KILN_OK; /* The final timing judges the one kind. */

    double best, without = 0;
    KILN_TRY(kiln_search_time(s, NULL, &best, err));
    size_t *rungs = kiln_alloc(s->ladders.count, sizeof *rungs);
    kiln_status status = KILN_OK;
    for (kind k = NO_KERNEL + 1; k < KIND_COUNT && kinds > 1 && status == KILN_OK; k++) {
        if (!present[k] || kiln_search_out_of_time(s))
            continue;
        for (size_t i = 0; i < s->ladders.count; i++)
            rungs[i] = kind_of(&s->ladders.items[i]) == k ? s->ladders.items[i].count - 1 : 0;
        status = kiln_search_time(s, rungs, &without, err);
        kiln_job_log(s->job, "%.2fx with %s lowered, %.2fx without", best, kind_names[k], without);
        if (status == KILN_OK && without > best * least_gain) {
            drop(s, k, without / best);
            best = without;
            kinds--;
        }
    }
    free(rungs);
    return status;
}
