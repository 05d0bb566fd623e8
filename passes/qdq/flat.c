#include "passes/qdq/flat.h"

#include "passes/conv/conv.h"
#include "passes/linear/linear.h"
#include "passes/qdq/trained.h"

static const char PASS[] = "lower-flat-qdq";

typedef struct {
    const float *gains;
    kiln_value *rounded;
} smoothing;

typedef struct {
    const kiln_lowering *lowering;
    kiln_dtype activations;
    kiln_map rounded;   /* From a value's name to its Q/DQ pair's output. */
    kiln_map smoothed;  /* From a value's name to the `smoothing` that its convolutions share. */
    kiln_map lowered;   /* The names of the nodes whose operands were rounded here. */
    kiln_map constants; /* For kiln_constant_share. */
} flattening;

kiln_value *kiln_flat_emit_pair(kiln_node *before, kiln_value *x, kiln_dtype dtype,
                                kiln_range range)
{
    kiln_grid grid = dtype == KILN_UINT8 ? kiln_grid_unsigned(range)
                                         : (kiln_grid){kiln_symmetric_scale(range, INT8_MAX), 0};
    kiln_value *scale = kiln_constant_float(before->graph, "scale", grid.scale);
    kiln_value *zero =
        kiln_constant_create(before->graph, "zero", dtype, 0, NULL, &(uint8_t){(uint8_t)grid.zero});
    kiln_value *quantised = KILN_EMIT(before, "QuantizeLinear", dtype, x, scale, zero);
    return KILN_EMIT(before, "DequantizeLinear", KILN_FLOAT32, quantised, scale, zero);
}

static bool has_trained_scale(const kiln_value *x)
{
    kiln_affine affine;
    return kiln_affine_read(x->producer, "DequantizeLinear", &affine) &&
           kiln_tensor_count(affine.scale) == 1;
}

static float scale_of(const kiln_value *rounded)
{
    return (float)kiln_tensor_get(kiln_node_input(rounded->producer, 1)->constant, 0);
}

/* Rounds the first input of `node`, and returns its scale. Readers without gains share a pair. */
static float round_input(flattening *f, kiln_node *node, const kiln_matrix *p, kiln_range range,
                         const float *gains)
{
    kiln_value *x = kiln_node_input(node, 0);
    kiln_value *rounded = gains ? NULL : kiln_map_get(&f->rounded, x->name);
    if (has_trained_scale(x))
        rounded = x;
    if (!rounded) {
        size_t count = kiln_matrix_depth(p);
        kiln_value *real =
            gains ? kiln_scale_channels(node, x, p->spatial_rank, count, gains, true) : x;
        rounded = kiln_flat_emit_pair(node, real, f->activations, range);
        if (!gains && node->graph == x->graph)
            kiln_map_put(&f->rounded, x->name, rounded);
    }
    kiln_node_set_input(node, 0, rounded);
    return scale_of(rounded);
}

static void round_weights(flattening *f, kiln_node *node, const kiln_int8 *q)
{
    kiln_int8_weight result = kiln_int8_quantise(q, f->lowering->cache, node->name);
    const kiln_value *weight = kiln_node_input(node, 1);
    size_t count = q->weight.outputs;
    kiln_value *values =
        kiln_constant_share(&f->constants, weight, "int8",
                            kiln_tensor_like(weight->constant, KILN_INT8, result.values));
    kiln_value *scales = kiln_floats_share(&f->constants, weight, "scale", count, result.scales);
    kiln_value *zeros =
        kiln_constant_share(&f->constants, weight, "zero",
                            kiln_vector_of(KILN_INT8, count, kiln_arena_alloc(q->arena, count, 1)));
    kiln_value *real = KILN_EMIT(node, "DequantizeLinear", KILN_FLOAT32, values, scales, zeros);
    kiln_node_set_int(real->producer, "axis", q->setup.weight.by_input);
    kiln_node_set_input(node, 1, real);
    if (q->applied.correct_bias)
        kiln_node_set_input(node, kiln_bias_slot(node),
                            kiln_floats_share(&f->constants, weight, "bias", count, result.bias));
    kiln_lowering_record(f->lowering, node, q->applied);
}

