/* Convolutions as PatchConv. */
#include "passes/conv/layout.h"
#include "passes/conv/lower.h"
#include "passes/conv/tail.h"

/* SAME depends on the input's size only where there is a stride. */
static bool find_pads(const kiln_conv_layer *layer, int axis, kiln_patch_conv_spec *spec)
{
    const kiln_conv_spec *window = &layer->op.conv;
    spec->pads_before[axis] = window->pads_before[axis];
    spec->pads_after[axis] = window->pads_after[axis];
    if (window->padding == KILN_PADDING_EXPLICIT)
        return true;
    int64_t stride = window->strides[axis];
    int64_t size = stride == 1 ? 1 : kiln_value_dim(layer->x, axis + 2);
    int64_t reach = (int64_t)(spec->kernel[axis] - 1) * window->dilations[axis] + 1;
    int64_t total = KILN_MAX(reach - 1 - (size - 1) % stride, 0);
    int64_t before = window->padding == KILN_PADDING_SAME_UPPER ? total / 2 : total - total / 2;
    spec->pads_before[axis] = (int)before;
    spec->pads_after[axis] = (int)(total - before);
    return size > 0 && total <= INT32_MAX;
}

/* The layer as an fp32 PatchConv with no epilogue. False if it cannot be one. */
static bool spec_of(const kiln_conv_layer *layer, kiln_patch_conv_spec *spec)
{
    const kiln_matrix *f = &layer->filter;
    const kiln_conv_spec *window = &layer->op.conv;
    bool is_depthwise = f->groups > 1;
    if (layer->is_pretrained || f->by_input ||
        (is_depthwise && (f->inputs > 1 || f->outputs > f->groups)))
        return false;
    *spec = (kiln_patch_conv_spec){is_depthwise ? KILN_PATCH_DEPTHWISE : KILN_PATCH_DENSE,
                                   .rank = window->rank, .groups = window->groups};
    for (int axis = 0; axis < spec->rank; axis++) {
        if (layer->shape->dims[axis + 2] > KILN_PATCH_MAX_KERNEL)
            return false;
        spec->kernel[axis] = (int)layer->shape->dims[axis + 2];
        spec->strides[axis] = window->strides[axis];
        spec->dilations[axis] = window->dilations[axis];
        if (!find_pads(layer, axis, spec))
            return false;
    }
    return true;
}

bool kiln_patch_is_chosen(const kiln_conv_layer *layer, const kiln_choice *choice,
                          kiln_patch_conv_spec *spec)
{
    const kiln_matrix *f = &layer->filter;
    if (choice->precision != KILN_PRECISION_INT8 || choice->weight_only ||
        choice->scaling != KILN_SCALING_ROW_AFFINE || !spec_of(layer, spec) || f->groups > 1 ||
        f->inputs * f->taps > KILN_INT8_MAX_DEPTH)
        return false;
    bool by_pixel = f->taps == 1 && !kiln_patch_has_pads(spec);
    spec->form = by_pixel ? KILN_PATCH_INT8_BY_PIXEL : KILN_PATCH_INT8_BY_IMAGE;
    return true;
}

kiln_patch_fit kiln_conv_patch_fit(const kiln_node *node)
{
    static const kiln_choice int8 = {KILN_PRECISION_INT8, .scaling = KILN_SCALING_ROW_AFFINE};
    kiln_conv_layer layer;
    kiln_patch_conv_spec spec;
    if (!kiln_conv_layer_read(node, &layer) || !spec_of(&layer, &spec))
        return KILN_PATCH_FITS_NOT;
    return kiln_patch_is_chosen(&layer, &int8, &spec) ? KILN_PATCH_FITS_INT8 : KILN_PATCH_FITS_FP32;
}

typedef struct {
    const kiln_lowering *lowering;
    kiln_map twins;
    kiln_map constants; /* For kiln_constant_share. */
} patch_pass;

static kiln_value *vector(patch_pass *p, const kiln_conv_layer *layer, const char *suffix,
                          size_t count, const float *values)
{
    return kiln_floats_share(&p->constants, layer->weight, suffix, count, values);
}

static void quantise(patch_pass *p, const kiln_node *node, const kiln_conv_layer *layer,
                     kiln_patch_conv_spec *spec, kiln_value *inputs[])
{
    const kiln_matrix *f = &layer->filter;
    kiln_arena *arena = kiln_arena_create();
    kiln_int8_setup setup = {*f, kiln_stats_find(p->lowering->stats, layer->x->name),
                             *kiln_plan_choice(p->lowering->plan, node->name), .x_scale = INFINITY};
    kiln_int8 q = kiln_int8_prepare(arena, setup);
    kiln_int8_weight result = kiln_int8_quantise(&q, p->lowering->cache, node->name);
    float *smooth = kiln_arena_alloc(arena, f->inputs, sizeof *smooth);
    for (size_t c = 0; c < f->inputs; c++)
        smooth[c] = q.transform.smooth ? q.transform.smooth[c] : 1;
    spec->rotation = q.applied.rotation;
    spec->full_range = kiln_int8_uses_full_range(result.values, kiln_tensor_count(layer->shape));
    inputs[KILN_PATCH_WEIGHT] =
        kiln_constant_share(&p->constants, layer->weight, "int8",
                            kiln_tensor_like(layer->shape, KILN_INT8, result.values));
    inputs[KILN_PATCH_WEIGHT_SCALE] = vector(p, layer, "scale", f->outputs, result.scales);
    inputs[KILN_PATCH_BIAS] = vector(p, layer, "bias", f->outputs, result.bias);
    inputs[KILN_PATCH_SMOOTH] = vector(p, layer, "smooth", f->inputs, smooth);
    kiln_lowering_record(p->lowering, node, q.applied);
    kiln_arena_destroy(arena);
}

