/* Lays out a convolution's weights as net/loops.h describes. */
#include <string.h>

#include "kernels/cpu/net/conv.h"
#include "kernels/cpu/net/windows.h"

typedef struct {
    kiln_net *net;
    kiln_net_conv_data *conv;
    const kiln_net_loops *loops;
    kiln_slabs *slabs;
    const kiln_tensor *weight;
    int32_t *offsets;
    float *scales;
} packer;

/* How many groups share a matrix: enough to fill a vector, if their number allows. */
static size_t groups_to_merge(const packer *p)
{
    size_t groups = p->conv->groups, merged = 1;
    for (size_t more = 2; more <= p->loops->lanes; more++)
        if (groups % more == 0 && merged * (p->conv->outputs / groups) < p->loops->lanes)
            merged = more;
    return merged;
}

/* Copies one group's weights into the rows of its matrix, at `to`. `turned` has room for them. */
static void place_group(const packer *p, size_t group, size_t joined, size_t pixel_bytes,
                        uint8_t *turned, kiln_pixels to)
{
    const kiln_net_conv_data *conv = p->conv;
    size_t channels = conv->inputs / conv->groups, depth = channels * conv->taps;
    size_t outputs = conv->outputs / conv->groups, stride = kiln_pixel_bytes(KILN_UINT8, outputs);
    kiln_pixels weights = {(uint8_t *)p->weight->data + group * outputs * depth, depth};
    p->loops->from_planes(weights, 1, outputs, depth, (kiln_pixels){turned, stride});
    for (size_t tap = 0; tap < conv->taps; tap++) {
        size_t row = tap / joined * conv->run_bytes + tap % joined * pixel_bytes;
        p->loops->look_up(NULL, (kiln_pixels){turned + tap * stride, conv->taps * stride},
                          (kiln_pixels){to.data + row * to.stride_bytes, to.stride_bytes}, channels,
                          outputs);
    }
}

static bool pack_matrices(const packer *p)
{
    kiln_net_conv_data *conv = p->conv;
    size_t merged = groups_to_merge(p), channels = conv->inputs / conv->groups;
    size_t outputs = conv->outputs / conv->groups, columns = outputs * merged;
    size_t joined = conv->joins ? (size_t)p->weight->dims[p->weight->rank - 1] : 1;
    size_t pixel_bytes = kiln_pixel_bytes(KILN_UINT8, channels * merged);
    conv->run_bytes = KILN_ROUND_UP(joined * pixel_bytes, p->loops->run_step_bytes);
    conv->matrix_count = conv->groups / merged;
    conv->matrices = kiln_arena_alloc(p->net->arena, conv->matrix_count, sizeof *conv->matrices);

    size_t depth = conv->taps / joined * conv->run_bytes;
    uint8_t *matrix = calloc(depth, columns);
    uint8_t *turned = malloc(channels * conv->taps * kiln_pixel_bytes(KILN_UINT8, outputs) +
                             KILN_NET_SLACK_BYTES);
    bool is_packed = matrix && turned;
    for (size_t i = 0; i < conv->matrix_count && is_packed; i++) {
        for (size_t g = 0; g < merged; g++)
            place_group(p, i * merged + g, joined, pixel_bytes, turned,
                        (kiln_pixels){matrix + g * (channels * columns + outputs), columns});
        is_packed = p->loops->pack((int8_t *)matrix, depth, columns, p->slabs, &conv->matrices[i]);
    }
    free(matrix);
    free(turned);
    return is_packed;
}

/* Where the depthwise loop has a channel. */
static size_t depthwise_place(size_t lanes, size_t channel)
{
    size_t within = channel % (4 * lanes);
    return channel - within + within % 4 * lanes + within / 4;
}

static bool pack_depthwise(const packer *p)
{
    size_t lanes = p->loops->lanes, chunk = 4 * lanes, taps = p->conv->taps;
    size_t size_bytes = KILN_ROUND_UP(p->conv->outputs, chunk) * taps * sizeof(int32_t);
    int8_t *packed = kiln_slabs_take(p->slabs, size_bytes);
    if (!packed)
        return false;
    p->conv->loop.weights = memset(packed, 0, size_bytes);
    for (size_t m = 0; m < p->conv->outputs; m++)
        for (size_t tap = 0; tap < taps; tap++)
            packed[4 * ((m / chunk * taps + tap) * chunk + depthwise_place(lanes, m % chunk)) +
                   m % 4] = ((const int8_t *)p->weight->data)[m * taps + tap];
    return true;
}

