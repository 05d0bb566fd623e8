/* QuantRecurrent. Some items of the batch, in one direction, are a lane that runs from its first
 * step to its last. It projects its inputs many steps at a time, and its state at every step. */
#include <string.h>

#include "kernels/cpu/kernels.h"
#include "kernels/reference/recurrent.h"

enum {
    LANE_ITEMS = 8,          /* Where lanes are the threads' tasks. */
    PROJECTED_ROWS = 64,     /* Of inputs at a time: enough to pay for reading their weight. */
    LARGE_BYTES = 768 << 10, /* A larger recurrence leaves L2, unless threads share it out. */
    TASK_BYTES = 96 << 10,   /* Of a weight that threads share out. */
};

/* A GRU that resets its state first needs a second product, for its last gate. */
enum { INPUT, STATE, RESET_STATE, PRODUCT_COUNT };

typedef struct {
    kiln_packed_weights weights[2][PRODUCT_COUNT]; /* By direction. */
} packed_cell;

typedef struct {
    const kiln_call *call;
    const kiln_recurrent_spec *spec;
    const kiln_cpu_isa *isa;
    kiln_recurrent_shape shape;
    size_t lane_items, chunk_steps, q_stride;
    bool is_large;
    bool shares_products; /* The lanes run one after another, and threads share each product. */
    uint8_t *scratch;
    size_t lane_bytes;
} job;

typedef struct {
    const job *job;
    size_t direction, first_item, item_count;
    uint8_t *q;
    kiln_row_scale *row_scales;
    float *from_x, *from_h, *h, *c;
} lane;

static bool resets_first(const kiln_recurrent_spec *spec)
{
    return spec->cell == KILN_CELL_GRU && !spec->linear_before_reset;
}

static bool pack_columns(kiln_cpu_session *cpu, const kiln_tensor *weight, size_t direction,
                         size_t first, size_t count, kiln_packed_weights *packed)
{
    size_t depth = (size_t)weight->dims[1], columns = (size_t)weight->dims[2];
    const int8_t *from = (const int8_t *)weight->data + direction * depth * columns + first;
    int8_t *part = malloc(depth * count);
    for (size_t i = 0; part && i < depth; i++)
        memcpy(part + i * count, from + i * columns, count);
    pthread_mutex_lock(&cpu->lock);
    bool is_packed = part && cpu->isa->int8->pack(part, depth, count, &cpu->slabs, packed);
    pthread_mutex_unlock(&cpu->lock);
    free(part);
    return is_packed;
}

static kiln_status pack(void *session, void *state, const kiln_op_spec *spec, size_t slot,
                        const kiln_tensor *weight, bool *taken, kiln_error *err)
{
    const kiln_recurrent_spec *s = &spec->recurrent;
    size_t units = (size_t)s->hidden_size, columns = kiln_cell_gates(s->cell) * units;
    /* A weight of another type or shape is left for `resolve` to refuse. */
    if (slot > KILN_RECURRENT_RECURRENCE || weight->dtype != KILN_INT8 || weight->rank != 3 ||
        weight->dims[0] > 2 || !weight->dims[1] || (size_t)weight->dims[2] != columns)
        return KILN_OK;
    size_t product = slot == KILN_RECURRENT_WEIGHT ? INPUT : STATE;
    size_t apart = product == STATE && resets_first(s) ? units : 0;
    for (size_t d = 0; d < (size_t)weight->dims[0]; d++) {
        kiln_packed_weights *packed = ((packed_cell *)state)->weights[d];
        if (!pack_columns(session, weight, d, 0, columns - apart, &packed[product]) ||
            (apart &&
             !pack_columns(session, weight, d, columns - apart, apart, &packed[RESET_STATE])))
            return kiln_fail(err, KILN_ERR_FULL, "no memory to pack a weight of shape %s",
                             kiln_dims_text(weight->dims, 3).text);
    }
    *taken = true;
    return KILN_OK;
}

static void release(void *session, void *state)
{
    (void)session;
    for (size_t d = 0; d < 2; d++)
        for (size_t product = 0; product < PRODUCT_COUNT; product++)
            kiln_packed_free(&((packed_cell *)state)->weights[d][product]);
}

static void quantise(const lane *l, size_t row, const float *v, size_t count)
{
    const job *j = l->job;
    uint8_t *q = l->q + row * j->q_stride;
    const kiln_linear_spec by_row = {.scaling = j->spec->scaling};
    l->row_scales[row] = j->isa->floats->quantise(&by_row, v, NULL, 0, count, q);
}

typedef struct {
    const kiln_int8_loops *loops;
    kiln_int8_gemm gemm;
    size_t rows, panels_per_task;
    bool runs_back;
} product_job;

static void multiply_panels(void *context, size_t task)
{
    const product_job *p = context;
    size_t first = task * p->panels_per_task;
    size_t end = KILN_MIN(first + p->panels_per_task, p->gemm.weights->panels);
    for (size_t panel = first; panel < end; panel++)
        p->loops->multiply(&p->gemm, 0, p->rows, p->runs_back ? first + end - 1 - panel : panel);
}

