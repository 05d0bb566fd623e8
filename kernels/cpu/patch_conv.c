/* PatchConv: a GEMM whose rows are the windows of y's pixels, made in blocks that stay in the
 * cache until their epilogue is done. fp32 reads the windows in place, and int8 gathers them. */
#include <stdatomic.h>
#include <string.h>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/patch_source.h"

enum {
    ROW_STEP = 24,
    COLUMN_STEP = 128, /* Of blocks, once rounded up to whole tiles and panels. */
    MAX_BLOCK_ROWS = 10 * ROW_STEP,
    BLOCK_BYTES = 128 << 10, /* Of a block's windows, and of its part of y. */
    ENOUGH_TASKS = 8,
};

typedef struct {
    kiln_packed_weights quants;
    float *panels; /* For fp32. Owned by the slabs. */
} node_state;

typedef struct {
    const kiln_call *call;
    kiln_patch_shape shape;
    kiln_patch_source source;
    float *y;
    const float *residual;
    bool finishes; /* Not while the residual has yet to stretch the sums. */
    size_t rows, columns, row_bytes;
    size_t block_rows, block_columns;
    atomic_bool lacks_memory;
} job;

static bool pack_int8(kiln_cpu_session *cpu, const kiln_tensor *weight, kiln_packed_weights *quants)
{
    size_t count = kiln_tensor_count(weight), columns = (size_t)weight->dims[0];
    size_t channels = (size_t)weight->dims[1], taps = count / columns / channels;
    const int8_t *from = weight->data;
    int8_t *matrix = malloc(count);
    for (size_t m = 0; matrix && m < columns; m++)
        for (size_t c = 0; c < channels; c++)
            for (size_t tap = 0; tap < taps; tap++)
                matrix[(tap * channels + c) * columns + m] = *from++;
    bool is_packed =
        matrix && cpu->isa->int8->pack(matrix, taps * channels, columns, &cpu->slabs, quants);
    free(matrix);
    return is_packed;
}

static float *pack_panels(kiln_cpu_session *cpu, const kiln_tensor *weight)
{
    size_t columns = (size_t)weight->dims[0], depth = kiln_tensor_count(weight) / columns;
    size_t channels = (size_t)weight->dims[1], taps = depth / channels;
    size_t width = cpu->isa->floats->patches->panel_columns;
    size_t size_bytes = KILN_ROUND_UP(columns, width) * depth * sizeof(float);
    float *panels = kiln_slabs_take(&cpu->slabs, size_bytes);
    if (!panels)
        return NULL;
    memset(panels, 0, size_bytes);
    const float *from = weight->data;
    for (size_t m = 0; m < columns; m++) {
        float *column = panels + (m - m % width) * depth + m % width;
        for (size_t c = 0; c < channels; c++)
            for (size_t tap = 0; tap < taps; tap++)
                column[(tap * channels + c) * width] = *from++;
    }
    return panels;
}

static kiln_status pack(void *session, void *state, const kiln_op_spec *spec, size_t slot,
                        const kiln_tensor *weight, bool *taken, kiln_error *err)
{
    /* A weight that does not fit is left for `resolve` to refuse. */
    bool is_int8 = kiln_patch_is_int8(&spec->patch);
    if (slot != KILN_PATCH_WEIGHT || weight->dtype != (is_int8 ? KILN_INT8 : KILN_FLOAT32) ||
        weight->rank != spec->patch.rank + 2 || !kiln_tensor_count(weight))
        return KILN_OK;
    kiln_cpu_session *cpu = session;
    node_state *node = state;
    pthread_mutex_lock(&cpu->lock);
    *taken = is_int8 ? pack_int8(cpu, weight, &node->quants)
                     : (node->panels = pack_panels(cpu, weight)) != NULL;
    pthread_mutex_unlock(&cpu->lock);
    if (*taken)
        return KILN_OK;
    kiln_packed_free(&node->quants);
    return kiln_fail(err, KILN_ERR_FULL, "no memory to pack a weight of shape %s",
                     kiln_dims_text(weight->dims, weight->rank).text);
}

static void release(void *session, void *state)
{
    (void)session;
    kiln_packed_free(&((node_state *)state)->quants);
}

