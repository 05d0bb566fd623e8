/* Seeded cases for kiln_cpu_compare. */
#include "kernels/cpu/check.h"

#include <float.h>
#include <inttypes.h>

#include "common/random.h"

typedef struct {
    kiln_random random;
    kiln_op_spec spec;
    kiln_tensor inputs[KILN_OP_MAX_INPUTS];
} trial;

static int below(trial *t, int bound)
{
    return (int)kiln_random_below(&t->random, (uint64_t)bound);
}

#define ONE_OF(t, type, ...) ((type[]){__VA_ARGS__}[below(t, KILN_COUNT(((type[]){__VA_ARGS__})))])
#define SHAPE(...)                                                                                 \
    KILN_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[])                                            \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }

/* Fills the input, if the variant has it, with Gaussian values; integers are clamped to fit. */
static void draw(trial *t, size_t slot, kiln_dtype dtype, double mean, double spread, size_t rank,
                 const int64_t *dims)
{
    if (!kiln_op_family_of(t->spec.family)->has_input(&t->spec, slot))
        return;
    kiln_tensor *tensor = &t->inputs[slot];
    *tensor = (kiln_tensor){.dtype = dtype, .rank = (int)rank};
    for (size_t axis = 0; axis < rank; axis++)
        tensor->dims[axis] = dims[axis];
    tensor->data = kiln_alloc(kiln_tensor_size_bytes(tensor), 1);
    double low = dtype == KILN_INT8 ? -128 : 0, high = dtype == KILN_BOOL ? 1 : low + 255;
    for (size_t i = 0, count = kiln_tensor_count(tensor); i < count; i++) {
        double value = mean + spread * kiln_random_normal(&t->random);
        kiln_tensor_set(tensor, i,
                        kiln_dtype_is_float(dtype) ? value : fmin(fmax(rint(value), low), high));
    }
}

/* `length`, or now and then 1. */
static int64_t or_one(trial *t, int64_t length)
{
    return below(t, 5) ? length : 1;
}

static void draw_gemm(trial *t, double scale)
{
    int64_t rows = ONE_OF(t, int, 1, 2, 3, 4, 7, 8, 9, 15, 17, 99);
    int64_t depth = ONE_OF(t, int, 1, 3, 4, 7, 15, 16, 17, 33, 64, 100);
    int64_t columns = ONE_OF(t, int, 1, 5, 8, 15, 16, 17, 31, 32, 33, 48, 70);
    const kiln_linear_spec *s = &t->spec.linear;
    if (s->rotation)
        depth = s->rotation * (1 + depth % 2);
    bool given = s->scaling == KILN_SCALING_GIVEN;
    /* From weights that suit the largest group to those that are nearly all −128 or 127, against
     * activations of which many are 255. */
    draw(t, KILN_LINEAR_WEIGHT, KILN_INT8, 0, ONE_OF(t, int, 8, 14, 20, 40, 1000),
         SHAPE(depth, columns));
    draw(t, KILN_LINEAR_X, given ? KILN_UINT8 : KILN_FLOAT32, given ? 230 : 0.5, given ? 100 : 1,
         SHAPE(or_one(t, 2), rows, depth));
    draw(t, KILN_LINEAR_WEIGHT_SCALE, KILN_FLOAT32, scale, scale < 1 ? scale / 4 : 0,
         SHAPE(columns));
    if (given)
        draw(t, KILN_LINEAR_X_SCALE, KILN_FLOAT32, scale, scale < 1 ? scale / 4 : 0,
             SHAPE(t->inputs[KILN_LINEAR_X].dims[0], rows, 1));
    else
        draw(t, KILN_LINEAR_X_SCALE, KILN_FLOAT32, 0.02, 0.001, 0, NULL);
    draw(t, KILN_LINEAR_SMOOTH, KILN_FLOAT32, 1, 0.2, SHAPE(depth));
    draw(t, KILN_LINEAR_BIAS, KILN_FLOAT32, 0, 1, SHAPE(columns));
    draw(t, KILN_LINEAR_RESIDUAL, KILN_FLOAT32, 0, 1,
         SHAPE(or_one(t, 2), or_one(t, rows), or_one(t, columns)));
}