/* The lane's first `rows` quantised rows by one of its weights, with the bias. Steps take
 * the panels forth and back in turn, so that each starts with those that are still in the cache. */
static void multiply(const lane *l, size_t product, size_t step, size_t rows, float *sums)
{
    const job *j = l->job;
    const kiln_packed_weights *weights =
        &((const packed_cell *)j->call->state)->weights[l->direction][product];
    size_t first = (2 * l->direction + (product != INPUT)) * j->shape.columns +
                   (product == RESET_STATE ? 2 * j->shape.units : 0);
    const float *scales = j->call->inputs[KILN_RECURRENT_SCALES].data;
    const float *bias = j->call->inputs[KILN_RECURRENT_BIAS].data;
    product_job p = {.loops = j->isa->int8,
                     .gemm = {.weights = weights,
                              .q = l->q,
                              .q_stride = j->q_stride,
                              .zero = 128,
                              .row_scales = l->row_scales,
                              .has_middle = j->spec->scaling == KILN_SCALING_ROW_AFFINE,
                              .is_cached = product != INPUT && step && !j->is_large,
                              .weight_scales = scales + first,
                              .bias = bias + first,
                              .y = sums},
                     .rows = rows,
                     .runs_back = step % 2,
                     .panels_per_task = weights->panels};
    /* A few rows by a weight that is in L2 take less time than handing them out does. */
    size_t panel_bytes = 4 * weights->quads * weights->panel_columns;
    if (!j->shares_products ||
        weights->panels * panel_bytes * KILN_CEIL_DIV(rows, 2) <= LARGE_BYTES) {
        multiply_panels(&p, 0);
        return;
    }
    p.panels_per_task = KILN_CEIL_DIV(TASK_BYTES, panel_bytes);
    j->call->parallel_for(j->call, multiply_panels, &p,
                          KILN_CEIL_DIV(weights->panels, p.panels_per_task));
}

/* Where in x and y an item is at the lane's `step`; negative if it has ended. */
static int64_t time_of(const lane *l, size_t item, size_t step)
{
    int64_t left =
        kiln_recurrent_length(l->job->call->inputs, l->first_item + item) - (int64_t)step;
    return left > 0 && !kiln_recurrent_runs_backwards(l->job->spec, l->direction) ? (int64_t)step
                                                                                  : left - 1;
}

static void project_inputs(const lane *l, size_t first_step, size_t step_count)
{
    const kiln_recurrent_shape *shape = &l->job->shape;
    const float *x = l->job->call->inputs[KILN_RECURRENT_X].data;
    size_t row = 0;
    for (size_t step = first_step; step < first_step + step_count; step++) {
        for (size_t item = 0; item < l->item_count; item++) {
            size_t t = (size_t)KILN_MAX(time_of(l, item, step), 0);
            quantise(l, row++, x + (t * shape->batch + l->first_item + item) * shape->depth,
                     shape->depth);
        }
    }
    multiply(l, INPUT, 0, row, l->from_x);
}

static size_t state_offset(const lane *l, size_t item)
{
    return (l->direction * l->job->shape.batch + l->first_item + item) * l->job->shape.units;
}

static void advance(const lane *l, size_t step, const float *from_x)
{
    static const kiln_cell_stage stages[] = {KILN_STAGE_LSTM, KILN_STAGE_GRU_LINEAR,
                                             KILN_STAGE_RNN};
    const job *j = l->job;
    size_t units = j->shape.units, columns = j->shape.columns;
    size_t state_columns = resets_first(j->spec) ? columns - units : columns;
    kiln_cell_stage stage = resets_first(j->spec) ? KILN_STAGE_GRU : stages[j->spec->cell];
    for (size_t item = 0; item < l->item_count; item++)
        quantise(l, item, l->h + item * units, units);
    multiply(l, STATE, step, l->item_count, l->from_h);
    for (size_t item = 0; item < l->item_count && stage == KILN_STAGE_GRU; item++) {
        j->isa->floats->step_cell(KILN_STAGE_RESET, from_x + item * columns,
                                  l->from_h + item * state_columns, units, l->h + item * units,
                                  l->c + item * units);
        quantise(l, item, l->c + item * units, units);
    }
    if (stage == KILN_STAGE_GRU)
        multiply(l, RESET_STATE, step, l->item_count, l->c);

    float *y = j->call->outputs[KILN_RECURRENT_Y].data;
    for (size_t item = 0; item < l->item_count; item++) {
        int64_t t = time_of(l, item, step);
        if (t < 0)
            continue;
        j->isa->floats->step_cell(stage, from_x + item * columns, l->from_h + item * state_columns,
                                  units, l->h + item * units, l->c + item * units);
        memcpy(y + (size_t)t * j->shape.directions * j->shape.batch * units + state_offset(l, item),
               l->h + item * units, units * sizeof *y);
    }
}

/* An item without steps ends with zeros, whatever it was to start with. */
static void start_state(const lane *l, const float *initial, float *state)
{
    size_t units = l->job->shape.units;
    for (size_t item = 0; item < l->item_count; item++)
        if (initial && time_of(l, item, 0) >= 0)
            memcpy(state + item * units, initial + state_offset(l, item), units * sizeof *state);
        else
            memset(state + item * units, 0, units * sizeof *state);
}

