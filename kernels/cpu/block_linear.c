/* BlockLinear: quantise the rows block by block, then multiply them by panels of the weight. */
#include <string.h>

#include "kernels/cpu/kernels.h"
#include "kernels/reference/linear.h"

enum {
    ROW_GROUP_BYTES = 256 << 10, /* Of quantised rows, which stay in L2 while the panels pass. */
    TASK_MULTIPLY_ADDS = 1 << 20,
    MEMORY_BOUND_ROWS = 16, /* Fetching a weight takes about as long as using it for so many. */
};

/* The weight and its scales are offered one by one, and each fills its own part of the panels. */
typedef struct {
    size_t blocks, columns;
    uint8_t *panels; /* Owned by the slabs. */
} packed_weight;

typedef struct {
    const kiln_call *call;
    const kiln_block_loops *loops;
    kiln_linear_shape shape;
    kiln_x_block *x;
    kiln_block_gemm gemm;
    size_t rows_per_task;                       /* Of quantising. */
    size_t group_rows, panels, panels_per_task; /* Of multiplying. */
} job;

static uint8_t *block_at(const packed_weight *w, kiln_dtype dtype, size_t lanes, size_t block,
                         size_t column)
{
    size_t panel = column / (KILN_BLOCK_STRIPS * lanes);
    return w->panels + (panel * w->blocks + block) * kiln_block_bytes(dtype, lanes);
}

/* Row `k`, unsigned. A row past the last meets only zeros in x, so any will do. */
static void read_row(const kiln_tensor *weight, size_t k, uint8_t *row)
{
    const uint8_t *data = weight->data;
    size_t columns = (size_t)weight->dims[1];
    size_t at = KILN_MIN(k, (size_t)weight->dims[0] - 1) * columns;
    if (weight->dtype == KILN_INT8)
        for (size_t n = 0; n < columns; n++)
            row[n] = data[at + n] ^ 128;
    else
        for (size_t n = 0; n < columns; n++, at++)
            row[n] = (data[at / 2] >> at % 2 * 4 & 15) ^ 8;
}

/* `rows` has room for a block of rows. */
static void pack_values(const packed_weight *w, const kiln_tensor *weight, size_t lanes,
                        uint8_t *rows)
{
    const size_t columns = w->columns;
    const size_t height = weight->dtype == KILN_INT4 ? KILN_BLOCK_SIZE / 2 : KILN_BLOCK_SIZE;
    for (size_t block = 0; block < w->blocks; block++) {
        for (size_t k = 0; k < KILN_BLOCK_SIZE; k++)
            read_row(weight, block * KILN_BLOCK_SIZE + k, rows + k * columns);
        for (size_t i = 0; i < (KILN_BLOCK_SIZE - height) * columns; i++)
            rows[i] |= (uint8_t)(rows[i + height * columns] << 4);
        for (size_t first = 0; first < columns; first += lanes) {
            uint8_t *strip = block_at(w, weight->dtype, lanes, block, first) +
                             first / lanes % KILN_BLOCK_STRIPS * lanes * height;
            for (size_t k = 0; k < height; k++)
                for (size_t lane = 0; lane < KILN_MIN(lanes, columns - first); lane++)
                    strip[(k / 4 * lanes + lane) * 4 + k % 4] = rows[k * columns + first + lane];
        }
    }
}

static void pack_scales(const packed_weight *w, const uint16_t *scales, size_t lanes)
{
    size_t width = KILN_BLOCK_STRIPS * lanes;
    for (size_t block = 0; block < w->blocks; block++)
        for (size_t first = 0; first < w->columns; first += width)
            memcpy(block_at(w, KILN_INT4, lanes, block, first) + width * KILN_BLOCK_SIZE / 2,
                   scales + block * w->columns + first,
                   KILN_MIN(width, w->columns - first) * sizeof *scales);
}

static bool make_room(kiln_cpu_session *cpu, kiln_dtype dtype, packed_weight *w)
{
    size_t lanes = cpu->isa->int8->blocks->lanes;
    size_t size_bytes = KILN_CEIL_DIV(w->columns, KILN_BLOCK_STRIPS * lanes) * w->blocks *
                        kiln_block_bytes(dtype, lanes);
    pthread_mutex_lock(&cpu->lock);
    w->panels = kiln_slabs_take(&cpu->slabs, size_bytes);
    pthread_mutex_unlock(&cpu->lock);
    return w->panels && memset(w->panels, 0, size_bytes);
}