static void draw_integer_gemm(trial *t)
{
    t->spec.family = KILN_FAMILY_QUANT_LINEAR;
    t->spec.linear = (kiln_linear_spec){
        .dtype = KILN_FLOAT32, .weight_dtype = KILN_INT8, .scaling = KILN_SCALING_GIVEN};
    draw_gemm(t, 1);
}

static void draw_quant_linear(trial *t)
{
    kiln_linear_spec *s = &t->spec.linear;
    t->spec.family = KILN_FAMILY_QUANT_LINEAR;
    *s = (kiln_linear_spec){.dtype = KILN_FLOAT32, .weight_dtype = KILN_INT8};
    s->scaling = ONE_OF(t, kiln_scaling, KILN_SCALING_ROW, KILN_SCALING_ROW_AFFINE,
                        KILN_SCALING_STATIC, KILN_SCALING_GIVEN);
    s->activation = (kiln_activation)below(t, KILN_ACTIVATION_SILU + 1);
    s->has_bias = below(t, 2);
    s->has_residual = below(t, 2);
    s->has_smooth = s->scaling != KILN_SCALING_GIVEN && below(t, 2);
    if (s->scaling == KILN_SCALING_ROW || s->scaling == KILN_SCALING_ROW_AFFINE)
        s->rotation = ONE_OF(t, int, 0, 0, 0, 0, 16, 32, 64, 128);
    s->ties_away = below(t, 2);
    s->min = ONE_OF(t, int, -128, -127, -20);
    s->max = ONE_OF(t, int, 127, 50);
    s->zero = ONE_OF(t, int, 0, 11, s->min);
    draw_gemm(t, 0.01);
}

static void draw_block_linear(trial *t)
{
    kiln_linear_spec *s = &t->spec.linear;
    t->spec.family = KILN_FAMILY_BLOCK_LINEAR;
    *s = (kiln_linear_spec){.dtype = KILN_FLOAT32};
    s->weight_dtype = below(t, 3) ? KILN_INT4 : KILN_INT8;
    s->activation = (kiln_activation)below(t, KILN_ACTIVATION_SILU + 1);
    s->has_bias = below(t, 2);
    s->has_residual = below(t, 2);
    s->gated = s->has_residual && below(t, 2);
    int64_t rows = ONE_OF(t, int, 1, 1, 2, 3, 4, 7, 9, 13);
    int64_t depth = ONE_OF(t, int, 1, 7, 31, 32, 33, 64, 100);
    int64_t columns = ONE_OF(t, int, 1, 5, 8, 16, 17, 32, 33, 70);
    s->rotation = depth % KILN_BLOCK_SIZE == 0 && below(t, 3) ? KILN_BLOCK_SIZE : 0;

    /* With the larger mean, every activation is 127, and the 16-bit sums are at their fullest. */
    draw(t, KILN_LINEAR_X, KILN_FLOAT32, ONE_OF(t, int, 0, 0, 1000), 1, SHAPE(rows, depth));
    draw(t, KILN_LINEAR_WEIGHT, KILN_INT8, ONE_OF(t, int, 0, 0, 400), 80, SHAPE(depth, columns));
    t->inputs[KILN_LINEAR_WEIGHT].dtype = s->weight_dtype;
    if (s->weight_dtype == KILN_INT4)
        draw(t, KILN_LINEAR_WEIGHT_SCALE, KILN_FLOAT16, 0, below(t, 4) ? 0.02 : 5e-5,
             SHAPE(KILN_CEIL_DIV(depth, KILN_BLOCK_SIZE), columns));
    else
        draw(t, KILN_LINEAR_WEIGHT_SCALE, KILN_FLOAT32, 0.002, 0.0005, SHAPE(columns));
    draw(t, KILN_LINEAR_BIAS, KILN_FLOAT32, 0, 1, SHAPE(columns));
    if (s->gated)
        draw(t, KILN_LINEAR_RESIDUAL, KILN_FLOAT32, 0, 1, SHAPE(rows, columns));
    else
        draw(t, KILN_LINEAR_RESIDUAL, KILN_FLOAT32, 0, 1,
             SHAPE(1 + below(t, 2), or_one(t, rows), or_one(t, columns)));
}