static void become_patch_conv(patch_pass *p, kiln_node *node, const kiln_conv_layer *layer,
                              kiln_patch_conv_spec spec)
{
    const kiln_matrix *f = &layer->filter;
    int rank = spec.rank + 2;
    kiln_value *inputs[KILN_PATCH_INPUT_COUNT] = {
        [KILN_PATCH_X] = kiln_twin_for(&p->twins, layer->x, rank, f->groups * f->inputs, node),
        [KILN_PATCH_WEIGHT] = layer->weight,
        [KILN_PATCH_BIAS] = layer->bias,
    };
    if (kiln_patch_is_int8(&spec))
        quantise(p, node, layer, &spec, inputs);
    else if (!layer->bias)
        inputs[KILN_PATCH_BIAS] = kiln_constant_create(node->graph, "bias", KILN_FLOAT32, 1,
                                                       &(int64_t){(int64_t)f->outputs}, NULL);

    /* Nodes are taken in order, so an addend that has a twin is already computed. */
    kiln_tail tail = {p->lowering->plan, f->outputs, rank, .result = kiln_node_output(node, 0)};
    const kiln_twin *addend = kiln_twin_find(&p->twins, kiln_tail_addend(&tail), node->graph);
    spec.has_residual = addend && addend->rank == rank && addend->channels == f->outputs;
    if (spec.has_residual) {
        inputs[KILN_PATCH_RESIDUAL] = addend->value;
        kiln_tail_take_addend(&tail);
    }
    kiln_tail_take_the_rest(&tail);
    spec.keeps_nan = kiln_patch_is_int8(&spec);
    spec.activation = tail.activation;
    spec.has_gain = tail.gain != NULL;
    if (spec.has_gain) {
        inputs[KILN_PATCH_GAIN] = vector(p, layer, "gain", f->outputs, tail.gain);
        inputs[KILN_PATCH_SHIFT] = vector(p, layer, "shift", f->outputs, tail.shift);
    }
    for (size_t i = tail.nodes.count; i-- > 0;)
        kiln_node_remove(tail.nodes.items[i]);
    kiln_node_become_fused(node, &(kiln_op_spec){KILN_FAMILY_PATCH_CONV, .patch = spec}, inputs);
    kiln_twin_give(&p->twins, node, tail.result, rank, f->outputs);
}

static bool is_int8(const kiln_lowering *lowering, const kiln_node *node,
                    const kiln_conv_layer *layer, kiln_patch_conv_spec *spec)
{
    const kiln_choice *choice = kiln_plan_choice(lowering->plan, node->name);
    return choice && kiln_patch_is_chosen(layer, choice, spec) &&
           !kiln_conv_static_obstacle(node, layer, lowering->stats);
}

static void lower_node(patch_pass *p, kiln_node *node)
{
    const kiln_choice *choice = kiln_plan_choice(p->lowering->plan, node->name);
    kiln_conv_layer layer;
    kiln_patch_conv_spec spec;
    if (!kiln_conv_layer_read(node, &layer))
        kiln_twin_pass_through(&p->twins, node);
    else if (is_int8(p->lowering, node, &layer, &spec) ||
             ((!choice || choice->precision == KILN_PRECISION_FP32) && spec_of(&layer, &spec)))
        become_patch_conv(p, node, &layer, spec);
}

void kiln_lower_patch_convs(const kiln_lowering *lowering)
{
    KILN_VECTOR(kiln_node *) nodes = {0};
    bool has_int8 = false;
    KILN_EACH_NODE (node, lowering->model) {
        kiln_conv_layer layer;
        kiln_patch_conv_spec spec;
        has_int8 = has_int8 ||
                   (kiln_conv_layer_read(node, &layer) && is_int8(lowering, node, &layer, &spec));
        if (!kiln_plan_keeps(lowering->plan, node->name))
            KILN_PUSH(nodes, node);
    }
    patch_pass p = {.lowering = lowering};
    KILN_EACH (node, nodes)
        if (has_int8 && (*node)->graph)
            lower_node(&p, *node);
    kiln_map_free(&p.twins);
    kiln_map_free(&p.constants);
    free((void *)nodes.items);
}
