/* The cases of neighbouring ops that share kernels: a layer, perhaps a Norm, and another layer. The
 * ops are checked against the references elsewhere, so here they are their own reference. */
#include "kernels/cuda/check/trial.h"
#include "kernels/cuda/ops/fused.h"
#include "kernels/cuda/ops/rows.h"

enum { MAX_STEPS = 3, DEPTH = 48, COLUMNS = 32 };

typedef struct {
    kiln_op_spec spec;
    kiln_tensor inputs[KILN_OP_MAX_INPUTS], outputs[KILN_OP_MAX_OUTPUTS]; /* On the device. */
} step;

static kiln_tensor draw(kiln_trial *trial, kiln_tensor like, double low, double high)
{
    kiln_tensor host = kiln_trial_values(trial, like, low, high);
    return kiln_trial_upload(trial, &host);
}

static kiln_tensor draw_vector(kiln_trial *trial, int64_t length, double low, double high)
{
    return draw(trial, KILN_DENSE(KILN_FLOAT32, NULL, length), low, high);
}

static void allocate_outputs(kiln_trial *trial, step *s)
{
    const kiln_op_family *family = kiln_op_family_of(s->spec.family);
    for (size_t slot = 0; slot < family->input_count; slot++)
        if (!family->has_input(&s->spec, slot))
            s->inputs[slot] = (kiln_tensor){0};
    if (!kiln_work_ok(trial->work) ||
        family->resolve(&s->spec, s->inputs, s->outputs, &trial->work->error) != KILN_OK)
        return;
    for (size_t i = 0; i < family->output_count(&s->spec); i++)
        s->outputs[i] = kiln_cuda_scratch_like(trial->work, &s->outputs[i], s->outputs[i].dtype);
}

static step draw_layer(kiln_trial *trial, kiln_linear_spec spec, kiln_tensor x, int64_t columns,
                       kiln_tensor x_scale)
{
    int64_t depth = x.dims[1];
    spec.has_bias = spec.full_range = true;
    spec.min = -127, spec.max = 127;
    step s = {.spec = {KILN_FAMILY_QUANT_LINEAR, .linear = spec}};
    s.inputs[KILN_LINEAR_X] = x;
    s.inputs[KILN_LINEAR_X_SCALE] = x_scale;
    s.inputs[KILN_LINEAR_WEIGHT] =
        draw(trial, KILN_DENSE(spec.weight_dtype, NULL, depth, columns), -127, 127);
    s.inputs[KILN_LINEAR_WEIGHT_SCALE] =
        spec.scaling == KILN_SCALING_BLOCK
            ? draw(trial, KILN_DENSE(KILN_FLOAT32, NULL, KILN_CEIL_DIV(depth, 128), 1), 1e-3, 2e-3)
            : draw_vector(trial, columns, 1e-3, 2e-3);
    s.inputs[KILN_LINEAR_SMOOTH] = draw_vector(trial, depth, 0.5, 2);
    s.inputs[KILN_LINEAR_BIAS] = draw_vector(trial, columns, -1, 1);
    s.inputs[KILN_LINEAR_RESIDUAL] =
        draw(trial, KILN_DENSE(spec.dtype, NULL, x.dims[0], columns), -1, 1);
    allocate_outputs(trial, &s);
    return s;
}

static step draw_norm(kiln_trial *trial, kiln_tensor x, kiln_dtype quantised_dtype)
{
    step s = {.spec = {KILN_FAMILY_NORM, .norm = {.dtype = x.dtype,
                                                  .quantised_dtype = quantised_dtype,
                                                  .epsilon = 1e-5F,
                                                  .has_smooth = quantised_dtype != 0}}};
    s.spec.norm.has_residual = kiln_trial_flip(trial);
    bool is_swapped = s.spec.norm.has_residual && kiln_trial_flip(trial);
    s.inputs[is_swapped ? KILN_NORM_RESIDUAL : KILN_NORM_X] = x;
    s.inputs[is_swapped ? KILN_NORM_X : KILN_NORM_RESIDUAL] = draw(trial, x, -1, 1);
    s.inputs[KILN_NORM_GAIN] = draw_vector(trial, x.dims[1], 0.5, 2);
    s.inputs[KILN_NORM_SMOOTH] = draw_vector(trial, x.dims[1], 0.5, 2);
    allocate_outputs(trial, &s);
    return s;
}