static void draw_norm(trial *t)
{
    kiln_norm_spec *s = &t->spec.norm;
    t->spec.family = KILN_FAMILY_NORM;
    *s = (kiln_norm_spec){.dtype = KILN_FLOAT32, .epsilon = 1e-2F};
    s->quantised_dtype = below(t, 2) ? KILN_UINT8 : KILN_DTYPE_UNKNOWN;
    s->rms = below(t, 2);
    s->has_bias = below(t, 2);
    s->has_residual = below(t, 2);
    s->has_smooth = s->quantised_dtype && below(t, 2);
    int64_t columns = ONE_OF(t, int, 1, 3, 7, 8, 15, 16, 17, 33, 100);
    draw(t, KILN_NORM_X, KILN_FLOAT32, 2, 1, SHAPE(or_one(t, 3), columns));
    draw(t, KILN_NORM_RESIDUAL, KILN_FLOAT32, 0, 1, SHAPE(or_one(t, 3), or_one(t, columns)));
    draw(t, KILN_NORM_GAIN, KILN_FLOAT32, 1, 0.2, SHAPE(columns));
    draw(t, KILN_NORM_BIAS, KILN_FLOAT32, 0, 1, SHAPE(columns));
    draw(t, KILN_NORM_SMOOTH, KILN_FLOAT32, 1, 0.2, SHAPE(columns));
}

static void draw_heads(trial *t, size_t slot, kiln_layout *layout, int *offset, int heads,
                       int64_t length, int size)
{
    *layout = (kiln_layout)below(t, 2);
    *offset = *layout == KILN_LAYOUT_ROWS ? below(t, 3) : 0;
    if (*layout == KILN_LAYOUT_ROWS)
        draw(t, slot, KILN_FLOAT32, 0, 1, SHAPE(or_one(t, 2), length, *offset + heads * size + 1));
    else
        draw(t, slot, KILN_FLOAT32, 0, 1, SHAPE(or_one(t, 2), heads, length, size));
}

/* Runs of hidden keys, long enough to cover whole blocks and whole rows. */
static void hide_runs(trial *t, kiln_tensor *mask)
{
    float hidden = below(t, 2) ? -FLT_MAX : -INFINITY;
    bool is_hidden = below(t, 2);
    for (size_t i = 0; mask->data && i < kiln_tensor_count(mask); i++) {
        is_hidden ^= below(t, 40) == 0;
        if (is_hidden)
            kiln_tensor_set(mask, i, hidden);
    }
}

static void draw_masks(trial *t, int64_t queries, int64_t keys)
{
    for (size_t slot = KILN_ATTENTION_KEEP; slot <= KILN_ATTENTION_MASK; slot++) {
        int64_t dims[] = {1 + below(t, 2), or_one(t, t->spec.attention.heads),
                          below(t, 2) ? queries : 1, or_one(t, keys)};
        size_t rank = (size_t)ONE_OF(t, int, 4, 4, 4, 3, 2, 1, 0);
        draw(t, slot, slot == KILN_ATTENTION_KEEP ? KILN_BOOL : KILN_FLOAT32, 0.8, 1, rank,
             dims + 4 - rank);
    }
    hide_runs(t, &t->inputs[KILN_ATTENTION_MASK]);
}

static void draw_attention(trial *t)
{
    kiln_attention_spec *s = &t->spec.attention;
    t->spec.family = KILN_FAMILY_ATTENTION;
    *s = (kiln_attention_spec){.dtype = KILN_FLOAT32, .scale = 0.3F};
    s->kv_heads = 1 + below(t, 2);
    s->heads = s->kv_heads * ONE_OF(t, int, 1, 1, 2);
    s->head_size = ONE_OF(t, int, 1, 3, 8, 17);
    s->value_size = ONE_OF(t, int, 1, 6, 9, 16, 19);
    s->y_layout = (kiln_layout)below(t, 2);
    s->fill = ONE_OF(t, float, -INFINITY, -FLT_MAX, -3);
    s->has_keep = below(t, 2);
    s->has_mask = below(t, 2);
    s->causal = below(t, 2);
    s->zero_empty_rows = below(t, 2);
    int64_t queries = ONE_OF(t, int, 1, 2, 4, 5, 9, 16, 17, 35, 99);
    int64_t keys = ONE_OF(t, int, 0, 1, 3, 8, 16, 17, 48, 55, 99);
    draw_heads(t, KILN_ATTENTION_Q, &s->q_layout, &s->q_offset, s->heads, queries, s->head_size);
    draw_heads(t, KILN_ATTENTION_K, &s->k_layout, &s->k_offset, s->kv_heads, keys, s->head_size);
    draw_heads(t, KILN_ATTENTION_V, &s->v_layout, &s->v_offset, s->kv_heads, keys, s->value_size);
    draw_masks(t, queries, keys);
}