static const char *obstacle_to(const kiln_matrix *p, const kiln_tensor_stats *seen)
{
    if (!seen)
        return "no sample reaches it";
    if (seen->has_non_finite || !kiln_matrix_is_finite(p))
        return "its input or its weights are not all finite";
    if (p->by_input && p->groups > 1)
        return "the output channels of a grouped ConvTranspose lie along no one axis";
    return NULL;
}

/* Smoothing: the input is divided by the gains, and then lies in `range`. */
static const float *choose_gains(const flattening *f, kiln_arena *arena,
                                 const kiln_int8_setup *setup, kiln_range *range)
{
    const kiln_matrix *w = &setup->weight;
    if (!w->spatial_rank) {
        kiln_choice wanted = {.scaling = KILN_SCALING_STATIC, .smoothing = setup->choice.smoothing};
        kiln_transform t = {.depth = w->inputs, kiln_matrix_input(w, setup->seen)};
        kiln_transform_choose(arena, w, &wanted, &t);
        if (t.gains)
            *range = kiln_transform_extremes(&t);
        return t.gains;
    }
    float bound = KILN_MAX(-range->min, range->max);
    kiln_range grid = f->activations == KILN_UINT8 ? *range : (kiln_range){-bound, bound};
    return kiln_transform_equalise(arena, setup->seen, grid, w, setup->choice.smoothing);
}

/* Convolutions of one input take the first one's gains, so that it is still rounded only once. */
static void smooth_and_round_input(flattening *f, kiln_node *node, kiln_arena *arena,
                                   kiln_range range, kiln_int8_setup *setup)
{
    const kiln_value *x = kiln_node_input(node, 0);
    bool shares =
        kiln_node_is(node, "Conv") && setup->choice.smoothing > 0 && node->graph == x->graph;
    const smoothing *made = shares ? kiln_map_get(&f->smoothed, x->name) : NULL;
    if (made) {
        kiln_node_set_input(node, 0, made->rounded);
        setup->gains = made->gains, setup->x_scale = scale_of(made->rounded);
        return;
    }
    setup->gains = choose_gains(f, arena, setup, &range);
    setup->x_scale = round_input(f, node, &setup->weight, range, setup->gains);
    if (!shares || !setup->gains)
        return;
    kiln_arena *lasting = node->graph->model->arena;
    smoothing own = {
        kiln_arena_copy(lasting, setup->gains, kiln_matrix_depth(&setup->weight), sizeof(float)),
        kiln_node_input(node, 0)};
    kiln_map_put(&f->smoothed, x->name, kiln_arena_copy(lasting, &own, 1, sizeof own));
}

static void lower_layer(flattening *f, kiln_node *node, const kiln_matrix *p, kiln_choice choice)
{
    const kiln_tensor_stats *seen =
        kiln_stats_find(f->lowering->stats, kiln_node_input(node, 0)->name);
    const char *obstacle = obstacle_to(p, seen);
    if (obstacle) {
        kiln_model_note(f->lowering->model, PASS, node, "it stays fp32: %s", obstacle);
        return;
    }
    choice.full_range = false; /* It needs uint8 weights, or it saturates on AVX2. */
    if (has_trained_scale(kiln_node_input(node, 0)))
        choice.smoothing = 0;
    kiln_arena *arena = kiln_arena_create();
    kiln_range range = seen->ranges[choice.calibration];
    kiln_int8_setup setup = {*p, seen, choice, .is_equalised = true};
    smooth_and_round_input(f, node, arena, range, &setup);
    kiln_int8 q = kiln_int8_prepare(arena, setup);
    round_weights(f, node, &q);
    kiln_arena_destroy(arena);
    kiln_map_put(&f->lowered, node->name, node);
}

