#include "kernels/reference/recurrent.h"

#include <math.h>
#include <string.h>

kiln_recurrent_shape kiln_recurrent_shape_of(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    const kiln_recurrent_spec *s = &spec->recurrent;
    const int64_t *x = inputs[KILN_RECURRENT_X].dims;
    return (kiln_recurrent_shape){.steps = (size_t)x[0],
                                  .batch = (size_t)x[1],
                                  .depth = (size_t)x[2],
                                  .directions = s->direction == KILN_BIDIRECTIONAL ? 2 : 1,
                                  .units = (size_t)s->hidden_size,
                                  .columns = kiln_cell_gates(s->cell) * (size_t)s->hidden_size};
}

kiln_status kiln_recurrent_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                   kiln_tensor *outputs, kiln_error *err)
{
    const kiln_tensor *x = &inputs[KILN_RECURRENT_X];
    if (x->rank != 3 || x->dims[2] < 1)
        return kiln_fail_shape(spec, inputs, KILN_RECURRENT_X, "[steps, batch, features]", err);
    kiln_recurrent_shape shape = kiln_recurrent_shape_of(spec, inputs);
    int64_t directions = (int64_t)shape.directions, units = (int64_t)shape.units;
    int64_t columns = (int64_t)shape.columns;
    const kiln_tensor state = {KILN_FLOAT32, 3, {directions, x->dims[1], units}, NULL};
    const kiln_tensor wanted[KILN_RECURRENT_INPUT_COUNT] = {
        {KILN_FLOAT32, 3, {x->dims[0], x->dims[1], x->dims[2]}, NULL},
        {KILN_INT8, 3, {directions, x->dims[2], columns}, NULL},
        {KILN_INT8, 3, {directions, units, columns}, NULL},
        {KILN_FLOAT32, 2, {directions, 2 * columns}, NULL},
        {KILN_FLOAT32, 2, {directions, 2 * columns}, NULL},
        {KILN_INT32, 1, {x->dims[1]}, NULL},
        state,
        state,
    };
    for (size_t slot = 0; slot < KILN_RECURRENT_INPUT_COUNT; slot++) {
        KILN_TRY(kiln_expect_dtype(spec, inputs, slot, wanted[slot].dtype, err));
        if (kiln_op_family_of(spec->family)->has_input(spec, slot) &&
            !kiln_tensor_same_shape(&inputs[slot], &wanted[slot]))
            return kiln_fail_shape(spec, inputs, slot,
                                   kiln_dims_text(wanted[slot].dims, wanted[slot].rank).text, err);
    }
    outputs[KILN_RECURRENT_Y_H] = outputs[KILN_RECURRENT_Y_C] = state;
    outputs[KILN_RECURRENT_Y] =
        (kiln_tensor){KILN_FLOAT32, 4, {x->dims[0], directions, x->dims[1], units}, NULL};
    return KILN_OK;
}

/* One item of the batch, in one direction. */
typedef struct {
    const kiln_recurrent_spec *spec;
    const kiln_tensor *inputs;
    kiln_recurrent_shape shape;
    size_t direction;
    float *h, *c;
    double *from_x, *from_h;
} sequence;

/* sums = round(v) · the weight in `slot` + its bias. */
static void project(const sequence *s, size_t slot, const float *v, double *sums)
{
    size_t depth = (size_t)s->inputs[slot].dims[1], columns = s->shape.columns;
    size_t first = (2 * s->direction + (slot == KILN_RECURRENT_RECURRENCE)) * columns;
    const int8_t *weight = (const int8_t *)s->inputs[slot].data + s->direction * depth * columns;
    const float *scales = s->inputs[KILN_RECURRENT_SCALES].data;
    const float *bias = s->inputs[KILN_RECURRENT_BIAS].data;
    float low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < depth; i++)
        low = fminf(low, v[i]), high = fmaxf(high, v[i]);
    bool is_affine = s->spec->scaling == KILN_SCALING_ROW_AFFINE;
    float range = fmaxf(is_affine ? high - low : fmaxf(high, -low), KILN_LEAST_RANGE);
    float origin = is_affine ? low : 0, steps = is_affine ? 255 : 127;
    for (size_t j = 0; j < columns; j++) {
        double sum = 0;
        for (size_t i = 0; i < depth; i++)
            sum += (rintf((v[i] - origin) * (steps / range)) * (double)(range / steps) + origin) *
                   weight[i * columns + j];
        sums[j] = sum * scales[first + j] + bias[first + j];
    }
}