static void draw_rotary(trial *t)
{
    kiln_rotary_spec *s = &t->spec.rotary;
    t->spec.family = KILN_FAMILY_ROTARY;
    *s = (kiln_rotary_spec){.heads = 1 + below(t, 3)};
    s->size = ONE_OF(t, int, 2, 6, 16, 34);
    s->interleaved = below(t, 2);
    int64_t length = 1 + below(t, 4);
    draw_heads(t, KILN_ROTARY_X, &s->layout, &s->offset, s->heads, length, s->size);
    for (size_t slot = KILN_ROTARY_COS; slot <= KILN_ROTARY_SIN; slot++)
        draw(t, slot, KILN_FLOAT32, 0, 1,
             SHAPE(1 + below(t, 2), 1, or_one(t, length), or_one(t, s->size)));
}

static void draw_cached_attention(trial *t)
{
    kiln_attention_spec *s = &t->spec.attention;
    t->spec.family = KILN_FAMILY_CACHED_ATTENTION;
    *s = (kiln_attention_spec){.dtype = KILN_FLOAT32, .scale = 0.3F, .fill = -INFINITY};
    s->kv_heads = 1 + below(t, 2);
    s->heads = s->kv_heads * ONE_OF(t, int, 1, 2, 3, 9);
    s->head_size = ONE_OF(t, int, 3, 16, 32);
    s->value_size = ONE_OF(t, int, 1, 19, 64);
    s->y_layout = (kiln_layout)below(t, 2);
    s->has_keep = !below(t, 4);
    s->has_mask = below(t, 4);
    s->causal = !below(t, 4);
    s->zero_empty_rows = below(t, 2);
    int64_t added = ONE_OF(t, int, 1, 1, 1, 2, 9);
    int64_t used = added > 1 ? ONE_OF(t, int, 0, 5, 50) : ONE_OF(t, int, 1, 15, 40, 270);
    int64_t room = used + ONE_OF(t, int, 0, 0, 1, 12), batch = 1 + below(t, 2);
    draw_heads(t, KILN_ATTENTION_Q, &s->q_layout, &s->q_offset, s->heads, added, s->head_size);
    s->k_layout = KILN_LAYOUT_HEADS, s->v_offset = below(t, 3);
    draw(t, KILN_ATTENTION_K, KILN_FLOAT32, 0, 1, SHAPE(batch, s->kv_heads, added, s->head_size));
    draw(t, KILN_ATTENTION_V, KILN_FLOAT32, 0, 1,
         SHAPE(batch, added, s->v_offset + s->kv_heads * s->value_size));
    draw(t, KILN_CACHED_PAST_K, KILN_FLOAT32, 0, 1, SHAPE(batch, s->kv_heads, room, s->head_size));
    draw(t, KILN_CACHED_PAST_V, KILN_FLOAT32, 0, 1, SHAPE(batch, s->kv_heads, room, s->value_size));
    draw(t, KILN_CACHED_SPAN, KILN_BOOL, 1, 0, SHAPE(used + added));
    draw_masks(t, added, used + added + below(t, 2));
}

static void draw_rounded_attention(trial *t)
{
    kiln_attention_spec *s = &t->spec.attention;
    t->spec.family = KILN_FAMILY_ATTENTION;
    *s = (kiln_attention_spec){KILN_FLOAT32, 1, 1, .scale = 0.3F, .may_round = true};
    s->head_size = s->value_size = 16;
    s->has_mask = below(t, 2);
    int64_t queries = ONE_OF(t, int, 64, 70, 90), keys = ONE_OF(t, int, 1, 7, 66, 71);
    draw(t, KILN_ATTENTION_Q, KILN_FLOAT32, 0, 1, SHAPE(1, queries, 16));
    draw(t, KILN_ATTENTION_K, KILN_FLOAT32, 0, 1, SHAPE(1, keys, 17));
    draw(t, KILN_ATTENTION_V, KILN_FLOAT32, 0, 1, SHAPE(1, keys, 16));
    draw(t, KILN_ATTENTION_MASK, KILN_FLOAT32, 0, 0, SHAPE(keys));
    hide_runs(t, &t->inputs[KILN_ATTENTION_MASK]);
}

