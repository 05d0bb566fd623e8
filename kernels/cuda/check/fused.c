/* The cases of Linear, QuantLinear, Norm and Attention. */
#include "kernels/cuda/ops/fused.h"

#include "kernels/cuda/check/trial.h"
#include "kernels/reference/linear.h"
#include "kernels/reference/norm.h"

typedef struct {
    kiln_op_spec spec;
    kiln_tensor inputs[KILN_OP_MAX_INPUTS];
    kiln_tensor got[KILN_OP_MAX_OUTPUTS], wanted[KILN_OP_MAX_OUTPUTS];
} op_case;

#define VALUES(trial, dtype, low, high, ...)                                                       \
    kiln_trial_values(trial, KILN_DENSE(dtype, NULL, __VA_ARGS__), low, high)

/* Runs the case both ways, and compares the first output. */
static void compare(kiln_trial *trial, op_case *c,
                    void (*reference)(const kiln_op_spec *, const kiln_tensor *, kiln_tensor *),
                    double tolerance)
{
    kiln_work *work = trial->work;
    const kiln_op_family *family = kiln_op_family_of(c->spec.family);
    const kiln_cuda_op *op = &kiln_cuda_ops[c->spec.family];
    kiln_tensor inputs[KILN_OP_MAX_INPUTS] = {0};
    kiln_cuda_constants constants = {0};
    for (size_t slot = 0; slot < family->input_count; slot++)
        if (!family->has_input(&c->spec, slot))
            c->inputs[slot] = (kiln_tensor){0};
    if (!kiln_op_has_kernel(&c->spec, KILN_DEVICE_CUDA))
        kiln_work_fail(work, KILN_ERR_INTERNAL, "the provider would decline a variant that it has");
    if (family->resolve(&c->spec, c->inputs, c->wanted, &work->error) != KILN_OK)
        return;
    for (size_t slot = 0; slot < family->input_count; slot++) {
        inputs[slot] = kiln_trial_upload(trial, &c->inputs[slot]);
        if (op->pack && op->pack(work, &constants, &c->spec, slot, &inputs[slot]))
            inputs[slot].data = NULL;
    }
    for (size_t i = 0; i < family->output_count(&c->spec); i++) {
        c->wanted[i] = kiln_trial_zeros(trial, c->wanted[i]);
        c->got[i] = kiln_cuda_scratch_like(work, &c->wanted[i], c->wanted[i].dtype);
    }
    op->run(work, &constants, &c->spec, inputs, c->got);
    kiln_cuda_constants_release(work, &constants);
    reference(&c->spec, c->inputs, c->wanted);
    kiln_trial_expect(trial, &c->got[0], &c->wanted[0], tolerance);
}

/* A card's sums err in proportion to their terms, and a few results may all have cancelled. Its fp8
 * tensor cores keep only 14 bits within a short run. */
static void compare_layer(kiln_trial *trial, op_case *c, int depth)
{
    const kiln_linear_spec *s = &c->spec.linear;
    double tolerance = kiln_trial_tolerance(s->dtype);
    if (s->weight_dtype == KILN_FLOAT8_E4M3)
        tolerance += 4e-3;
    /* A last bit of a smooth function can tip a quantised value by one step. */
    if (s->x_activation > KILN_ACTIVATION_RELU)
        tolerance += 2e-2;
    trial->least_scale = fmax(sqrt(depth) / 4, 1);
    compare(trial, c, kiln_linear_reference, tolerance);
    trial->least_scale = 0;
}

/* A `plain` layer is one that cuBLASLt's own epilogue can finish. */
static void draw_epilogue(kiln_trial *trial, op_case *c, int rows, int columns, bool plain)
{
    kiln_linear_spec *s = &c->spec.linear;
    s->has_bias = KILN_PICK(trial, true, true, false);
    s->has_residual = kiln_trial_flip(trial);
    s->activation = !plain            ? KILN_PICK(trial, 0, 1, 2, 3, 4)
                    : s->has_residual ? KILN_ACTIVATION_NONE
                                      : KILN_PICK(trial, KILN_ACTIVATION_NONE, KILN_ACTIVATION_RELU,
                                                  KILN_ACTIVATION_GELU_TANH);
    kiln_tensor *bias = &c->inputs[KILN_LINEAR_BIAS];
    *bias = VALUES(trial, KILN_FLOAT32, -2, 2, columns);
    for (int i = 0; plain && i < columns; i++)
        kiln_tensor_set(bias, i, round(16 * kiln_tensor_get(bias, i)) / 16);
    c->inputs[KILN_LINEAR_RESIDUAL] =
        VALUES(trial, s->dtype, -1, 1, plain ? 1 : KILN_PICK(trial, 1, 1, 2),
               plain ? rows : KILN_PICK(trial, rows, rows, 1), columns);
}