static double gate(const sequence *s, size_t index, size_t unit)
{
    size_t at = index * s->shape.units + unit;
    return s->from_x[at] + s->from_h[at];
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static void step_gru(const sequence *s)
{
    size_t units = s->shape.units;
    double *again = kiln_alloc(s->shape.columns, sizeof *again);
    for (size_t u = 0; u < units; u++)
        s->c[u] = (float)(sigmoid(gate(s, 1, u)) * s->h[u]);
    project(s, KILN_RECURRENT_RECURRENCE, s->c, again);
    for (size_t u = 0, at = 2 * units; u < units; u++, at++) {
        double past =
            s->spec->linear_before_reset ? sigmoid(gate(s, 1, u)) * s->from_h[at] : again[at];
        double update = sigmoid(gate(s, 0, u));
        s->h[u] = (float)((1 - update) * tanh(s->from_x[at] + past) + update * s->h[u]);
    }
    free(again);
}

static void step(const sequence *s, const float *x)
{
    project(s, KILN_RECURRENT_WEIGHT, x, s->from_x);
    project(s, KILN_RECURRENT_RECURRENCE, s->h, s->from_h);
    if (s->spec->cell == KILN_CELL_GRU)
        step_gru(s);
    for (size_t u = 0; u < s->shape.units && s->spec->cell == KILN_CELL_RNN; u++)
        s->h[u] = (float)tanh(gate(s, 0, u));
    for (size_t u = 0; u < s->shape.units && s->spec->cell == KILN_CELL_LSTM; u++) {
        s->c[u] = (float)(sigmoid(gate(s, 2, u)) * s->c[u] +
                          sigmoid(gate(s, 0, u)) * tanh(gate(s, 3, u)));
        s->h[u] = (float)(sigmoid(gate(s, 1, u)) * tanh((double)s->c[u]));
    }
}

static void run_sequence(const sequence *s, size_t item, kiln_tensor *outputs)
{
    const kiln_recurrent_shape *shape = &s->shape;
    size_t length = (size_t)kiln_recurrent_length(s->inputs, item), units = shape->units;
    size_t at = (s->direction * shape->batch + item) * units, row_bytes = units * sizeof(float);
    const float *x = s->inputs[KILN_RECURRENT_X].data;
    const float *h = s->inputs[KILN_RECURRENT_INITIAL_H].data;
    const float *c = s->inputs[KILN_RECURRENT_INITIAL_C].data;
    for (size_t u = 0; u < units; u++)
        s->h[u] = h && length ? h[at + u] : 0, s->c[u] = c && length ? c[at + u] : 0;
    for (size_t i = 0; i < length; i++) {
        size_t t = kiln_recurrent_runs_backwards(s->spec, s->direction) ? length - 1 - i : i;
        step(s, x + (t * shape->batch + item) * shape->depth);
        float *y = outputs[KILN_RECURRENT_Y].data;
        memcpy(y + t * shape->directions * shape->batch * units + at, s->h, row_bytes);
    }
    memcpy((float *)outputs[KILN_RECURRENT_Y_H].data + at, s->h, row_bytes);
    if (s->spec->cell == KILN_CELL_LSTM)
        memcpy((float *)outputs[KILN_RECURRENT_Y_C].data + at, s->c, row_bytes);
}

void kiln_recurrent_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                              kiln_tensor *outputs)
{
    sequence s = {&spec->recurrent, inputs, .shape = kiln_recurrent_shape_of(spec, inputs)};
    s.h = kiln_alloc(2 * s.shape.units, sizeof *s.h), s.c = s.h + s.shape.units;
    s.from_x = kiln_alloc(2 * s.shape.columns, sizeof *s.from_x);
    s.from_h = s.from_x + s.shape.columns;
    memset(outputs[KILN_RECURRENT_Y].data, 0, kiln_tensor_size_bytes(&outputs[KILN_RECURRENT_Y]));
    for (; s.direction < s.shape.directions; s.direction++)
        for (size_t item = 0; item < s.shape.batch; item++)
            run_sequence(&s, item, outputs);
    free(s.h);
    free(s.from_x);
}