static void draw_packed_attention(trial *t)
{
    kiln_packed_attention_spec *s = &t->spec.packed;
    t->spec.family = KILN_FAMILY_PACKED_ATTENTION;
    *s = (kiln_packed_attention_spec){.scale = 0.3F, .kv_heads = 1 + below(t, 2)};
    s->heads = s->kv_heads * ONE_OF(t, int, 1, 1, 2);
    s->head_size = ONE_OF(t, int, 1, 8, 17);
    s->fill = ONE_OF(t, float, -INFINITY, -FLT_MAX, -3);
    s->has_keep = below(t, 2);
    s->has_mask = !s->has_keep || below(t, 2);
    s->zero_empty_rows = below(t, 2);
    s->queries = ONE_OF(t, kiln_queries, KILN_QUERIES_ALL, KILN_QUERIES_ALL, KILN_QUERIES_FIRST,
                        KILN_QUERIES_LAST);
    int64_t batch = 1 + below(t, 3), length = ONE_OF(t, int, 1, 2, 9, 20, 40), rows = 0;
    draw(t, KILN_PACKED_KEPT, KILN_BOOL, 0.8, below(t, 2), SHAPE(batch, length));
    bool *kept = t->inputs[KILN_PACKED_KEPT].data;
    for (int64_t i = 0, end = 0; i < batch * length; rows += kept[i++]) {
        end = i % length ? end : i + length - below(t, (int)length / 2 + 1);
        kept[i] = i % length == 0 || (kept[i] && i < end);
    }
    draw(t, KILN_PACKED_X, KILN_FLOAT32, 0, 1,
         SHAPE(rows, (int64_t)(s->heads + 2 * s->kv_heads) * s->head_size));
    for (size_t slot = KILN_PACKED_KEEP; slot <= KILN_PACKED_MASK; slot++)
        draw(t, slot, slot == KILN_PACKED_KEEP ? KILN_BOOL : KILN_FLOAT32, 0.8, 1,
             SHAPE(or_one(t, batch), or_one(t, s->heads), below(t, 2) ? length : 1,
                   or_one(t, length)));
    hide_runs(t, &t->inputs[KILN_PACKED_MASK]);
}

/* Sets the sizes of x and of the weight along one spatial axis, and returns y's. */
static int64_t draw_window(trial *t, int axis, bool is_pointwise, int64_t *x, int64_t *weight)
{
    kiln_patch_conv_spec *s = &t->spec.patch;
    s->kernel[axis] = is_pointwise ? 1 : 1 + below(t, 3);
    s->strides[axis] = ONE_OF(t, int, 1, 1, 2, 3);
    s->dilations[axis] = ONE_OF(t, int, 1, 1, 2);
    s->pads_before[axis] = is_pointwise ? 0 : below(t, 3);
    s->pads_after[axis] = is_pointwise ? 0 : below(t, 2);
    int reach = (s->kernel[axis] - 1) * s->dilations[axis] + 1;
    int pads = s->pads_before[axis] + s->pads_after[axis], spare = below(t, 12 / s->rank);
    *x = KILN_MAX(reach - pads, 1) + spare;
    *weight = s->kernel[axis];
    return (*x + pads - reach) / s->strides[axis] + 1;
}

