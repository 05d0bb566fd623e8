/* QuantLinear in int8: quantise the rows, then multiply blocks of them by panels of the weight. */
#include <string.h>

#include "kernels/cpu/kernels.h"
#include "kernels/reference/linear.h"

enum {
    BLOCK_BYTES = 256 << 10,     /* Of quantised rows, which stay in L2 while the panels pass. */
    BLOCK_ROW_STEP = 24,         /* Rounded up to whole tiles. */
    TASK_MULTIPLY_ADDS = 1 << 21 /* Some 20 µs: long beside the cost of handing out a task. */
};

typedef struct {
    const kiln_call *call;
    const kiln_cpu_isa *isa;
    kiln_linear_shape shape;
    uint8_t *q;
    kiln_row_scale *row_scales;
    kiln_int8_gemm gemm;
    size_t rows_per_task;               /* Of quantising. */
    size_t block_rows, panels_per_task; /* Of multiplying. */
} job;

static kiln_status pack(void *session, void *state, const kiln_op_spec *spec, size_t slot,
                        const kiln_tensor *weight, bool *taken, kiln_error *err)
{
    (void)spec;
    /* A weight of another type or rank is left for `resolve` to refuse, and one without columns
     * never runs. */
    if (slot != KILN_LINEAR_WEIGHT || weight->dtype != KILN_INT8 || weight->rank != 2 ||
        weight->dims[1] == 0)
        return KILN_OK;
    kiln_cpu_session *cpu = session;
    pthread_mutex_lock(&cpu->lock);
    *taken = cpu->isa->int8->pack(weight->data, (size_t)weight->dims[0], (size_t)weight->dims[1],
                                  &cpu->slabs, state);
    pthread_mutex_unlock(&cpu->lock);
    if (!*taken) {
        kiln_packed_free(state);
        return kiln_fail(err, KILN_ERR_FULL, "no memory to pack a weight of shape %s",
                         kiln_dims_text(weight->dims, 2).text);
    }
    return KILN_OK;
}

static void release(void *session, void *state)
{
    (void)session;
    kiln_packed_free(state);
}

static void quantise_rows(void *context, size_t task)
{
    const job *j = context;
    const kiln_linear_spec *spec = &j->call->spec->linear;
    const kiln_tensor *inputs = j->call->inputs;
    const float *x_scale = inputs[KILN_LINEAR_X_SCALE].data;
    size_t depth = j->shape.depth, first = task * j->rows_per_task;
    for (size_t row = first; row < KILN_MIN(first + j->rows_per_task, j->shape.rows); row++) {
        uint8_t *q = j->q + row * j->gemm.q_stride;
        if (depth == 0) {
            j->row_scales[row] = (kiln_row_scale){0};
        } else if (spec->scaling == KILN_SCALING_GIVEN) {
            memcpy(q, (const uint8_t *)inputs[KILN_LINEAR_X].data + row * depth, depth);
            j->row_scales[row] = (kiln_row_scale){x_scale[row], 0};
        } else {
            const float *x = (const float *)inputs[KILN_LINEAR_X].data + row * depth;
            j->row_scales[row] = j->isa->floats->quantise(spec, x, inputs[KILN_LINEAR_SMOOTH].data,
                                                          x_scale ? *x_scale : 0, depth, q);
        }
        memset(q + depth, 0, 4 * j->gemm.weights->quads - depth);
    }
}

static void multiply_block(void *context, size_t task)
{
    const job *j = context;
    size_t panels = j->gemm.weights->panels;
    size_t tasks_per_block = KILN_CEIL_DIV(panels, j->panels_per_task);
    size_t first_row = task / tasks_per_block * j->block_rows;
    size_t end_row = KILN_MIN(first_row + j->block_rows, j->shape.rows);
    size_t first = task % tasks_per_block * j->panels_per_task;
    for (size_t panel = first; panel < KILN_MIN(first + j->panels_per_task, panels); panel++)
        j->isa->int8->multiply(&j->gemm, first_row, end_row, panel);
}