/* A tensor of another type or shape is left for `resolve` to refuse. */
static kiln_status pack(void *session, void *state, const kiln_op_spec *spec, size_t slot,
                        const kiln_tensor *tensor, bool *taken, kiln_error *err)
{
    kiln_cpu_session *cpu = session;
    packed_weight *w = state;
    kiln_dtype dtype = spec->linear.weight_dtype;
    bool is_weight = slot == KILN_LINEAR_WEIGHT && tensor->dtype == dtype;
    bool is_scale =
        slot == KILN_LINEAR_WEIGHT_SCALE && dtype == KILN_INT4 && tensor->dtype == KILN_FLOAT16;
    if (!(is_weight || is_scale) || tensor->rank != 2)
        return KILN_OK;
    size_t blocks = KILN_CEIL_DIV((size_t)tensor->dims[0], is_weight ? KILN_BLOCK_SIZE : 1);
    size_t columns = (size_t)tensor->dims[1], lanes = cpu->isa->int8->blocks->lanes;
    if (w->panels && (w->blocks != blocks || w->columns != columns))
        return KILN_OK;
    w->blocks = blocks, w->columns = columns;
    uint8_t *rows = malloc(blocks ? KILN_BLOCK_SIZE * columns + 1 : 1);
    *taken = rows && (w->panels || make_room(cpu, dtype, w));
    if (*taken && is_weight)
        pack_values(w, tensor, lanes, rows);
    else if (*taken)
        pack_scales(w, tensor->data, lanes);
    free(rows);
    return *taken ? KILN_OK
                  : kiln_fail(err, KILN_ERR_FULL, "no memory to pack a weight of shape %s",
                              kiln_dims_text(tensor->dims, 2).text);
}

static void quantise_rows(void *context, size_t task)
{
    const job *j = context;
    const float *x = j->call->inputs[KILN_LINEAR_X].data;
    size_t depth = j->shape.depth, first = task * j->rows_per_task;
    for (size_t row = first; depth && row < KILN_MIN(first + j->rows_per_task, j->shape.rows);
         row++)
        j->loops->quantise(x + row * depth, depth, j->gemm.spec, j->x + row * j->gemm.blocks);
}

static void multiply_group(void *context, size_t task)
{
    const job *j = context;
    size_t tasks_per_group = KILN_CEIL_DIV(j->panels, j->panels_per_task);
    size_t first_row = task / tasks_per_group * j->group_rows;
    size_t end_row = KILN_MIN(first_row + j->group_rows, j->shape.rows);
    size_t first = task % tasks_per_group * j->panels_per_task;
    for (size_t panel = first; panel < KILN_MIN(first + j->panels_per_task, j->panels); panel++)
        j->loops->multiply(&j->gemm, first_row, end_row, panel);
}

static void run_tasks(job *j)
{
    size_t rows = j->shape.rows, depth = KILN_MAX(j->shape.depth, 1);
    j->rows_per_task = KILN_CEIL_DIV(KILN_TASK_ELEMENTS, depth);
    j->call->parallel_for(j->call, quantise_rows, j, KILN_CEIL_DIV(rows, j->rows_per_task));

    size_t panel_columns = KILN_BLOCK_STRIPS * j->loops->lanes;
    size_t groups = 1 + rows * j->gemm.blocks * sizeof *j->x / ROW_GROUP_BYTES;
    j->group_rows = KILN_ROUND_UP(KILN_CEIL_DIV(rows, groups), j->loops->tile_rows);
    j->panels = KILN_CEIL_DIV(j->shape.columns, panel_columns);
    j->panels_per_task = KILN_CEIL_DIV(TASK_MULTIPLY_ADDS,
                                       (j->group_rows + MEMORY_BOUND_ROWS) * depth * panel_columns);
    j->call->parallel_for(j->call, multiply_group, j,
                          KILN_CEIL_DIV(rows, j->group_rows) *
                              KILN_CEIL_DIV(j->panels, j->panels_per_task));
}

static kiln_status run(const kiln_call *call, kiln_error *err)
{
    kiln_cpu_session *session = call->session;
    const kiln_linear_spec *spec = &call->spec->linear;
    const packed_weight *w = call->state;
    const kiln_tensor *inputs = call->inputs;
    kiln_linear_shape shape = kiln_linear_shape_of(call->spec, inputs);
    size_t apart_bytes = shape.broadcasts ? shape.columns * sizeof(float) : 0;
    void *scratch;
    KILN_TRY(kiln_scratch_take(
        session, shape.rows * (w->blocks * sizeof(kiln_x_block) + apart_bytes), &scratch, err));

    job j = {.call = call, .loops = session->isa->int8->blocks, .shape = shape, .x = scratch};
    j.gemm = (kiln_block_gemm){
        .spec = spec,
        .blocks = w->blocks,
        .columns = shape.columns,
        .panels = w->panels,
        .x = j.x,
        .column_scales =
            spec->weight_dtype == KILN_INT8 ? inputs[KILN_LINEAR_WEIGHT_SCALE].data : NULL,
        .bias = inputs[KILN_LINEAR_BIAS].data,
        .residual = shape.broadcasts ? NULL : inputs[KILN_LINEAR_RESIDUAL].data,
        .y = shape.broadcasts ? (float *)(j.x + shape.rows * w->blocks) : call->outputs[0].data,
    };
    run_tasks(&j);

    if (shape.broadcasts) {
        kiln_tensor apart = kiln_linear_gemm_shape(inputs);
        apart.data = j.gemm.y;
        kiln_cpu_broadcast_add(&apart, &inputs[KILN_LINEAR_RESIDUAL], &call->outputs[0]);
    }
    kiln_scratch_give_back(session, scratch);
    return KILN_OK;
}

const kiln_kernel kiln_cpu_block_linear = {
    .state_bytes = sizeof(packed_weight),
    .pack = pack,
    .run = run,
};