void kiln_check_linear(kiln_trial *trial)
{
    bool plain = trial->number / 3 % 2 == 0;
    kiln_dtype dtype = kiln_trial_dtype(trial);
    kiln_dtype weight_dtype =
        plain ? dtype : (kiln_dtype)KILN_PICK(trial, dtype, KILN_FLOAT32, KILN_FLOAT16);
    op_case c = {
        .spec = {KILN_FAMILY_LINEAR, .linear = {.dtype = dtype, .weight_dtype = weight_dtype}}};
    int rows = KILN_PICK(trial, 1, 5, 24), depth = KILN_PICK(trial, 1, 19, 64, plain ? 32 : 0);
    int columns = KILN_PICK(trial, 1, 13, 48);
    c.inputs[KILN_LINEAR_X] = VALUES(trial, dtype, -2, 2, rows, depth);
    c.inputs[KILN_LINEAR_WEIGHT] = VALUES(trial, weight_dtype, -0.5, 0.5, depth, columns);
    draw_epilogue(trial, &c, rows, columns, plain);
    compare_layer(trial, &c, depth);
}

static kiln_linear_spec draw_quantisation(kiln_trial *trial)
{
    static const struct {
        kiln_dtype dtype;
        kiln_scaling scaling;
        kiln_granularity granularity;
    } variants[] = {
        {KILN_FLOAT8_E4M3, KILN_SCALING_ROW, KILN_GRANULARITY_CHANNEL},
        {KILN_FLOAT8_E4M3, KILN_SCALING_TENSOR, KILN_GRANULARITY_TENSOR},
        {KILN_FLOAT8_E4M3, KILN_SCALING_BLOCK, KILN_GRANULARITY_BLOCK},
        {KILN_FLOAT8_E4M3, KILN_SCALING_STATIC, KILN_GRANULARITY_TENSOR},
        {KILN_FLOAT8_E4M3, KILN_SCALING_GIVEN, KILN_GRANULARITY_CHANNEL},
        {KILN_FLOAT8_E4M3, KILN_SCALING_ROW, KILN_GRANULARITY_TENSOR},
        {KILN_FLOAT8_E4M3, KILN_SCALING_TENSOR, KILN_GRANULARITY_CHANNEL},
        {KILN_INT8, KILN_SCALING_ROW, KILN_GRANULARITY_CHANNEL},
        {KILN_INT8, KILN_SCALING_ROW_AFFINE, KILN_GRANULARITY_CHANNEL},
        {KILN_INT8, KILN_SCALING_STATIC, KILN_GRANULARITY_CHANNEL},
        {KILN_INT8, KILN_SCALING_GIVEN, KILN_GRANULARITY_CHANNEL},
    };
    size_t index = trial->number % KILN_COUNT(variants);
    return (kiln_linear_spec){.dtype = kiln_trial_dtype(trial),
                              .weight_dtype = variants[index].dtype,
                              .scaling = variants[index].scaling,
                              .weight_granularity = variants[index].granularity,
                              .has_smooth = variants[index].scaling != KILN_SCALING_GIVEN &&
                                            kiln_trial_flip(trial),
                              .full_range = true,
                              .ties_away = kiln_trial_flip(trial),
                              .zero = KILN_PICK(trial, 0, -20, 7),
                              .min = KILN_PICK(trial, -128, -100),
                              .max = KILN_PICK(trial, 127, 90)};
}