/* A residual Add joins the convolution before it only if the shortcut has 8 bits. */
static void round_shortcut(const flattening *f, kiln_node *add)
{
    for (size_t slot = 0; slot < 2; slot++) {
        const kiln_node *branch = kiln_node_input(add, slot)->producer;
        kiln_value *shortcut = kiln_map_get(&f->rounded, kiln_node_input(add, 1 - slot)->name);
        if (shortcut && kiln_node_is(branch, "Conv") && kiln_map_get(&f->lowered, branch->name)) {
            kiln_node_set_input(add, 1 - slot, shortcut);
            return;
        }
    }
}

/* The node becomes the MatMul, so that the layer keeps its name. */
static void spell_linear(kiln_node *node, bool resists_gemm)
{
    kiln_activation activation = node->fused->linear.activation;
    kiln_dtype dtype = node->fused->linear.dtype;
    if (node->fused->linear.weight_dtype != dtype)
        kiln_node_set_input(node, KILN_LINEAR_WEIGHT,
                            kiln_emit_cast(node, kiln_node_input(node, KILN_LINEAR_WEIGHT), dtype));
    kiln_value *bias = kiln_node_input(node, KILN_LINEAR_BIAS);
    kiln_value *residual = kiln_node_input(node, KILN_LINEAR_RESIDUAL);
    kiln_value *y = kiln_node_output(node, 0), *last = kiln_value_create(node->graph, "product");
    kiln_value_set_type(last, dtype, -1, NULL);
    kiln_node_become(node, "MatMul", 2, node->inputs.items); /* x and the weight come first. */
    kiln_node_set_output(node, 0, last);

    kiln_node *mark = kiln_node_mark_after(node);
    if (bias && dtype != KILN_FLOAT32)
        bias = kiln_emit_cast(mark, bias, dtype);
    /* ONNX Runtime would turn MatMul and Add into a Gemm that it runs in fp32. */
    if (bias)
        last = KILN_EMIT(mark, resists_gemm ? "Sum" : "Add", dtype, last, bias);
    last = kiln_emit_activation(mark, activation, last);
    if (residual)
        last = KILN_EMIT(mark, "Add", dtype, last, residual);
    kiln_node_set_output(last->producer, 0, y);
    kiln_node_remove(mark);
}

static void flatten(flattening *f, kiln_node *node)
{
    const kiln_choice *choice = kiln_lowering_choice(f->lowering, node, KILN_PRECISION_INT8);
    kiln_matrix p;
    if (choice && kiln_layer_matrix(node, &p)) {
        lower_layer(f, node, &p, *choice);
    } else if (choice && kiln_trained_constant(kiln_node_input(node, 1))) {
        kiln_trained_store_quantised(kiln_node_input(node, 1));
        kiln_lowering_record(f->lowering, node,
                             (kiln_choice){KILN_PRECISION_INT8, .scaling = KILN_SCALING_STATIC});
    }
    if (kiln_node_is(node, "Add") && !kiln_plan_keeps(f->lowering->plan, node->name))
        round_shortcut(f, node);

    bool is_lowered = kiln_map_get(&f->lowered, node->name) != NULL;
    if (is_lowered && kiln_node_is_fused(node, KILN_FAMILY_LINEAR))
        spell_linear(node, f->activations == KILN_INT8);
    if (!is_lowered && !kiln_lowering_choice(f->lowering, node, KILN_PRECISION_FP8))
        kiln_guard_from_fusion(node);
}

void kiln_flat_lower(const kiln_lowering *lowering, kiln_dtype activations)
{
    flattening f = {lowering, .activations = activations};
    KILN_EACH_NODE (node, lowering->model)
        flatten(&f, node);
    kiln_map_free(&f.rounded);
    kiln_map_free(&f.smoothed);
    kiln_map_free(&f.lowered);
    kiln_map_free(&f.constants);
}

void kiln_flat_spell(const kiln_lowering *lowering)
{
    KILN_EACH_NODE (node, lowering->model)
        if (kiln_node_is_fused(node, KILN_FAMILY_LINEAR))
            spell_linear(node, false);
}

void kiln_flat_request_stats(const kiln_model *model, kiln_stats *stats)
{
    kiln_linear_request_stats(model, stats);
    kiln_conv_request_stats(model, KILN_PRECISION_INT8, stats);
}