static bool pack_floats(const packer *p)
{
    size_t columns = p->conv->outputs, taps = p->conv->taps, width = 2 * p->loops->lanes;
    size_t channels = (size_t)p->weight->dims[1], depth = taps * channels;
    size_t size_bytes = KILN_ROUND_UP(columns, width) * depth * sizeof(float);
    float *panels = kiln_slabs_take(p->slabs, size_bytes);
    if (!panels)
        return false;
    p->conv->loop.weights = memset(panels, 0, size_bytes);
    const float *from = p->weight->data;
    for (size_t m = 0; m < columns; m++) {
        float *column = panels + (m - m % width) * depth + m % width;
        for (size_t c = 0; c < channels; c++)
            for (size_t tap = 0; tap < taps; tap++)
                column[(tap * channels + c) * width] = *from++;
    }
    return true;
}

/* The sum of a channel's weights. Like the loops' sums, it wraps. */
static uint32_t weight_sum(const packer *p, size_t m)
{
    const kiln_net_conv_data *conv = p->conv;
    if (!conv->is_depthwise) {
        size_t columns = conv->outputs / conv->matrix_count;
        return (uint32_t)conv->matrices[m / columns].column_sums[m % columns];
    }
    uint32_t sum = 0;
    for (size_t tap = 0; tap < conv->taps; tap++)
        sum += (uint32_t)((const int8_t *)p->weight->data)[m * conv->taps + tap];
    return sum;
}

static void set_quant_channels(const packer *p)
{
    kiln_net_conv_data *conv = p->conv;
    const kiln_tensor *constants = conv->constants;
    const int32_t *bias = conv->spec.conv.has_bias ? constants[KILN_QUANT_CONV_BIAS].data : NULL;
    const float *weight_scales = constants[KILN_QUANT_CONV_WEIGHT_SCALE].data;
    float x_scale = *(const float *)constants[KILN_QUANT_CONV_X_SCALE].data;
    float y_scale = *(const float *)constants[KILN_QUANT_CONV_Y_SCALE].data;
    uint8_t x_zero = *(const uint8_t *)constants[KILN_QUANT_CONV_X_ZERO].data;
    conv->pad = x_zero * 0x01010101U;
    conv->loop.y_zero = *(const uint8_t *)constants[KILN_QUANT_CONV_Y_ZERO].data;
    for (size_t m = 0; m < conv->outputs; m++) {
        size_t at = conv->is_depthwise ? depthwise_place(p->loops->lanes, m) : m;
        uint32_t excess = weight_sum(p, m) * (uint32_t)(x_zero - p->loops->activation_shift);
        p->offsets[at] = (int32_t)((uint32_t)(bias ? bias[m] : 0) - excess);
        p->scales[at] = x_scale * weight_scales[m] / y_scale;
    }
}

static void set_patch_channels(const packer *p)
{
    kiln_net_conv_data *conv = p->conv;
    float *totals = kiln_net_floats(p->net, conv->outputs, NULL);
    for (size_t m = 0; m < conv->outputs; m++) {
        p->offsets[m] = (int32_t)(weight_sum(p, m) * (uint32_t)(p->loops->activation_shift - 128));
        p->scales[m] = ((const float *)conv->constants[KILN_PATCH_WEIGHT_SCALE].data)[m];
        totals[m] = (float)(int32_t)weight_sum(p, m) * p->scales[m];
    }
    conv->loop.totals = totals;
}

kiln_status kiln_net_conv_pack(kiln_net *net, kiln_net_conv_data *conv, kiln_cpu_session *session,
                               kiln_error *err)
{
    bool is_patch = conv->spec.family == KILN_FAMILY_PATCH_CONV;
    packer p = {net,
                conv,
                session->isa->net,
                &session->slabs,
                &conv->constants[is_patch ? (int)KILN_PATCH_WEIGHT : (int)KILN_QUANT_CONV_WEIGHT],
                (int32_t *)kiln_net_floats(net, conv->outputs, NULL),
                kiln_net_floats(net, conv->outputs, NULL)};
    conv->loop = (kiln_convolution){
        .offsets = p.offsets, .scales = p.scales, .low = -INFINITY, .high = INFINITY};
    bool is_int8 = p.weight->dtype == KILN_INT8;
    pthread_mutex_lock(&session->lock);
    bool is_packed = !is_int8             ? pack_floats(&p)
                     : conv->is_depthwise ? pack_depthwise(&p)
                                          : pack_matrices(&p);
    pthread_mutex_unlock(&session->lock);
    if (!is_packed)
        return kiln_fail(err, KILN_ERR_FULL, "no memory to pack a weight of shape %s",
                         kiln_dims_text(p.weight->dims, p.weight->rank).text);
    if (is_patch)
        conv->loop.bias =
            kiln_net_floats(net, conv->outputs, conv->constants[KILN_PATCH_BIAS].data);
    if (is_int8)
        (is_patch ? set_patch_channels : set_quant_channels)(&p);
    return KILN_OK;
}