static void draw_quant_conv(trial *t)
{
    int rank = 1 + below(t, KILN_CONV_MAX_RANK), groups = ONE_OF(t, int, 1, 1, 1, 2, 6, 67);
    int64_t inputs = groups > 6 ? 1 : groups > 1 ? 1 + below(t, 5) : ONE_OF(t, int, 1, 3, 8, 17);
    int64_t outputs = groups * (groups > 6 ? 1 : ONE_OF(t, int, 1, 5, 16, 17, 40, 70 / groups));
    int64_t x[KILN_MAX_RANK] = {or_one(t, 2), groups * inputs};
    int64_t weight[KILN_MAX_RANK] = {outputs, inputs};
    t->spec.patch = (kiln_patch_conv_spec){.rank = rank, .groups = groups};
    bool is_pointwise = below(t, 4) == 0;
    for (int axis = 0; axis < rank; axis++)
        draw_window(t, axis, is_pointwise, &x[axis + 2], &weight[axis + 2]);
    t->spec = (kiln_op_spec){KILN_FAMILY_QUANT_CONV, .conv = kiln_patch_window(&t->spec.patch)};
    t->spec.conv.has_bias = below(t, 2);
    draw(t, KILN_QUANT_CONV_X, KILN_UINT8, 150, 100, (size_t)rank + 2, x);
    draw(t, KILN_QUANT_CONV_X_SCALE, KILN_FLOAT32, 0.02, 0.001, 0, NULL);
    draw(t, KILN_QUANT_CONV_X_ZERO, KILN_UINT8, 128, 60, 0, NULL);
    draw(t, KILN_QUANT_CONV_WEIGHT, KILN_INT8, 0, ONE_OF(t, int, 14, 25, 90), (size_t)rank + 2,
         weight);
    draw(t, KILN_QUANT_CONV_WEIGHT_SCALE, KILN_FLOAT32, 0.01, 0.002, SHAPE(outputs));
    draw(t, KILN_QUANT_CONV_Y_SCALE, KILN_FLOAT32, ONE_OF(t, double, 0.03, 0.03, 0.2, 1e-11), 0, 0,
         NULL);
    draw(t, KILN_QUANT_CONV_Y_ZERO, KILN_UINT8, 100, 80, 0, NULL);
    draw(t, KILN_QUANT_CONV_BIAS, KILN_INT32, 100, 100, SHAPE(outputs));
}

static void draw_patch_conv(trial *t)
{
    kiln_patch_conv_spec *s = &t->spec.patch;
    t->spec.family = KILN_FAMILY_PATCH_CONV;
    *s = (kiln_patch_conv_spec){.rank = 1 + below(t, KILN_CONV_MAX_RANK)};
    s->form = (kiln_patch_form)below(t, KILN_PATCH_INT8_BY_PIXEL + 1);
    static const kiln_activation activations[] = {KILN_ACTIVATION_NONE, KILN_ACTIVATION_RELU,
                                                  KILN_ACTIVATION_RELU6, KILN_ACTIVATION_HARD_SWISH,
                                                  KILN_ACTIVATION_SILU};
    s->activation = activations[below(t, KILN_COUNT(activations))];
    s->has_residual = below(t, 2);
    s->has_gain = below(t, 2);
    bool is_depthwise = s->form == KILN_PATCH_DEPTHWISE, is_int8 = kiln_patch_is_int8(s);
    s->rotation = is_int8 ? ONE_OF(t, int, 0, 0, 0, 16, 32) : 0;
    int64_t inputs = s->rotation ? 32 : ONE_OF(t, int, 1, 3, 8, 17, 33);
    int64_t outputs = is_depthwise ? inputs : ONE_OF(t, int, 1, 5, 8, 17, 40);
    s->groups = is_depthwise ? (int)inputs : 1;

    size_t rank = (size_t)s->rank + 2;
    int64_t x[KILN_MAX_RANK] = {or_one(t, 2)}, residual[KILN_MAX_RANK] = {or_one(t, 2)};
    int64_t weight[KILN_MAX_RANK] = {outputs, inputs / s->groups};
    for (int axis = 0; axis < s->rank; axis++)
        residual[axis + 1] = or_one(t, draw_window(t, axis, s->form == KILN_PATCH_INT8_BY_PIXEL,
                                                   &x[axis + 1], &weight[axis + 2]));
    x[rank - 1] = inputs, residual[rank - 1] = outputs;
    draw(t, KILN_PATCH_X, KILN_FLOAT32, 0.5, 1, rank, x);
    draw(t, KILN_PATCH_WEIGHT, is_int8 ? KILN_INT8 : KILN_FLOAT32, 0,
         is_int8 ? ONE_OF(t, int, 14, 60) : 0.3, rank, weight);
    draw(t, KILN_PATCH_WEIGHT_SCALE, KILN_FLOAT32, 0.01, 0.002, SHAPE(outputs));
    draw(t, KILN_PATCH_SMOOTH, KILN_FLOAT32, 1, 0.2, SHAPE(inputs));
    draw(t, KILN_PATCH_BIAS, KILN_FLOAT32, 0, 1, SHAPE(outputs));
    draw(t, KILN_PATCH_RESIDUAL, KILN_FLOAT32, 0, 1, rank, residual);
    draw(t, KILN_PATCH_GAIN, KILN_FLOAT32, 1, 0.5, SHAPE(outputs));
    draw(t, KILN_PATCH_SHIFT, KILN_FLOAT32, 0, 1, SHAPE(outputs));
}