static void gather(const job *j, size_t first_row, size_t rows, uint8_t *q, kiln_row_scale *scales)
{
    const kiln_patch_windows *w = &j->source.windows;
    size_t starts[MAX_BLOCK_ROWS], image_rows = (size_t)kiln_conv_volume(j->shape.g.out);
    kiln_patch_find_starts(&j->shape, first_row, rows, starts);
    for (size_t row = 0; row < rows; row++) {
        const uint8_t *window = (const uint8_t *)j->source.data + starts[row];
        for (size_t i = 0; i < w->run_count; i++)
            memcpy(q + row * j->row_bytes + i * w->run_length, window + w->runs[i], w->run_length);
        scales[row] = j->source.scales[(first_row + row) / image_rows];
    }
}

/* The bytes between a row's depth and the packed depth are anything: they meet weights of zero. */
static bool multiply_quants(const job *j, size_t first_row, const kiln_patch_block *block,
                            const float *residual)
{
    kiln_cpu_session *session = j->call->session;
    kiln_row_scale scales[MAX_BLOCK_ROWS];
    void *gathered = NULL;
    kiln_int8_gemm gemm = {
        .weights = &((const node_state *)j->call->state)->quants,
        .q_stride = j->row_bytes,
        .zero = 128,
        .has_middle = true,
        .weight_scales = j->call->inputs[KILN_PATCH_WEIGHT_SCALE].data,
        .bias = j->call->inputs[KILN_PATCH_BIAS].data,
        .residual = residual,
        .y = block->y,
    };
    if (j->call->spec->patch.form == KILN_PATCH_INT8_BY_PIXEL) {
        gemm.q = (const uint8_t *)j->source.data + first_row * j->row_bytes;
        gemm.row_scales = j->source.scales + first_row;
    } else {
        kiln_error unused;
        if (kiln_scratch_take(session, block->rows * j->row_bytes, &gathered, &unused) != KILN_OK)
            return false;
        gather(j, first_row, block->rows, gathered, scales);
        gemm.q = gathered;
        gemm.row_scales = scales;
    }
    size_t width = gemm.weights->panel_columns;
    for (size_t column = block->first_column; column < block->end_column; column += width)
        session->isa->int8->multiply(&gemm, 0, block->rows, column / width);
    if (gathered)
        kiln_scratch_give_back(session, gathered);
    return true;
}

static const kiln_patch_loops *loops_of(const job *j)
{
    return ((const kiln_cpu_session *)j->call->session)->isa->floats->patches;
}

static void multiply_floats(const job *j, size_t first_row, const kiln_patch_block *block)
{
    size_t starts[MAX_BLOCK_ROWS];
    kiln_patch_find_starts(&j->shape, first_row, block->rows, starts);
    for (size_t row = block->rows; row % loops_of(j)->tile_rows; row++)
        starts[row] = starts[0];
    kiln_patch_windows windows = j->source.windows;
    windows.starts = starts;
    bool is_dense = j->call->spec->patch.form == KILN_PATCH_DENSE;
    (is_dense ? loops_of(j)->dense : loops_of(j)->depthwise)(
        block, &windows, j->source.data, ((const node_state *)j->call->state)->panels,
        j->call->inputs[KILN_PATCH_BIAS].data);
}

static void finish(const job *j, const kiln_patch_block *block, const float *residual)
{
    loops_of(j)->finish(block, residual, j->call->spec->patch.activation,
                        j->call->inputs[KILN_PATCH_GAIN].data,
                        j->call->inputs[KILN_PATCH_SHIFT].data);
}

static void make_block(void *context, size_t task)
{
    job *j = context;
    size_t across = KILN_CEIL_DIV(j->columns, j->block_columns);
    size_t first_row = task / across * j->block_rows, column = task % across * j->block_columns;
    kiln_patch_block block = {j->y + first_row * j->columns,
                              KILN_MIN(j->block_rows, j->rows - first_row), j->columns, column,
                              KILN_MIN(column + j->block_columns, j->columns)};
    const float *residual = j->residual ? j->residual + first_row * j->columns : NULL;
    bool is_int8 = kiln_patch_is_int8(&j->call->spec->patch);
    if (!is_int8)
        multiply_floats(j, first_row, &block);
    else if (!multiply_quants(j, first_row, &block, residual))
        j->lacks_memory = true;
    if (j->finishes)
        finish(j, &block, is_int8 ? NULL : residual);
}

