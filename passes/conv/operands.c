#include "passes/conv/operands.h"

#include <math.h>

#include "common/random.h"
#include "kernels/quantise/hadamard.h"

/* A quiet channel is taken to be at least this share of the mean one, so that a channel which the
 * samples hardly used cannot swamp the rest when it wakes. */
static const double least_input_share = 1.0 / 8, least_weight_share = 1.0 / 128;

/* SmoothQuant's rule. The input's noise reaches the output through all of a channel's weights, so
 * their size is their root mean square. Without rotation the input's extremes set its step, and
 * with it its powers do. */
static void choose_smoothing(const kiln_filter *f, float alpha, kiln_int8_layer *basis)
{
    const kiln_tensor_stats *x = basis->input;
    double *weights = kiln_alloc(f->inputs, sizeof *weights);
    const float *weight = f->weights;
    for (size_t m = 0; m < f->outputs; m++)
        for (size_t c = 0; c < f->inputs; c++)
            for (size_t tap = 0; tap < f->taps; tap++, weight++)
                weights[c] += (double)*weight * *weight;

    float *sizes = basis->smooth;
    double mean_input = KILN_LEAST_RANGE, mean_weight = KILN_LEAST_RANGE;
    for (size_t c = 0; c < f->inputs; c++) {
        sizes[c] =
            basis->rotation ? x->channel_rms[c] : fmaxf(-x->channel_min[c], x->channel_max[c]);
        weights[c] = sqrt(weights[c]);
        mean_input += sizes[c] / (double)f->inputs;
        mean_weight += weights[c] / (double)f->inputs;
    }
    for (size_t c = 0; c < f->inputs; c++)
        basis->smooth[c] =
            (float)(pow(fmax(weights[c] / mean_weight, least_weight_share), 1 - alpha) /
                    pow(fmax(sizes[c] / mean_input, least_input_share), alpha));
    free(weights);
}

static kiln_int8_layer choose_basis(const kiln_filter *f, const kiln_choice *choice,
                                    const kiln_tensor_stats *x)
{
    kiln_int8_layer basis = {.depth = f->inputs, .smooth = kiln_alloc(f->inputs, sizeof(float))};
    for (size_t c = 0; c < f->inputs; c++)
        basis.smooth[c] = 1;
    if (!kiln_has_channels(x, 1, f->inputs))
        return basis;
    basis.input = x;
    basis.rotation = kiln_rotation_fits(choice->rotation, f->inputs) ? (size_t)choice->rotation : 0;
    if (choice->smoothing > 0)
        choose_smoothing(f, choice->smoothing, &basis);
    /* Channels that share a sign, as after ReLU, would otherwise pile up in one. */
    kiln_random random = {0};
    for (size_t c = 0; basis.rotation && c < f->inputs; c++)
        basis.smooth[c] *= kiln_random_below(&random, 2) ? -1 : 1;
    return basis;
}

/* H·H is `rotation` times the identity, so the weight takes H / rotation. */
static void transform_channel(const kiln_int8_layer *basis, size_t taps, const float *from,
                              float *to)
{
    size_t block = KILN_MAX(basis->rotation, 1);
    for (size_t c = 0; c < basis->depth; c++)
        for (size_t at = c * taps; at < (c + 1) * taps; at++)
            to[at] = from[at] / (basis->smooth[c] * (float)block);
    for (size_t c = 0; basis->rotation && c < basis->depth; c += block)
        kiln_hadamard(to + c * taps, block, taps);
}

kiln_patch_operands kiln_patch_operands_find(const kiln_filter *filter, const kiln_choice *choice,
                                             const kiln_tensor_stats *x, size_t max_outputs)
{
    kiln_filter f = *filter;
    if (max_outputs && max_outputs < f.outputs)
        f.outputs = max_outputs, f.bias = NULL;
    size_t depth = f.inputs * f.taps;
    kiln_patch_operands o = {.basis = choose_basis(filter, choice, x), .seen = {.rms = x->rms}};
    f.weights = o.owned = kiln_alloc(f.outputs * depth + 2 * f.inputs, sizeof(float));
    for (size_t m = 0; m < f.outputs; m++)
        transform_channel(&o.basis, f.taps,
                          filter->weights + m * filter->outputs / f.outputs * depth,
                          o.owned + m * depth);

    if (o.basis.input) {
        float *means = o.owned + f.outputs * depth, *sizes = means + f.inputs;
        kiln_int8_transform_row(&o.basis, x->channel_mean, means);
        kiln_int8_channel_powers(&o.basis, true, sizes);
        for (size_t c = 0; c < f.inputs; c++)
            sizes[c] = hypotf(sqrtf(sizes[c]), means[c]);
        o.seen.channel_axis = 1, o.seen.channel_count = f.inputs;
        o.seen.channel_mean = means, o.seen.channel_rms = sizes;
    }
    o.rounding = kiln_rounding_for(&f, choice, &o.seen, INFINITY); /* The bias stays real. */
    return o;
}

void kiln_patch_operands_free(kiln_patch_operands *operands)
{
    kiln_int8_layer_free(&operands->basis);
    free(operands->owned);
}