/* Gives the lane its parts of `memory`, if there is any, and returns their size. */
static size_t lay_out(const job *j, uint8_t *memory, lane *l)
{
    size_t rows = j->chunk_steps * j->lane_items, row_bytes = j->shape.columns * sizeof(float);
    const size_t sizes[] = {rows * j->q_stride, rows * sizeof(kiln_row_scale), rows * row_bytes,
                            j->lane_items * row_bytes, j->lane_items * row_bytes};
    void *parts[KILN_COUNT(sizes)];
    size_t total = 0;
    for (size_t i = 0; i < KILN_COUNT(sizes); i++) {
        parts[i] = memory ? memory + total : NULL;
        total += KILN_ROUND_UP(sizes[i], KILN_CACHE_LINE_BYTES);
    }
    l->q = parts[0], l->row_scales = parts[1];
    l->from_x = parts[2], l->from_h = parts[3], l->c = parts[4];
    return total;
}

static void run_lane(void *context, size_t index)
{
    const job *j = context;
    const kiln_tensor *inputs = j->call->inputs, *outputs = j->call->outputs;
    lane l = {j, .direction = index % j->shape.directions,
              .first_item = index / j->shape.directions * j->lane_items};
    l.item_count = KILN_MIN(j->lane_items, j->shape.batch - l.first_item);
    lay_out(j, j->scratch + (j->shares_products ? 0 : index) * j->lane_bytes, &l);
    memset(l.q, 0, j->chunk_steps * j->lane_items * j->q_stride);
    l.h = (float *)outputs[KILN_RECURRENT_Y_H].data + state_offset(&l, 0);
    if (j->spec->cell == KILN_CELL_LSTM)
        l.c = (float *)outputs[KILN_RECURRENT_Y_C].data + state_offset(&l, 0);
    start_state(&l, inputs[KILN_RECURRENT_INITIAL_H].data, l.h);
    start_state(&l, inputs[KILN_RECURRENT_INITIAL_C].data, l.c);

    size_t steps = 0;
    for (size_t item = 0; item < l.item_count; item++)
        steps = KILN_MAX(steps, (size_t)kiln_recurrent_length(inputs, l.first_item + item));
    for (size_t step = 0; step < steps; step++) {
        size_t in_chunk = step % j->chunk_steps;
        if (!in_chunk)
            project_inputs(&l, step, KILN_MIN(j->chunk_steps, steps - step));
        advance(&l, step, l.from_x + in_chunk * l.item_count * j->shape.columns);
    }
}

static kiln_status check_lengths(const job *j, kiln_error *err)
{
    for (size_t item = 0; item < j->shape.batch; item++) {
        int64_t length = kiln_recurrent_length(j->call->inputs, item);
        if (length < 0 || (size_t)length > j->shape.steps)
            return kiln_fail(err, KILN_ERR_INPUT,
                             "a sequence's length is %lld, but x has %zu steps", (long long)length,
                             j->shape.steps);
    }
    return KILN_OK;
}

static kiln_status run(const kiln_call *call, kiln_error *err)
{
    kiln_cpu_session *session = call->session;
    kiln_recurrent_shape shape = kiln_recurrent_shape_of(call->spec, call->inputs);
    job j = {call, &call->spec->recurrent, session->isa, .shape = shape};
    KILN_TRY(check_lengths(&j, err));
    const kiln_tensor *y = &call->outputs[KILN_RECURRENT_Y];
    if (j.spec->has_lengths && shape.steps)
        memset(y->data, 0, kiln_tensor_size_bytes(y));

    j.is_large = shape.units * shape.columns > LARGE_BYTES;
    j.lane_items = KILN_MIN(shape.batch, j.is_large ? (size_t)PROJECTED_ROWS : (size_t)LANE_ITEMS);
    size_t lanes = shape.directions * KILN_CEIL_DIV(shape.batch, j.lane_items);
    j.shares_products = j.is_large || lanes == 1;
    j.chunk_steps = KILN_MAX(KILN_MIN(PROJECTED_ROWS / j.lane_items, shape.steps), 1);
    /* An odd number of cache lines keeps a tile's rows out of each other's cache sets. */
    j.q_stride = (KILN_CEIL_DIV(KILN_MAX(shape.depth, shape.units), KILN_CACHE_LINE_BYTES) | 1) *
                 KILN_CACHE_LINE_BYTES;
    j.lane_bytes = lay_out(&j, NULL, &(lane){0});
    void *scratch;
    KILN_TRY(
        kiln_scratch_take(session, (j.shares_products ? 1 : lanes) * j.lane_bytes, &scratch, err));
    j.scratch = scratch;
    (j.shares_products ? kiln_serial_for : call->parallel_for)(call, run_lane, &j, lanes);
    kiln_scratch_give_back(session, scratch);
    return KILN_OK;
}

const kiln_kernel kiln_cpu_quant_recurrent = {
    .state_bytes = sizeof(packed_cell),
    .pack = pack,
    .run = run,
    .release = release,
};
