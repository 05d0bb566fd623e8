/* What knowing the shapes makes simpler. */
#include "passes/repair/steps.h"
#include "passes/shapes/shapes.h"

typedef struct {
    kiln_shapes *shapes;
    kiln_arena *arena;
    kiln_map firsts; /* From a description of some elements to the first value that held them. */
} knowledge;

static const kiln_shape *shape_of(const kiln_match *m, const kiln_value *value)
{
    return kiln_shape_of(((const knowledge *)m->context)->shapes, value);
}

static bool fold_known_elements(kiln_match *m, kiln_value *value)
{
    const kiln_shape *shape = shape_of(m, value);
    if (!shape->elements)
        return false;
    int64_t data[KILN_MAX_RANK];
    kiln_tensor tensor = {value->type.dtype, shape->rank, {shape->element_count}, data};
    for (int i = 0; i < shape->element_count; i++) {
        if (!kiln_term_is_number(shape->elements[i]))
            return false;
        if (tensor.dtype == KILN_INT64)
            data[i] = shape->elements[i].factor;
        else
            kiln_tensor_set(&tensor, i, (double)shape->elements[i].factor);
    }
    kiln_value_make_constant(value, &tensor);
    return true;
}

/* Each layer of a transformer reads the same lengths again, often off a tensor that could go. */
static bool reuse_known_elements(kiln_match *m, kiln_value *value)
{
    knowledge *known = (knowledge *)m->context;
    const kiln_shape *shape = shape_of(m, value);
    if (!shape->elements)
        return false;
    const char *key = kiln_arena_format(known->arena, "%p %d %d", (void *)value->graph,
                                        (int)value->type.dtype, shape->rank);
    for (int i = 0; i < shape->element_count; i++) {
        if (!shape->elements[i].known)
            return false;
        key = kiln_arena_format(known->arena, "%s, %s", key,
                                kiln_term_text(known->arena, shape->elements[i]));
    }
    kiln_value *first = kiln_map_get(&known->firsts, key);
    if (first)
        kiln_value_replace_uses(value, first);
    else
        kiln_map_put(&known->firsts, key, value);
    return first != NULL;
}

/* Raising the opset wraps a Softmax like this when it does not know the rank. */
static bool unwrap_softmax(kiln_match *m, kiln_node *reshape)
{
    kiln_node *softmax = kiln_node_input(reshape, 0)->producer;
    if (!kiln_node_is_among(softmax, "Softmax LogSoftmax Hardmax"))
        return false;
    kiln_node *flatten = kiln_produced_by(kiln_node_input(softmax, 0), "Flatten");
    if (!flatten)
        return false;
    kiln_value *x = kiln_node_input(flatten, 0);
    const kiln_shape *shape = shape_of(m, x);
    int64_t cut = kiln_node_int(flatten, "axis", 1), axis = kiln_node_int(softmax, "axis", -1);
    if ((cut != -1 && cut != shape->rank - 1) || (axis != -1 && axis != 1) ||
        !kiln_shapes_equal(shape, shape_of(m, kiln_node_output(reshape, 0))))
        return false;
    kiln_node_become(reshape, softmax->op_type, 1, &x);
    return true;
}

/* A Gemm between the flattening of leading axes and their restoring is a MatMul. */
static bool unwrap_gemm(kiln_match *m, kiln_node *reshape)
{
    kiln_node *gemm = kiln_produced_by(kiln_node_input(reshape, 0), "Gemm");
    if (!gemm || kiln_value_only_user(kiln_node_output(gemm, 0)) != reshape ||
        gemm->graph != reshape->graph || kiln_node_int(gemm, "transA", 0) ||
        kiln_node_int(gemm, "transB", 0) || kiln_node_float(gemm, "alpha", 1) != 1 ||
        kiln_node_float(gemm, "beta", 1) != 1)
        return false;
    kiln_value *rows = kiln_node_input(gemm, 0), *weight = kiln_node_input(gemm, 1);
    kiln_value *bias = kiln_node_input(gemm, 2);
    kiln_node *flatten = kiln_produced_by(rows, "Reshape");
    if (!flatten || (bias && shape_of(m, bias)->rank != 1))
        return false;
    kiln_value *x = kiln_node_input(flatten, 0), *y = kiln_node_output(reshape, 0);
    const kiln_shape *in = shape_of(m, x), *out = shape_of(m, y);
    if (in->rank != out->rank || !kiln_shapes_start_alike(in, out, in->rank - 1) ||
        !kiln_same_dim(in, -1, shape_of(m, rows), -1))
        return false;

    kiln_value *matmul = kiln_value_create(gemm->graph, y->name);
    kiln_value_set_type(matmul, y->type.dtype, y->type.rank, y->type.dims);
    kiln_node_become(gemm, "MatMul", 2, (kiln_value *[]){x, weight});
    kiln_node_set_output(gemm, 0, matmul);
    kiln_node_become(reshape, bias ? "Add" : "Identity", bias ? 2 : 1,
                     (kiln_value *[]){matmul, bias});
    return true;
}

