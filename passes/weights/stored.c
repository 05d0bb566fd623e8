#include "passes/weights/stored.h"

#include <math.h>

#include "kernels/quantise/qparams.h"
#include "passes/emit.h"

/* Tied weights are recognised by their values, since fusion has by now given each layer a copy in
 * its own layout. Stored values serve if they are about as close as new ones would be. int8's
 * allowance is for those of QuantLinear, which may use only seven bits. */
#define SHARING_ALLOWANCE 1.25
#define INT8_SHARING_ALLOWANCE 2.5

void kiln_stored_find(const kiln_model *model, kiln_stored_list *known)
{
    KILN_EACH_NODE (node, model) {
        if (!kiln_node_is_fused(node, KILN_FAMILY_LINEAR) &&
            !kiln_node_is_fused(node, KILN_FAMILY_QUANT_LINEAR) &&
            !kiln_node_is_fused(node, KILN_FAMILY_BLOCK_LINEAR))
            continue;
        kiln_stored stored = {kiln_node_input(node, KILN_LINEAR_WEIGHT),
                              kiln_node_input(node, KILN_LINEAR_WEIGHT_SCALE), 1};
        if (stored.values->constant && stored.values->graph == model->graph &&
            node->fused->linear.weight_granularity == KILN_GRANULARITY_CHANNEL &&
            (!stored.scales || (stored.scales->constant && stored.scales->graph == model->graph)))
            KILN_PUSH(*known, stored);
    }
}

static double sum_of_squares(const kiln_tensor *weight)
{
    const float *w = weight->data;
    double sum = 0;
    for (size_t i = 0, count = kiln_tensor_count(weight); i < count; i++)
        sum += (double)w[i] * w[i];
    return sum;
}

static bool has_shape_of(const kiln_stored *stored, const kiln_tensor *weight, bool transposed)
{
    const kiln_tensor *values = stored->values->constant;
    return values->rank == 2 && weight->rank == 2 && values->dims[transposed] == weight->dims[0] &&
           values->dims[!transposed] == weight->dims[1];
}

/* Is the squared distance between the two matrices at most `limit`? Strangers are told early. */
static bool is_within(const kiln_stored *stored, const kiln_tensor *weight, bool transposed,
                      double limit)
{
    const kiln_tensor *values = stored->values->constant;
    const float *w = weight->data, *scales = stored->scales ? stored->scales->constant->data : NULL;
    size_t rows = (size_t)values->dims[0], columns = (size_t)values->dims[1];
    double distance = 0;
    for (size_t i = 0; i < rows && distance <= limit; i++)
        for (size_t j = 0; j < columns; j++) {
            size_t channel = stored->axis == 0 ? i : stored->axis == 1 ? j : 0;
            double miss =
                kiln_tensor_get(values, i * columns + j) * (scales ? scales[channel] : 1) -
                w[transposed ? j * rows + i : i * columns + j];
            distance += miss * miss;
        }
    return distance <= limit;
}

/* Rows or channels that are tiny beside the rest weigh nothing in a distance, so quantised values
 * without scales cannot stand in for ones that need them. */
static const kiln_stored *find_twin(kiln_stored_list *known, const kiln_tensor *weight,
                                    const kiln_qparams *qparams, bool *transposed)
{
    double allowance = qparams->dtype == KILN_INT8 ? INT8_SHARING_ALLOWANCE : SHARING_ALLOWANCE;
    double limit = -1;
    KILN_EACH (stored, *known) {
        if (stored->values->constant->dtype != qparams->dtype ||
            (qparams->is_scaled && !stored->scales))
            continue;
        for (int flip = 0; flip < 2; flip++) {
            if (!has_shape_of(stored, weight, flip))
                continue;
            if (limit < 0)
                limit = pow(allowance * kiln_qparams_error(qparams, weight), 2) *
                        sum_of_squares(weight);
            *transposed = flip;
            if (is_within(stored, weight, flip, limit))
                return stored;
        }
    }
    return NULL;
}

static kiln_value *create_constant(const kiln_value *weight, const char *suffix, kiln_dtype dtype,
                                   int rank, const int64_t *dims, const void *data)
{
    kiln_model *model = weight->graph->model;
    const char *name = kiln_arena_format(model->arena, "%s_%s", weight->name, suffix);
    return kiln_constant_create(model->graph, name, dtype, rank, dims, data);
}

static kiln_value *create_scales(const kiln_value *weight, int axis, const float *scales)
{
    const kiln_tensor *w = weight->constant;
    int64_t dims[KILN_MAX_RANK] = {0};
    int rank = axis == KILN_WHOLE_TENSOR ? 0 : w->rank - axis;
    for (int i = 0; i < rank; i++)
        dims[i] = i ? 1 : w->dims[axis];
    return create_constant(weight, "scale", KILN_FLOAT32, rank, dims, scales);
}

static void note_flushed(const kiln_value *weight, const kiln_tensor *values)
{
    const float *w = weight->constant->data;
    const uint16_t *bits = values->data;
    size_t flushed = 0;
    for (size_t i = 0, count = kiln_tensor_count(values); i < count; i++)
        flushed += !(bits[i] & 0x7FFF) && w[i] != 0;
    if (flushed)
        kiln_model_note(
            weight->graph->model, KILN_WEIGHTS_PASS, weight->uses.items[0].node,
            "'%s' loses %zu of its values, far smaller than their neighbours, to zero in %s",
            weight->name, flushed, kiln_dtype_name(values->dtype));
}

