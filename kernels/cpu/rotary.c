/* Rotary. It reads each element once, so the compiler's own vectors do. */
#include "kernels/reference/rotary.h"
#include "kernels/cpu/kernels.h"

typedef struct {
    const kiln_call *call;
    kiln_attention_strides strides[KILN_ROTARY_INPUT_COUNT];
    size_t rows, rows_per_task;
} job;

/* Pair i is elements i · step and i · step + gap. A table that broadcasts has a `column` of 0. */
static inline __attribute__((always_inline)) void turn(const float *const from[], size_t cos_column,
                                                       size_t sin_column, size_t pairs, size_t step,
                                                       size_t gap, float *restrict y)
{
    const float *x = from[KILN_ROTARY_X], *cos = from[KILN_ROTARY_COS],
                *sin = from[KILN_ROTARY_SIN];
    for (size_t i = 0; i < pairs; i++) {
        size_t a = i * step, b = a + gap;
        y[a] = x[a] * cos[a * cos_column] - x[b] * sin[a * sin_column];
        y[b] = x[b] * cos[b * cos_column] + x[a] * sin[b * sin_column];
    }
}

static void turn_rows(void *context, size_t task)
{
    const job *j = context;
    const kiln_tensor *y = j->call->outputs;
    size_t heads = (size_t)y->dims[1], length = (size_t)y->dims[2], size = (size_t)y->dims[3];
    size_t cos_column = j->strides[KILN_ROTARY_COS].column;
    size_t sin_column = j->strides[KILN_ROTARY_SIN].column, first = task * j->rows_per_task;
    bool interleaved = j->call->spec->rotary.interleaved;
    for (size_t row = first; row < KILN_MIN(first + j->rows_per_task, j->rows); row++) {
        const float *from[KILN_ROTARY_INPUT_COUNT];
        for (size_t slot = 0; slot < KILN_ROTARY_INPUT_COUNT; slot++)
            from[slot] = (const float *)j->call->inputs[slot].data +
                         kiln_attention_index(&j->strides[slot], row / length / heads,
                                              row / length % heads, row % length, 0);
        float *to = (float *)y->data + row * size;
        if (!cos_column || !sin_column)
            turn(from, cos_column, sin_column, size / 2, 1 + interleaved,
                 interleaved ? 1 : size / 2, to);
        else if (interleaved)
            turn(from, 1, 1, size / 2, 2, 1, to);
        else
            turn(from, 1, 1, size / 2, 1, size / 2, to);
    }
}

static kiln_status run(const kiln_call *call, kiln_error *err)
{
    (void)err;
    job j = {.call = call,
             .rows = kiln_tensor_rows(call->outputs),
             .rows_per_task = KILN_CEIL_DIV(KILN_TASK_ELEMENTS, (size_t)call->spec->rotary.size)};
    kiln_rotary_strides(call->spec, call->inputs, j.strides);
    call->parallel_for(call, turn_rows, &j, KILN_CEIL_DIV(j.rows, j.rows_per_task));
    return KILN_OK;
}

const kiln_kernel kiln_cpu_rotary = {
    .run = run,
};