/* Says with 0, −1 and numbers what a computed shape says, so that the computation can go. */
static bool fix_target(kiln_match *m, kiln_node *reshape)
{
    kiln_value *target = kiln_node_input(reshape, 1);
    const kiln_shape *in = shape_of(m, kiln_node_input(reshape, 0)), *asked = shape_of(m, target);
    const kiln_shape *out = shape_of(m, kiln_node_output(reshape, 0));
    if (!asked->elements || asked->element_count != out->rank || target->constant)
        return false;
    int64_t dims[KILN_MAX_RANK];
    int copied = 0, open = 0, newly_open = 0;
    for (int i = 0; i < out->rank; i++) {
        if (kiln_shape_size(out, i) > 0) {
            dims[i] = kiln_shape_size(out, i);
        } else if (kiln_term_equal(out->dims[i], kiln_shape_dim(in, i))) {
            dims[i] = 0;
            copied++;
        } else {
            dims[i] = -1;
            open++;
            newly_open += !kiln_term_is(asked->elements[i], -1);
        }
    }
    /* A new −1 could not be worked out when a copied dimension is zero. */
    if (open > 1 || (newly_open && copied))
        return false;
    kiln_node_set_input(reshape, 1, kiln_constant_ints(reshape->graph, "shape", out->rank, dims));
    kiln_node_remove_attribute(reshape, "allowzero");
    return true;
}

static bool keeps_shape(const kiln_match *m, const kiln_node *node)
{
    return kiln_shapes_equal(shape_of(m, kiln_node_input(node, 0)),
                             shape_of(m, kiln_node_output(node, 0)));
}

/* A Slice that runs backwards keeps the shape too. */
static bool keeps_order(const kiln_match *m, const kiln_node *slice)
{
    const kiln_value *given = kiln_node_input(slice, 4);
    const kiln_shape *steps = shape_of(m, given);
    for (int i = 0; i < steps->element_count; i++)
        if (!kiln_term_is_size(steps->elements[i]))
            return false;
    return !given || steps->elements;
}

static bool is_idle(const kiln_match *m, const kiln_node *node)
{
    return (kiln_node_is(node, "Expand") ||
            (kiln_node_is(node, "Slice") && keeps_order(m, node))) &&
           keeps_shape(m, node);
}

static bool simplify_arithmetic(kiln_match *m, kiln_node *node)
{
    kiln_value *y = kiln_node_output(node, 0);
    if (!y || y->is_graph_output || node->outputs.count > 1 || !kiln_node_is_plain(node))
        return false;
    return fold_known_elements(m, y) || reuse_known_elements(m, y) ||
           (is_idle(m, node) && kiln_node_bypass(node));
}

static bool simplify_reshape(kiln_match *m, kiln_node *node)
{
    return (keeps_shape(m, node) && kiln_node_bypass(node)) || unwrap_softmax(m, node) ||
           unwrap_gemm(m, node) || fix_target(m, node);
}

static kiln_status apply(const kiln_rule *rule, kiln_model *model, size_t *count, kiln_error *err)
{
    knowledge known = {.shapes = kiln_shapes_create(model), .arena = kiln_arena_create()};
    kiln_status status = kiln_rule_apply(rule, model, &known, count, err);
    kiln_shapes_destroy(known.shapes);
    kiln_map_free(&known.firsts);
    kiln_arena_destroy(known.arena);
    return status;
}

kiln_status kiln_simplify_shapes(kiln_model *model, size_t *count, kiln_error *err)
{
    static const kiln_rule reshapes = {"repair", "Reshape", simplify_reshape};
    static const kiln_rule arithmetic = {"repair", NULL, simplify_arithmetic};
    KILN_TRY(apply(&reshapes, model, count, err));
    return apply(&arithmetic, model, count, err);
}