static void draw_recurrent(trial *t)
{
    kiln_recurrent_spec *s = &t->spec.recurrent;
    t->spec.family = KILN_FAMILY_QUANT_RECURRENT;
    *s = (kiln_recurrent_spec){.cell = (kiln_cell)below(t, KILN_CELL_RNN + 1)};
    s->direction = (kiln_direction)below(t, KILN_BIDIRECTIONAL + 1);
    s->scaling = below(t, 2) ? KILN_SCALING_ROW : KILN_SCALING_ROW_AFFINE;
    s->hidden_size = ONE_OF(t, int, 1, 5, 8, 17);
    s->linear_before_reset = s->cell == KILN_CELL_GRU && below(t, 2);
    s->has_lengths = below(t, 2);
    s->has_initial_h = below(t, 2);
    s->has_initial_c = s->cell == KILN_CELL_LSTM && below(t, 2);
    int64_t directions = 1 + (s->direction == KILN_BIDIRECTIONAL), units = s->hidden_size;
    int64_t columns = (int64_t)kiln_cell_gates(s->cell) * units, depth = ONE_OF(t, int, 1, 7, 20);
    int64_t steps = ONE_OF(t, int, 0, 1, 3, 9), batch = ONE_OF(t, int, 1, 1, 2, 9);
    draw(t, KILN_RECURRENT_X, KILN_FLOAT32, 0.5, 1, SHAPE(steps, batch, depth));
    draw(t, KILN_RECURRENT_WEIGHT, KILN_INT8, 0, 60, SHAPE(directions, depth, columns));
    draw(t, KILN_RECURRENT_RECURRENCE, KILN_INT8, 0, 20, SHAPE(directions, units, columns));
    draw(t, KILN_RECURRENT_SCALES, KILN_FLOAT32, 0.004, 0.001, SHAPE(directions, 2 * columns));
    draw(t, KILN_RECURRENT_BIAS, KILN_FLOAT32, 0, 0.5, SHAPE(directions, 2 * columns));
    draw(t, KILN_RECURRENT_INITIAL_H, KILN_FLOAT32, 0, 1, SHAPE(directions, batch, units));
    draw(t, KILN_RECURRENT_INITIAL_C, KILN_FLOAT32, 0, 1, SHAPE(directions, batch, units));
    draw(t, KILN_RECURRENT_LENGTHS, KILN_INT32, 0, 0, SHAPE(batch));
    for (size_t item = 0; s->has_lengths && item < (size_t)batch; item++)
        kiln_tensor_set(&t->inputs[KILN_RECURRENT_LENGTHS], item, below(t, (int)steps + 1));
}

kiln_status kiln_cpu_check(const kiln_cpu_isa *isa, uint64_t count, kiln_error *err)
{
    static void (*const kinds[])(trial *) = {
        draw_integer_gemm,     draw_quant_linear,     draw_norm,
        draw_attention,        draw_patch_conv,       draw_quant_conv,
        draw_block_linear,     draw_recurrent,        draw_rotary,
        draw_cached_attention, draw_packed_attention, draw_rounded_attention};
    for (uint64_t seed = 0; seed < count * KILN_COUNT(kinds); seed++) {
        trial t = {.random = {seed}};
        kinds[seed % KILN_COUNT(kinds)](&t);
        kiln_status status = kiln_cpu_compare(isa, &t.spec, t.inputs, err);
        for (size_t slot = 0; slot < KILN_OP_MAX_INPUTS; slot++)
            free(t.inputs[slot].data);
        if (status != KILN_OK)
            return kiln_fail_within(err, "case %" PRIu64, seed);
    }
    return KILN_OK;
}
