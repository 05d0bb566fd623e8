/* Flat Q/DQ in e4m3: one static scale for the input, and one for each output channel.
 *
 * ONNX Runtime takes a pair with a zero point, and a MatMul between two, for int8, and then breaks
 * the model. So the type is stated by `output_dtype`, and a linear layer is a Gemm with a bias. */
#include "common/numbers.h"
#include "kernels/quantise/qparams.h"
#include "passes/conv/conv.h"
#include "passes/qdq/flat.h"
#include "passes/schemes/scheme.h"

/* What three bits of mantissa cost two smoothly distributed operands, in relative L2. */
static const double rounding_error = 0.0375;

/* Its sizes must suit the tensor cores, or TensorRT has no fp8 kernel for it. */
enum { CHANNEL_MULTIPLE = 16 };

static bool has_kernel(const kiln_node *node, const kiln_matrix *w)
{
    return !w->spatial_rank ||
           (kiln_node_is(node, "Conv") && w->groups == 1 && w->inputs % CHANNEL_MULTIPLE == 0 &&
            w->outputs % CHANNEL_MULTIPLE == 0);
}

static const kiln_tensor_stats *input_of(const kiln_node *node, const kiln_stats *stats)
{
    const kiln_tensor_stats *seen = kiln_stats_find(stats, kiln_node_input(node, 0)->name);
    return seen && !seen->has_non_finite ? seen : NULL;
}

static bool can_lower(const kiln_node *node, const kiln_stats *stats, kiln_matrix *w)
{
    return kiln_layer_matrix(node, w) && has_kernel(node, w) && input_of(node, stats) &&
           kiln_matrix_is_finite(w);
}

static kiln_value *emit_pair(kiln_node *before, kiln_value *x, float step)
{
    kiln_value *scale = kiln_constant_float(before->graph, "scale", step);
    kiln_value *quantised = KILN_EMIT(before, "QuantizeLinear", KILN_FLOAT8_E4M3, x, scale);
    kiln_node_set_int(quantised->producer, "output_dtype", KILN_FLOAT8_E4M3);
    return KILN_EMIT(before, "DequantizeLinear", KILN_FLOAT32, quantised, scale);
}

static kiln_value *emit_weight(kiln_node *node, const kiln_qparams *qparams, kiln_map *constants)
{
    const kiln_value *weight = kiln_node_input(node, 1);
    void *bytes = kiln_alloc(kiln_tensor_count(weight->constant), 1);
    kiln_qparams_apply(qparams, weight->constant, bytes);
    kiln_value *values = kiln_constant_share(
        constants, weight, "e4m3", kiln_tensor_like(weight->constant, KILN_FLOAT8_E4M3, bytes));
    free(bytes);
    kiln_value *scales =
        kiln_floats_share(constants, weight, "scale", qparams->channel_count, qparams->scales);
    kiln_value *real = KILN_EMIT(node, "DequantizeLinear", KILN_FLOAT32, values, scales);
    kiln_node_set_int(real->producer, "axis", qparams->axis);
    return real;
}

/* `product` has one row for each of x's. */
static kiln_value *emit_unflattened(kiln_node *before, kiln_value *product, kiln_value *x,
                                    int64_t width)
{
    kiln_value *rows = KILN_EMIT(before, "Shape", KILN_INT64, x);
    kiln_node_set_int(rows->producer, "end", -1);
    kiln_value *shape = KILN_EMIT(before, "Concat", KILN_INT64, rows,
                                  kiln_constant_ints(before->graph, "width", 1, &width));
    kiln_node_set_int(shape->producer, "axis", 0);
    kiln_value *y = KILN_EMIT(before, "Reshape", KILN_FLOAT32, product, shape);
    kiln_node_set_int(y->producer, "allowzero", 1);
    return y;
}