static size_t draw_steps(kiln_trial *trial, step *steps)
{
    static const kiln_linear_spec lasts[] = {
        {.weight_dtype = KILN_INT8, .scaling = KILN_SCALING_GIVEN},
        {.weight_dtype = KILN_INT8, .scaling = KILN_SCALING_ROW, .has_smooth = true},
        {.weight_dtype = KILN_INT8, .scaling = KILN_SCALING_ROW_AFFINE, .rotation = 128},
        {.weight_dtype = KILN_INT8, .scaling = KILN_SCALING_STATIC, .zero = 5},
        {.weight_dtype = KILN_FLOAT8_E4M3, .scaling = KILN_SCALING_GIVEN},
        {.weight_dtype = KILN_FLOAT8_E4M3,
         .scaling = KILN_SCALING_BLOCK,
         .weight_granularity = KILN_GRANULARITY_BLOCK},
    };
    kiln_linear_spec last = lasts[trial->number % KILN_COUNT(lasts)];
    last.dtype = KILN_PICK(trial, KILN_FLOAT16, KILN_FLOAT16, KILN_BFLOAT16, KILN_FLOAT32);
    kiln_linear_spec first = {
        .dtype = last.dtype, .weight_dtype = KILN_INT8, .scaling = KILN_SCALING_ROW_AFFINE};
    first.activation = KILN_PICK(trial, KILN_ACTIVATION_NONE, KILN_ACTIVATION_GELU);
    first.has_residual = kiln_trial_flip(trial);
    int64_t rows = KILN_PICK(trial, 3, 8),
            width = KILN_PICK(trial, 128, 1152, last.rotation ? 256 : 72);
    kiln_tensor x = draw(trial, KILN_DENSE(last.dtype, NULL, rows, DEPTH), -2, 2);
    kiln_tensor scale = draw_vector(trial, 1, 0.03, 0.05);

    size_t count = 0;
    steps[count++] = draw_layer(trial, first, x, width, scale);
    x = steps[0].outputs[0];
    if (last.scaling == KILN_SCALING_GIVEN) {
        steps[count++] =
            draw_norm(trial, x, last.weight_dtype == KILN_INT8 ? KILN_UINT8 : last.weight_dtype);
        x = steps[1].outputs[KILN_NORM_Q];
        scale = steps[1].outputs[KILN_NORM_Q_SCALE];
    } else if (trial->number / KILN_COUNT(lasts) % 2) {
        steps[count++] = draw_norm(trial, x, KILN_DTYPE_UNKNOWN);
        x = steps[1].outputs[KILN_NORM_Y];
    }
    if (kiln_work_ok(trial->work))
        steps[count++] = draw_layer(trial, last, x, COLUMNS, scale);
    return count;
}

static void run_steps(kiln_work *work, const step *steps, size_t count)
{
    kiln_cuda_constants constants[MAX_STEPS] = {0};
    for (size_t i = 0; i < count; i++) {
        const step *s = &steps[i];
        const kiln_cuda_op *op = &kiln_cuda_ops[s->spec.family];
        if (op->pack)
            op->pack(work, &constants[i], &s->spec, KILN_LINEAR_WEIGHT,
                     &s->inputs[KILN_LINEAR_WEIGHT]);
        op->run(work, &constants[i], &s->spec, s->inputs, s->outputs);
    }
    kiln_rows_flush(work);
    for (size_t i = 0; i < count; i++)
        kiln_cuda_constants_release(work, &constants[i]);
}

void kiln_check_group(kiln_trial *trial)
{
    kiln_work *work = trial->work;
    step steps[MAX_STEPS];
    size_t count = draw_steps(trial, steps);
    if (!kiln_work_ok(work))
        return;
    run_steps(work, steps, count);

    kiln_row_queue queue = {0};
    kiln_tensor wanted[MAX_STEPS][KILN_OP_MAX_OUTPUTS] = {0};
    for (size_t i = 0; i < count; i++) {
        for (size_t k = 0; k < KILN_OP_MAX_OUTPUTS && steps[i].outputs[k].data; k++) {
            const kiln_tensor *output = &steps[i].outputs[k];
            size_t size_bytes = kiln_tensor_size_bytes(output);
            if (i + 1 < count && kiln_trial_flip(trial)) {
                KILN_PUSH(queue.read_once, output->data);
            } else {
                wanted[i][k] = kiln_trial_zeros(trial, *output);
                kiln_work_download(work, wanted[i][k].data, output->data, size_bytes);
            }
            kiln_work_clear(work, output->data, size_bytes);
        }
    }
    work->rows = &queue;
    run_steps(work, steps, count);
    work->rows = NULL;
    free((void *)queue.read_once.items);

    /* The arithmetic is the same, and so are the bits. */
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < KILN_OP_MAX_OUTPUTS; k++)
            if (wanted[i][k].data)
                kiln_trial_expect(trial, &steps[i].outputs[k], &wanted[i][k], 0);
}