void kiln_check_quant_linear(kiln_trial *trial)
{
    op_case c = {.spec = {KILN_FAMILY_QUANT_LINEAR, .linear = draw_quantisation(trial)}};
    const kiln_linear_spec *s = &c.spec.linear;
    bool plain = trial->number % 2 == 0, fp8 = s->weight_dtype == KILN_FLOAT8_E4M3;
    bool blocked = s->scaling == KILN_SCALING_BLOCK, given = s->scaling == KILN_SCALING_GIVEN;
    int rows = plain ? 8 : KILN_PICK(trial, 1, 3, 17);
    int depth = blocked ? KILN_PICK(trial, 256, 300, 520) : KILN_PICK(trial, 3, 48, 130, 290);
    int columns = blocked ? 256 - (plain ? 0 : 100) : plain ? 32 : KILN_PICK(trial, 1, 21, 48);
    if (!plain && !blocked && KILN_PICK(trial, 0, 0, 0, 1)) {
        depth = 8300; /* More than a block keeps in shared memory. */
        rows = columns = 2;
    }

    kiln_tensor *in = c.inputs;
    in[KILN_LINEAR_X] = !given ? VALUES(trial, s->dtype, -1, 3, rows, depth)
                        : fp8  ? VALUES(trial, KILN_FLOAT8_E4M3, -128, 128, rows, depth)
                               : VALUES(trial, KILN_UINT8, 1, 255, rows, depth);
    in[KILN_LINEAR_WEIGHT] = VALUES(trial, s->weight_dtype, -128, 127, depth, columns);
    in[KILN_LINEAR_WEIGHT_SCALE] =
        blocked ? VALUES(trial, KILN_FLOAT32, 1e-4, 2e-3, KILN_CEIL_DIV(depth, 128), 2)
                : VALUES(trial, KILN_FLOAT32, 1e-4, 2e-3,
                         s->weight_granularity == KILN_GRANULARITY_TENSOR ? 1 : columns);
    /* A static scale that is a power of two makes ties. */
    in[KILN_LINEAR_X_SCALE] = given ? VALUES(trial, KILN_FLOAT32, 0.01, 0.03, rows, 1)
                                    : VALUES(trial, KILN_FLOAT32, 0x1p-6, 0x1p-6, 1);
    in[KILN_LINEAR_SMOOTH] = VALUES(trial, KILN_FLOAT32, 0.5, 2, depth);
    draw_epilogue(trial, &c, rows, columns, plain);
    compare_layer(trial, &c, depth);
}

/* The layers of a transformer: whole aligned rows of 16-bit values, and each activation on either
 * side of the GEMM. */
void kiln_check_halves(kiln_trial *trial)
{
    static const kiln_dtype quantised_dtypes[] = {KILN_FLOAT8_E4M3, KILN_FLOAT8_E4M3, KILN_INT8};
    kiln_dtype dtype = trial->number % 2 ? KILN_BFLOAT16 : KILN_FLOAT16;
    kiln_activation activation = (kiln_activation)(1 + trial->number % 4);
    int kind = trial->number / 4 % 3, rows = KILN_PICK(trial, 3, 8), columns = 16;
    int depth = KILN_PICK(trial, 48, 1024, 1072, 40);
    op_case c = {
        .spec = {KILN_FAMILY_QUANT_LINEAR, .linear = {.dtype = dtype,
                                                      .weight_dtype = quantised_dtypes[kind],
                                                      .scaling = KILN_SCALING_ROW,
                                                      .has_smooth = kiln_trial_flip(trial),
                                                      .full_range = true}}};
    kiln_linear_spec *s = &c.spec.linear;
    if (kind == 2 && trial->number % 4 >= 2) {
        s->rotation = trial->number % 2 ? KILN_MAX_ROTATION : KILN_PICK(trial, 16, 32);
        depth = 3 * s->rotation;
    }
    c.inputs[KILN_LINEAR_X] = VALUES(trial, dtype, -3, 2, rows, depth);
    c.inputs[KILN_LINEAR_WEIGHT] = VALUES(trial, s->weight_dtype, -128, 127, depth, columns);
    c.inputs[KILN_LINEAR_WEIGHT_SCALE] = VALUES(trial, KILN_FLOAT32, 1e-4, 2e-3, columns);
    c.inputs[KILN_LINEAR_SMOOTH] = VALUES(trial, KILN_FLOAT32, 0.5, 2, depth);
    draw_epilogue(trial, &c, rows, columns, true);
    s->has_residual = false;
    s->activation = kind == 0 ? KILN_ACTIVATION_NONE : activation;
    s->x_activation = kind == 0 ? activation : KILN_ACTIVATION_NONE;
    compare_layer(trial, &c, depth);
}