static void run_tasks(job *j)
{
    const kiln_packed_weights *weights = j->gemm.weights;
    size_t rows = j->shape.rows, stride = j->gemm.q_stride;
    j->rows_per_task = KILN_CEIL_DIV(KILN_TASK_ELEMENTS, stride);
    if (j->gemm.q == j->q) {
        j->call->parallel_for(j->call, quantise_rows, j, KILN_CEIL_DIV(rows, j->rows_per_task));
    } else {
        const float *steps = j->call->inputs[KILN_LINEAR_X_SCALE].data;
        for (size_t row = 0; row < rows; row++)
            j->row_scales[row] = (kiln_row_scale){steps[row], 0};
    }

    /* Each block reads the whole weight again, so none is made for a small remainder. */
    size_t blocks = KILN_MAX(1, (rows * stride + BLOCK_BYTES / 3) / BLOCK_BYTES);
    size_t step = KILN_ROUND_UP(BLOCK_ROW_STEP, j->isa->int8->tile_rows);
    j->block_rows = KILN_ROUND_UP(KILN_CEIL_DIV(rows, blocks), step);
    j->panels_per_task =
        KILN_CEIL_DIV(TASK_MULTIPLY_ADDS, j->block_rows * stride * weights->panel_columns);
    j->call->parallel_for(j->call, multiply_block, j,
                          KILN_CEIL_DIV(rows, j->block_rows) *
                              KILN_CEIL_DIV(weights->panels, j->panels_per_task));
}

/* Rows that come quantised need no copy, unless they lack padding or share their cache sets. */
static bool reads_in_place(const kiln_linear_spec *spec, size_t depth,
                           const kiln_packed_weights *weights)
{
    return spec->scaling == KILN_SCALING_GIVEN && depth == 4 * weights->quads && depth % 2048 != 0;
}

static kiln_status run(const kiln_call *call, kiln_error *err)
{
    kiln_cpu_session *session = call->session;
    const kiln_linear_spec *spec = &call->spec->linear;
    const kiln_packed_weights *weights = call->state;
    const kiln_tensor *inputs = call->inputs;
    kiln_linear_shape shape = kiln_linear_shape_of(call->spec, inputs);

    /* An odd number of cache lines keeps a tile's rows out of each other's cache sets. */
    size_t stride =
        (KILN_CEIL_DIV(4 * weights->quads, KILN_CACHE_LINE_BYTES) | 1) * KILN_CACHE_LINE_BYTES;
    size_t apart_bytes = shape.broadcasts ? shape.columns * sizeof(float) : 0;
    void *scratch;
    KILN_TRY(kiln_scratch_take(
        session, shape.rows * (stride + sizeof(kiln_row_scale) + apart_bytes), &scratch, err));

    job j = {.call = call, .isa = session->isa, .shape = shape, .q = scratch};
    j.row_scales = (kiln_row_scale *)(j.q + shape.rows * stride);
    j.gemm = (kiln_int8_gemm){
        .weights = weights,
        .q = j.q,
        .q_stride = stride,
        .zero = 128 + (spec->scaling == KILN_SCALING_STATIC ? spec->zero : 0),
        .row_scales = j.row_scales,
        .has_middle = spec->scaling == KILN_SCALING_ROW_AFFINE,
        .weight_scales = inputs[KILN_LINEAR_WEIGHT_SCALE].data,
        .bias = inputs[KILN_LINEAR_BIAS].data,
        .residual = shape.broadcasts ? NULL : inputs[KILN_LINEAR_RESIDUAL].data,
        .activation = spec->activation,
        .y = shape.broadcasts ? (float *)(j.row_scales + shape.rows) : call->outputs[0].data,
    };
    if (reads_in_place(spec, shape.depth, weights))
        j.gemm.q = inputs[KILN_LINEAR_X].data, j.gemm.q_stride = shape.depth;
    run_tasks(&j);

    if (shape.broadcasts) {
        kiln_tensor apart = kiln_linear_gemm_shape(inputs);
        apart.data = j.gemm.y;
        kiln_cpu_broadcast_add(&apart, &inputs[KILN_LINEAR_RESIDUAL], &call->outputs[0]);
    }
    kiln_scratch_give_back(session, scratch);
    return KILN_OK;
}

const kiln_kernel kiln_cpu_quant_linear = {
    .state_bytes = sizeof(kiln_packed_weights),
    .pack = pack,
    .run = run,
    .release = release,
};