/* Each block of rows reads the whole weight again, and each block of columns its rows' windows. */
static size_t plan_blocks(job *j)
{
    const kiln_patch_windows *w = &j->source.windows;
    size_t window_bytes = j->row_bytes ? j->row_bytes : w->run_length * sizeof(float);
    const kiln_int8_loops *int8 = ((const kiln_cpu_session *)j->call->session)->isa->int8;
    size_t tile_rows = j->row_bytes ? int8->tile_rows : loops_of(j)->tile_rows;
    size_t panel_columns = j->row_bytes ? int8->panel_columns : loops_of(j)->panel_columns;
    size_t row_step = KILN_ROUND_UP(ROW_STEP, tile_rows);
    size_t most_rows = KILN_MIN(KILN_MAX(BLOCK_BYTES / window_bytes, 3 * row_step),
                                MAX_BLOCK_ROWS / row_step * row_step);
    size_t down = KILN_CEIL_DIV(j->rows, most_rows);
    j->block_rows = KILN_ROUND_UP(KILN_CEIL_DIV(j->rows, down), row_step);
    down = KILN_CEIL_DIV(j->rows, j->block_rows);

    size_t across = KILN_MAX(KILN_CEIL_DIV(ENOUGH_TASKS, down),
                             j->block_rows * j->columns * sizeof(float) / BLOCK_BYTES);
    j->block_columns =
        KILN_ROUND_UP(KILN_CEIL_DIV(j->columns, across), KILN_ROUND_UP(COLUMN_STEP, panel_columns));
    return down * KILN_CEIL_DIV(j->columns, j->block_columns);
}

static kiln_status convolve(job *j, kiln_error *err)
{
    const kiln_packed_weights *quants = &((const node_state *)j->call->state)->quants;
    j->rows = kiln_tensor_rows(&j->shape.sums);
    j->columns = (size_t)j->shape.g.out_channels;
    /* An odd number of cache lines keeps a tile's rows out of each other's cache sets. */
    if (kiln_patch_is_int8(&j->call->spec->patch))
        j->row_bytes =
            (KILN_CEIL_DIV(4 * quants->quads, KILN_CACHE_LINE_BYTES) | 1) * KILN_CACHE_LINE_BYTES;
    KILN_TRY(kiln_patch_source_make(j->call, &j->shape, j->row_bytes, &j->source, err));
    size_t tasks = plan_blocks(j);
    j->call->parallel_for(j->call, make_block, j, tasks);
    kiln_scratch_give_back(j->call->session, j->source.scratch);
    return j->lacks_memory ? kiln_fail(err, KILN_ERR_FULL, "no memory for a convolution's windows")
                           : KILN_OK;
}

static kiln_status run(const kiln_call *call, kiln_error *err)
{
    const kiln_tensor *residual = &call->inputs[KILN_PATCH_RESIDUAL], *y = &call->outputs[0];
    job j = {.call = call};
    KILN_TRY(kiln_patch_shape_find(call->spec, call->inputs, &j.shape, err));
    size_t count = kiln_tensor_count(y);
    if (!call->spec->patch.has_residual ||
        (kiln_tensor_count(residual) == count && kiln_tensor_count(&j.shape.sums) == count)) {
        j.y = y->data, j.residual = residual->data, j.finishes = true;
        return convolve(&j, err);
    }

    kiln_tensor apart = j.shape.sums;
    KILN_TRY(kiln_scratch_take(call->session, kiln_tensor_size_bytes(&apart), &apart.data, err));
    j.y = apart.data;
    kiln_status status = convolve(&j, err);
    if (status == KILN_OK) {
        kiln_cpu_broadcast_add(&apart, residual, y);
        finish(&j, &(kiln_patch_block){y->data, count / j.columns, j.columns, 0, j.columns}, NULL);
    }
    kiln_scratch_give_back(call->session, apart.data);
    return status;
}

const kiln_kernel kiln_cpu_patch_conv = {
    .state_bytes = sizeof(node_state),
    .pack = pack,
    .run = run,
    .release = release,
};