void kiln_check_norm(kiln_trial *trial)
{
    static const kiln_dtype quantised[] = {KILN_UINT8, KILN_FLOAT8_E4M3, KILN_DTYPE_UNKNOWN};
    op_case c = {
        .spec = {KILN_FAMILY_NORM, .norm = {.dtype = kiln_trial_dtype(trial),
                                            .quantised_dtype = quantised[trial->number / 3 % 3],
                                            .epsilon = 1e-5F}}};
    kiln_norm_spec *s = &c.spec.norm;
    s->rms = kiln_trial_flip(trial);
    s->has_bias = kiln_trial_flip(trial);
    s->has_residual = kiln_trial_flip(trial);
    s->has_smooth = s->quantised_dtype && kiln_trial_flip(trial);
    int rows = KILN_PICK(trial, 1, 3), width = KILN_PICK(trial, 7, 64, 301, 1024, 8301);
    /* The first round reaches the kernel for whole rows of halves, with each kind of quantised
     * value. */
    bool is_whole = s->dtype != KILN_FLOAT32 && trial->number / 9 % 2 == 0;
    if (is_whole)
        width = KILN_PICK(trial, 72, 1024, 1288);
    c.inputs[KILN_NORM_X] = VALUES(trial, s->dtype, 1, 5, rows, width);
    c.inputs[KILN_NORM_RESIDUAL] =
        VALUES(trial, s->dtype, -1, 1, is_whole ? rows : KILN_PICK(trial, rows, 1), width);
    c.inputs[KILN_NORM_GAIN] = VALUES(trial, KILN_FLOAT32, 0.5, 2, width);
    c.inputs[KILN_NORM_BIAS] = VALUES(trial, KILN_FLOAT32, -1, 1, width);
    c.inputs[KILN_NORM_SMOOTH] = VALUES(trial, KILN_FLOAT32, 0.5, 2, width);
    compare(trial, &c, kiln_norm_reference, kiln_trial_tolerance(s->dtype));
    if (!s->quantised_dtype || !kiln_work_ok(trial->work))
        return;
    /* A last bit of y can tip a quantised value by one step. */
    kiln_trial_expect(trial, &c.got[KILN_NORM_Q], &c.wanted[KILN_NORM_Q],
                      s->quantised_dtype == KILN_UINT8 ? 1.0 / 128 : 33.0 / 448);
    kiln_trial_expect(trial, &c.got[KILN_NORM_Q_SCALE], &c.wanted[KILN_NORM_Q_SCALE],
                      kiln_trial_tolerance(KILN_FLOAT32));
}

static kiln_tensor draw_heads(kiln_trial *trial, kiln_layout *layout, int *offset, int batch,
                              int heads, int length, int size)
{
    kiln_dtype dtype = kiln_trial_dtype(trial);
    *layout = KILN_PICK(trial, KILN_LAYOUT_ROWS, KILN_LAYOUT_HEADS);
    if (*layout == KILN_LAYOUT_HEADS)
        return VALUES(trial, dtype, -2, 2, batch, heads, length, size);
    *offset = KILN_PICK(trial, 0, 8);
    return VALUES(trial, dtype, -2, 2, batch, length, heads * size + 16);
}

void kiln_check_attention(kiln_trial *trial)
{
    op_case c = {.spec = {KILN_FAMILY_ATTENTION, .attention = {.dtype = kiln_trial_dtype(trial)}}};
    kiln_attention_spec *s = &c.spec.attention;
    /* The two sizes of tensor-core kernel, and the kernel for any size. */
    int kernel = trial->number / 3 % 3;
    s->head_size = kernel == 0   ? KILN_PICK(trial, 24, 64)
                   : kernel == 1 ? KILN_PICK(trial, 80, 128)
                                 : KILN_PICK(trial, 5, 67);
    s->value_size = KILN_PICK(trial, s->head_size, 16);
    int batch = KILN_PICK(trial, 1, 1, 2), keys = KILN_PICK(trial, 3, 64, 70, 131);
    int queries = KILN_PICK(trial, 1, 19, 70, 131);
    s->heads = batch == 1 && queries < 100 ? 2 : 1;
    s->kv_heads = KILN_PICK(trial, 1, s->heads);
    s->scale = 1 / sqrtf((float)s->head_size);
    s->fill = kiln_trial_flip(trial) ? -INFINITY : kiln_trial_flip(trial) ? -3e38F : -2;
    s->has_keep = kiln_trial_flip(trial);
    s->has_mask = kiln_trial_flip(trial);
    s->causal = kiln_trial_flip(trial);
    s->zero_empty_rows = kiln_trial_flip(trial);
    s->y_layout = KILN_PICK(trial, KILN_LAYOUT_ROWS, KILN_LAYOUT_HEADS);

    kiln_tensor *in = c.inputs;
    in[KILN_ATTENTION_Q] =
        draw_heads(trial, &s->q_layout, &s->q_offset, batch, s->heads, queries, s->head_size);
    in[KILN_ATTENTION_K] = draw_heads(trial, &s->k_layout, &s->k_offset, KILN_PICK(trial, 1, batch),
                                      s->kv_heads, keys, s->head_size);
    in[KILN_ATTENTION_V] =
        draw_heads(trial, &s->v_layout, &s->v_offset, batch, s->kv_heads, keys, s->value_size);
    in[KILN_ATTENTION_KEEP] = VALUES(trial, KILN_BOOL, 0.2, 1, KILN_PICK(trial, 1, queries), keys);
    in[KILN_ATTENTION_MASK] =
        VALUES(trial, KILN_FLOAT32, -4, 0, batch, KILN_PICK(trial, 1, s->heads),
               KILN_PICK(trial, 1, queries), KILN_PICK(trial, keys, keys, 1));
    compare(trial, &c, kiln_attention_reference, kiln_trial_tolerance(s->dtype));
}
