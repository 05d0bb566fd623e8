/* Output sizes and pads, by ONNX's rules. */
#include <string.h>

#include "common/memory.h"
#include "kernels/reference/conv.h"

/* Keeps every product of two sizes, and any sum of a few, inside 64 bits. */
enum { MAX_SIZE = 1 << 30 };

static bool sizes_fit(const kiln_tensor *tensor, int first_nonempty_axis)
{
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->dims[axis] > MAX_SIZE || tensor->dims[axis] < (axis >= first_nonempty_axis))
            return false;
    size_t count;
    return kiln_dims_checked_count(tensor->dims, (size_t)tensor->rank, &count);
}

/* Fills in `out` and `pad` for the spec's `axis`, which is the geometry's `at`. */
static void resolve_axis(const kiln_conv_spec *s, int axis, kiln_conv_geometry *g, int at)
{
    int64_t in = g->in[at], stride = g->stride[at];
    int64_t reach = (g->kernel[at] - 1) * g->dilation[at] + 1;
    int64_t total = (int64_t)s->pads_before[axis] + s->pads_after[axis];
    bool is_explicit = s->padding == KILN_PADDING_EXPLICIT && !s->output_shape[axis];

    if (s->transposed) {
        int64_t full = (in - 1) * stride + reach + s->output_padding[axis];
        int64_t wanted = s->output_shape[axis] ? s->output_shape[axis] : in * stride;
        if (!is_explicit)
            total = KILN_MAX(full - wanted, 0);
        g->out[at] = s->output_shape[axis] ? wanted : full - total;
    } else {
        if (!is_explicit)
            total = KILN_MAX((KILN_CEIL_DIV(in, stride) - 1) * stride + reach - in, 0);
        g->out[at] = in + total < reach ? 0 : (in + total - reach) / stride + 1;
    }

    if (is_explicit)
        g->pad[at] = s->pads_before[axis];
    else
        g->pad[at] = s->padding == KILN_PADDING_SAME_UPPER ? total / 2 : total - total / 2;
}

static bool channels_fit(const kiln_conv_spec *spec, const kiln_tensor *x, const kiln_tensor *w)
{
    return w->dims[0] % spec->groups == 0 &&
           x->dims[1] == (spec->transposed ? w->dims[0] : w->dims[1] * spec->groups);
}

kiln_status kiln_conv_geometry_find(const kiln_conv_spec *spec, const kiln_tensor *x,
                                    const kiln_tensor *weight, kiln_conv_geometry *geometry,
                                    kiln_tensor *y, kiln_error *err)
{
    int rank = spec->rank + 2;
    if (x->rank != rank || weight->rank != rank || !sizes_fit(x, 1) || !sizes_fit(weight, 0) ||
        !channels_fit(spec, x, weight))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "an input of shape %s does not fit a %d-D convolution with weights of "
                         "shape %s in %d group(s)",
                         kiln_dims_text(x->dims, x->rank).text, spec->rank,
                         kiln_dims_text(weight->dims, weight->rank).text, spec->groups);

    kiln_conv_geometry g = {
        .mode = spec->mode,
        .transposed = spec->transposed,
        .batch = x->dims[0],
        .groups = spec->groups,
        .in_channels = x->dims[1],
        .out_channels = spec->transposed ? weight->dims[1] * spec->groups : weight->dims[0],
        .in = {1, 1, 1},
        .out = {1, 1, 1},
        .kernel = {1, 1, 1},
        .stride = {1, 1, 1},
        .dilation = {1, 1, 1},
    };
    y->rank = rank;
    y->dims[0] = g.batch;
    y->dims[1] = g.out_channels;
    for (int axis = 0; axis < spec->rank; axis++) {
        int at = axis + KILN_CONV_MAX_RANK - spec->rank;
        g.in[at] = x->dims[axis + 2];
        g.kernel[at] = weight->dims[axis + 2];
        g.stride[at] = spec->strides[axis];
        g.dilation[at] = spec->dilations[axis];
        resolve_axis(spec, axis, &g, at);
        y->dims[axis + 2] = g.out[at];
    }
    if (!sizes_fit(y, 1))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "convolving an input of shape %s with weights of shape %s gives an output "
                         "that is empty or too large",
                         kiln_dims_text(x->dims, x->rank).text,
                         kiln_dims_text(weight->dims, weight->rank).text);
    *geometry = g;
    return KILN_OK;
}

kiln_status kiln_int_conv_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                  kiln_tensor *outputs, kiln_error *err)
{
    kiln_dtype quants = kiln_conv_quant_dtype(spec->conv.mode);
    kiln_conv_geometry g;
    outputs[0].dtype = KILN_FLOAT32;
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_INT_CONV_X, KILN_FLOAT32, err));
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_INT_CONV_WEIGHT, quants, err));
    KILN_TRY(kiln_conv_geometry_find(&spec->conv, &inputs[KILN_INT_CONV_X],
                                     &inputs[KILN_INT_CONV_WEIGHT], &g, &outputs[0], err));
    KILN_TRY(kiln_expect_vector(spec, inputs, KILN_INT_CONV_WEIGHT_MAX, outputs[0].dims[1], err));
    return kiln_expect_vector(spec, inputs, KILN_INT_CONV_BIAS, outputs[0].dims[1], err);
}

kiln_status kiln_quant_conv_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                    kiln_tensor *outputs, kiln_error *err)
{
    static const kiln_dtype dtypes[KILN_QUANT_CONV_INPUT_COUNT] = {
        KILN_UINT8,   KILN_FLOAT32, KILN_UINT8, KILN_INT8,
        KILN_FLOAT32, KILN_FLOAT32, KILN_UINT8, KILN_INT32};
    kiln_conv_geometry g;
    outputs[0] = (kiln_tensor){.dtype = KILN_UINT8};
    KILN_TRY(kiln_conv_geometry_find(&spec->conv, &inputs[KILN_QUANT_CONV_X],
                                     &inputs[KILN_QUANT_CONV_WEIGHT], &g, &outputs[0], err));
    for (size_t slot = 0; slot < KILN_QUANT_CONV_INPUT_COUNT; slot++) {
        KILN_TRY(kiln_expect_dtype(spec, inputs, slot, dtypes[slot], err));
        if (slot == KILN_QUANT_CONV_X || slot == KILN_QUANT_CONV_WEIGHT || !inputs[slot].dtype)
            continue;
        bool by_channel = slot == KILN_QUANT_CONV_WEIGHT_SCALE || slot == KILN_QUANT_CONV_BIAS;
        if ((int64_t)kiln_tensor_count(&inputs[slot]) != (by_channel ? g.out_channels : 1))
            return kiln_fail_shape(spec, inputs, slot,
                                   by_channel ? "the output channels" : "a scalar", err);
    }
    return KILN_OK;
}

kiln_conv_geometry kiln_conv_geometry_reverse(const kiln_conv_geometry *geometry)
{
    kiln_conv_geometry reverse = *geometry;
    reverse.transposed = !geometry->transposed;
    reverse.in_channels = geometry->out_channels;
    reverse.out_channels = geometry->in_channels;
    memcpy(reverse.in, geometry->out, sizeof reverse.in);
    memcpy(reverse.out, geometry->in, sizeof reverse.out);
    return reverse;
}
