/* Static int8: the grid of an activation, and the rounding of the weights that multiply it. */
#ifndef KILN_PASSES_CONV_ROUNDING_H
#define KILN_PASSES_CONV_ROUNDING_H

#include "passes/plan.h"

/* real = (code − zero) · scale */
typedef struct {
    float scale;
    int zero;
} kiln_grid;

/* The uint8 grid that covers `range` and holds zero exactly, and the int8 one centred on zero. */
kiln_grid kiln_grid_unsigned(kiln_range range);
kiln_grid kiln_grid_symmetric(kiln_range range);

/* Were `count` channels observed along `axis`? */
bool kiln_has_channels(const kiln_tensor_stats *seen, int axis, size_t count);

/* A view of a layer's weights. A matrix [K, N] is a transposed filter of one tap. */
typedef struct {
    const float *weights;
    const float *bias; /* Or NULL. */
    size_t groups, outputs;
    size_t inputs, taps; /* Of one output channel. */
    bool transposed;
    int channel_axis; /* Of the activation. */
} kiln_filter;

/* Where the taps start that output channel `m` has for its input `i`. */
size_t kiln_filter_offset(const kiln_filter *filter, size_t m, size_t i);

/* The activation's channel that is input `i` of output channel `m`. */
size_t kiln_filter_channel(const kiln_filter *filter, size_t m, size_t i);

float kiln_filter_absmax(const kiln_filter *filter, size_t m);
bool kiln_filter_is_finite(const kiln_filter *filter);

/* Equalisation. Channel c is put on the grid as x / gains[c], with gains in (0, 1], so that a quiet
 * channel uses more of it. `reader` takes the gains into its weights, and `alpha` is SmoothQuant's
 * balance between the two; without a reader they cost nothing, and `alpha` does not matter.
 * Returns NULL if the channels were not observed. Free the result. */
float *kiln_gains_find(const kiln_tensor_stats *seen, kiln_range range, const kiln_filter *reader,
                       float alpha);

typedef struct {
    kiln_filter filter;
    int code_max;
    float x_scale;
    const float *x_gains; /* Or NULL. */
    const float *x_means; /* To correct the bias, or NULL. */
    bool compensate;
} kiln_rounding;

/* Fills in what `choice` asks for. `x_gains` is left NULL. */
kiln_rounding kiln_rounding_for(const kiln_filter *filter, const kiln_choice *choice,
                                const kiln_tensor_stats *x_seen, float x_scale);

/* One output channel. The arrays are the caller's, and hold inputs · taps items. */
typedef struct {
    float *exact; /* The weights, with their gains, in steps of `scale`. */
    int8_t *codes;
    float scale, bias;
} kiln_rounded_channel;

/* The scale is raised where the products and the bias, in steps of x_scale · scale, would come near
 * the limits of int32. */
void kiln_round_channel(const kiln_rounding *rounding, size_t m, kiln_rounded_channel *channel);

/* All channels. `codes` is laid out as the weights are. */
typedef struct {
    int8_t *codes;
    float *scales, *bias;
} kiln_rounded_filter;

kiln_rounded_filter kiln_round_filter(const kiln_rounding *rounding);
void kiln_rounded_filter_free(kiln_rounded_filter *rounded);

/* Makes a constant named after `source`, in its graph, unless `made` holds an equal one that was
 * made from it too. `made` starts zeroed; release it with kiln_map_free. */
kiln_value *kiln_constant_share(kiln_map *made, const kiln_value *source, const char *suffix,
                                kiln_dtype dtype, int rank, const int64_t *dims, const void *data);

#endif
