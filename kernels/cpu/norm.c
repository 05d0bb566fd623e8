/* Norm in fp32. A row is quantised while it is still in L1. */
#include "kernels/reference/norm.h"
#include "kernels/cpu/kernels.h"

typedef struct {
    const kiln_call *call;
    kiln_norm_shape shape;
    size_t rows_per_task;
} job;

static void normalise_rows(void *context, size_t task)
{
    static const kiln_linear_spec by_row = {.scaling = KILN_SCALING_ROW};
    const job *j = context;
    const kiln_float_loops *loops = ((kiln_cpu_session *)j->call->session)->isa->floats;
    const kiln_norm_spec *spec = &j->call->spec->norm;
    const kiln_tensor *inputs = j->call->inputs, *outputs = j->call->outputs;
    float *y = outputs[KILN_NORM_Y].data;
    const float *x = j->shape.broadcasts ? y : inputs[KILN_NORM_X].data;
    const float *residual = j->shape.broadcasts ? NULL : inputs[KILN_NORM_RESIDUAL].data;

    size_t columns = j->shape.columns, first = task * j->rows_per_task;
    for (size_t row = first; row < KILN_MIN(first + j->rows_per_task, j->shape.rows); row++) {
        size_t at = row * columns;
        loops->normalise(spec, x + at, residual ? residual + at : NULL, inputs[KILN_NORM_GAIN].data,
                         inputs[KILN_NORM_BIAS].data, columns, y + at);
        if (spec->quantised_dtype) {
            uint8_t *q = outputs[KILN_NORM_Q].data;
            float *scales = outputs[KILN_NORM_Q_SCALE].data;
            const float *smooth = inputs[KILN_NORM_SMOOTH].data;
            scales[row] = loops->quantise(&by_row, y + at, smooth, 0, columns, q + at).step;
        }
    }
}

static kiln_status run(const kiln_call *call, kiln_error *err)
{
    (void)err;
    job j = {.call = call, .shape = kiln_norm_shape_of(call->spec, call->inputs)};
    if (j.shape.broadcasts)
        kiln_cpu_broadcast_add(&call->inputs[KILN_NORM_X], &call->inputs[KILN_NORM_RESIDUAL],
                               &call->outputs[KILN_NORM_Y]);
    j.rows_per_task = KILN_CEIL_DIV(KILN_TASK_ELEMENTS, j.shape.columns);
    call->parallel_for(call, normalise_rows, &j, KILN_CEIL_DIV(j.shape.rows, j.rows_per_task));
    return KILN_OK;
}

const kiln_kernel kiln_cpu_norm = {
    .run = run,
};