static kiln_stored create_stored(const kiln_value *weight, const kiln_qparams *qparams)
{
    const kiln_tensor *w = weight->constant;
    kiln_stored stored = {.axis = qparams->axis};
    stored.values = create_constant(weight, kiln_dtype_name(qparams->dtype), qparams->dtype,
                                    w->rank, w->dims, NULL);
    kiln_qparams_apply(qparams, w, stored.values->constant->data);
    if (qparams->dtype == KILN_FLOAT16 || qparams->dtype == KILN_BFLOAT16)
        note_flushed(weight, stored.values->constant);
    if (qparams->is_scaled)
        stored.scales = create_scales(weight, qparams->axis, qparams->scales);
    return stored;
}

static kiln_stored emit_transposed(kiln_stored stored, const kiln_value *weight, kiln_node *front)
{
    stored.values = KILN_EMIT(front, "Transpose", stored.values->type.dtype, stored.values);
    kiln_node_set_ints(stored.values->producer, "perm", 2, (int64_t[]){1, 0});
    if (stored.scales && stored.axis != KILN_WHOLE_TENSOR) {
        stored.axis = !stored.axis;
        stored.scales = create_scales(weight, stored.axis, stored.scales->constant->data);
    }
    return stored;
}

static kiln_value *emit_widened(kiln_node *before, kiln_value *values, kiln_value *scales)
{
    kiln_value *real = kiln_emit_cast(before, values, KILN_FLOAT32);
    return scales ? KILN_EMIT(before, "Mul", KILN_FLOAT32, real, scales) : real;
}

static bool is_row_lookup(const kiln_use *use, int rank)
{
    int64_t axis = kiln_node_int(use->node, "axis", 0);
    return kiln_node_is(use->node, "Gather") && use->slot == 0 && (axis == 0 || axis == -rank);
}

/* Widens only the rows that are looked up, so that the table stays narrow in memory too. */
static void widen_after_lookup(kiln_node *gather, const kiln_stored *stored)
{
    kiln_value *result = kiln_node_output(gather, 0), *scales = stored->scales;
    const char *name = kiln_arena_format(gather->graph->model->arena, "%s_codes", result->name);
    kiln_value *rows = kiln_node_renew_output(gather, name, stored->values->type.dtype);
    kiln_node_set_input(gather, 0, stored->values);

    if (scales && stored->axis == 0)
        scales = KILN_EMIT(gather, "Gather", KILN_FLOAT32, scales, kiln_node_input(gather, 1));
    kiln_node *last = emit_widened(gather, rows, scales)->producer;
    kiln_node_set_output(last, 0, result);
    kiln_node_move(gather, scales ? last->previous : last);
}

static void redirect_readers(kiln_value *weight, kiln_stored stored, bool transposed,
                             kiln_node *front)
{
    /* Gather does not take fp8, and fp16 holds every fp8 number. */
    kiln_value *values = stored.values;
    if (values->type.dtype == KILN_FLOAT8_E4M3)
        stored.values = kiln_emit_cast(front, values, KILN_FLOAT16);
    if (transposed) {
        stored = emit_transposed(stored, weight, front);
        values = stored.values;
    }
    kiln_value *whole = emit_widened(front, values, stored.scales);
    kiln_value_set_type(whole, KILN_FLOAT32, weight->type.rank, weight->type.dims);
    while (weight->uses.count) {
        kiln_use use = weight->uses.items[0];
        if (is_row_lookup(&use, weight->constant->rank))
            widen_after_lookup(use.node, &stored);
        else
            kiln_node_set_input(use.node, use.slot, whole);
    }
}

bool kiln_stored_replace(kiln_value *weight, kiln_dtype dtype, int axis, kiln_node *front,
                         kiln_stored_list *known)
{
    kiln_qparams qparams;
    if (!kiln_qparams_choose(weight->constant, dtype, axis, &qparams))
        return false;
    bool transposed = false;
    const kiln_stored *twin = find_twin(known, weight->constant, &qparams, &transposed);
    if (!twin)
        KILN_PUSH(*known, create_stored(weight, &qparams));
    redirect_readers(weight, twin ? *twin : known->items[known->count - 1], twin && transposed,
                     front);
    free(qparams.scales);
    return true;
}

bool kiln_stored_dequantise(kiln_value *weight, kiln_dtype dtype, int axis, kiln_node *front)
{
    kiln_qparams qparams;
    const kiln_tensor *w = weight->constant;
    if (!kiln_qparams_choose(w, dtype, axis, &qparams))
        return false;
    kiln_value *values =
        create_constant(weight, kiln_dtype_name(dtype), dtype, w->rank, w->dims, NULL);
    kiln_qparams_apply(&qparams, w, values->constant->data);
    kiln_value *scales =
        create_constant(weight, "scale", KILN_FLOAT32, axis != KILN_WHOLE_TENSOR,
                        &(int64_t){(int64_t)qparams.channel_count}, qparams.scales);
    free(qparams.scales);
    kiln_value *whole = KILN_EMIT(front, "DequantizeLinear", KILN_FLOAT32, values, scales);
    if (axis != KILN_WHOLE_TENSOR)
        kiln_node_set_int(whole->producer, "axis", axis);
    kiln_value_set_type(whole, KILN_FLOAT32, weight->type.rank, weight->type.dims);
    kiln_value_replace_uses(weight, whole);
    return true;
}