static void become_gemm(kiln_node *node, const kiln_matrix *w, kiln_value *weight, float step)
{
    kiln_activation activation = node->fused->linear.activation;
    kiln_value *x = kiln_node_input(node, KILN_LINEAR_X), *rows = x;
    kiln_value *bias = kiln_node_input(node, KILN_LINEAR_BIAS);
    kiln_value *residual = kiln_node_input(node, KILN_LINEAR_RESIDUAL);
    if (!bias)
        bias = kiln_constant_derive(weight, "bias", kiln_vector_of(KILN_FLOAT32, w->outputs, NULL));
    if (x->type.rank != 2)
        rows = KILN_EMIT(
            node, "Reshape", KILN_FLOAT32, x,
            kiln_constant_ints(node->graph, "rows", 2, (int64_t[]){-1, (int64_t)w->inputs}));
    kiln_value *y = kiln_node_output(node, 0), *last = kiln_value_create(node->graph, "product");
    kiln_node_become(node, "Gemm", 3, (kiln_value *[]){emit_pair(node, rows, step), weight, bias});
    last->type.dtype = KILN_FLOAT32;
    kiln_node_set_output(node, 0, last);

    kiln_node *mark = kiln_node_mark_after(node);
    last = kiln_emit_activation(mark, activation, last);
    if (rows != x)
        last = emit_unflattened(mark, last, x, (int64_t)w->outputs);
    if (residual)
        last = KILN_EMIT(mark, "Add", KILN_FLOAT32, last, residual);
    kiln_node_set_output(last->producer, 0, y);
    kiln_node_remove(mark);
}

static void lower_layer(const kiln_lowering *lowering, kiln_node *node, kiln_calibration method,
                        kiln_map *constants)
{
    kiln_matrix w;
    kiln_qparams qparams;
    if (!can_lower(node, lowering->stats, &w) ||
        !kiln_qparams_choose(kiln_node_input(node, 1)->constant, KILN_FLOAT8_E4M3, w.by_input,
                             &qparams)) {
        kiln_model_note(lowering->model, "lower-flat-fp8", node,
                        "it stays fp32: fp8 needs finite operands, a sample that reaches it, and "
                        "of a convolution one group and channels in multiples of 16");
        return;
    }
    float step =
        kiln_symmetric_scale(input_of(node, lowering->stats)->ranges[method], KILN_E4M3_MAX);
    kiln_value *weight = emit_weight(node, &qparams, constants);
    free(qparams.scales);
    if (node->fused) {
        become_gemm(node, &w, weight, step);
    } else {
        if (!kiln_node_input(node, 2))
            kiln_node_set_input(node, 2,
                                kiln_constant_derive(
                                    weight, "bias", kiln_vector_of(KILN_FLOAT32, w.outputs, NULL)));
        kiln_node_set_input(node, 0, emit_pair(node, kiln_node_input(node, 0), step));
        kiln_node_set_input(node, 1, weight);
    }
    kiln_lowering_record(
        lowering, node,
        (kiln_choice){KILN_PRECISION_FP8, .scaling = KILN_SCALING_STATIC, .calibration = method});
}

static void lower(const kiln_lowering *lowering)
{
    kiln_map constants = {0};
    KILN_EACH_NODE (node, lowering->model) {
        const kiln_choice *choice = kiln_lowering_choice(lowering, node, KILN_PRECISION_FP8);
        if (choice)
            lower_layer(lowering, node, choice->calibration, &constants);
    }
    kiln_map_free(&constants);
}

static double estimate(const kiln_layer *layer, const kiln_choice *choice, const kiln_stats *stats)
{
    (void)choice;
    return can_lower(layer->node, stats, &(kiln_matrix){0}) ? rounding_error : INFINITY;
}

static void candidates(const kiln_query *q, kiln_candidates *found)
{
    kiln_choice choice = {KILN_PRECISION_FP8, .scaling = KILN_SCALING_STATIC,
                          .calibration = q->policy->overrides.calibration};
    kiln_candidates_add(
        found, q,
        (kiln_candidate){choice, kiln_query_noise(q, &choice), .weight_bits = 8, .time_saved = 1});
}

const kiln_scheme kiln_scheme_flat_fp8 = {
    .name = "Q/DQ",
    .precisions = KILN_BIT(KILN_PRECISION_FP8),
    .layer_kinds = KILN_BIT(KILN_LAYER_LINEAR) | KILN_BIT(KILN_LAYER_CONV),
    .methods = KILN_METHOD_STATIC | KILN_METHOD_CALIBRATION,
    .estimate = estimate,
    .candidates = candidates,
    .lower = lower,
    .request_stats = kiln_flat_request_stats,
};
