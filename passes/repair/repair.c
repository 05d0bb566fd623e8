#include "passes/repair/repair.h"

#include "passes/expand/expand.h"
#include "passes/onnx.h"
#include "passes/repair/steps.h"
#include "passes/weights/merge.h"

/* A round folds all that the known shapes allow, so only a shape that itself waits for folded
 * arithmetic needs another. */
enum { MAX_ROUNDS = 8 };

bool kiln_node_bypass(kiln_node *node)
{
    kiln_value *from = kiln_node_output(node, 0), *to = kiln_node_input(node, 0);
    if (!from || !to || from->is_graph_output)
        return false;
    kiln_value_replace_uses(from, to);
    return true;
}

/* Q/DQ pairs are left as the exporter placed them, for the lowering passes to consume. */
bool kiln_node_is_plain(const kiln_node *node)
{
    if (node->domain[0] || node->fused ||
        kiln_node_is_among(node, "Bernoulli Dropout Multinomial RandomNormal RandomNormalLike "
                                 "RandomUniform RandomUniformLike DequantizeLinear QuantizeLinear"))
        return false;
    KILN_EACH (attribute, node->attributes)
        if (attribute->graph)
            return false;
    return true;
}

void kiln_model_each_graph(kiln_model *model, void (*visit)(kiln_graph *graph))
{
    visit(model->graph);
    KILN_EACH_NODE (node, model)
        KILN_EACH (attribute, node->attributes)
            if (attribute->graph)
                visit(attribute->graph);
}

static size_t weight_elements(const kiln_tensor *tensor)
{
    return tensor && tensor->rank >= 2 ? kiln_tensor_count(tensor) : 0;
}

/* Exporters had to list every initialiser as an input until IR version 4, and some still do. */
static bool lists_weights_as_inputs(const kiln_model *model)
{
    size_t listed = 0, others = 0;
    KILN_EACH (value, model->graph->initializers)
        *((*value)->is_graph_input ? &listed : &others) += weight_elements((*value)->constant);
    KILN_EACH_NODE (node, model) {
        KILN_EACH (attribute, node->attributes) {
            others += weight_elements(attribute->tensor);
            for (size_t i = 0; attribute->graph && i < attribute->graph->initializers.count; i++)
                others += weight_elements(attribute->graph->initializers.items[i]->constant);
        }
    }
    return listed > others;
}

/* An input with a default may be fed, and so is no constant. But where that would leave no weight
 * to lower, those that the caller has not unfrozen stop being inputs, and a feed of one fails. */
static void settle_defaults(kiln_model *model)
{
    bool can_be_fed = kiln_model_ir_version(model) >= 4;
    bool freezes = !can_be_fed || lists_weights_as_inputs(model);
    size_t frozen = 0;
    KILN_EACH (input, model->graph->inputs) {
        if ((*input)->constant && !freezes)
            kiln_input_unfreeze(*input);
        frozen += (*input)->constant != NULL;
        (*input)->is_graph_input = !(*input)->constant && (can_be_fed || !(*input)->tensor);
    }
    if (frozen && can_be_fed)
        kiln_model_note(model, "repair", NULL,
                        "the weights were listed as inputs, so the %zu initialisers that no sample "
                        "feeds are now constants",
                        frozen);
}

static void drop_constant_inputs(kiln_graph *graph)
{
    size_t kept = 0;
    KILN_EACH (value, graph->inputs) {
        (*value)->is_graph_input &= !graph->owner || !(*value)->tensor;
        if ((*value)->is_graph_input)
            graph->inputs.items[kept++] = *value;
    }
    graph->inputs.count = kept;
}

/* Editors often leave a file's notes on inner values stale, as when they make a batch dynamic. Only
 * those on the outputs of ops that inference does not know are kept. */
static void forget_declared_types(kiln_model *model)
{
    KILN_EACH_NODE (node, model) {
        KILN_EACH (output, node->outputs) {
            if (*output && !node->domain[0] && !(*output)->is_graph_output) {
                (*output)->info = NULL;
                kiln_value_set_type(*output, KILN_DTYPE_UNKNOWN, -1, NULL);
            }
        }
    }
}

static void name_nodes(kiln_model *model)
{
    kiln_map taken = {0};
    KILN_EACH_NODE (node, model) {
        if (!node->name[0] || kiln_map_get(&taken, node->name))
            kiln_node_rename(node, node->name[0] ? node->name : node->op_type);
        kiln_map_put(&taken, node->name, node);
    }
    kiln_map_free(&taken);
}

static bool lift_constant(kiln_match *m, kiln_node *node)
{
    (void)m;
    kiln_value *output = kiln_node_output(node, 0);
    if (!output || output->is_graph_output || node->attributes.count != 1)
        return false;
    kiln_attribute *given = node->attributes.items;
    int64_t count = (int64_t)given->count;
    kiln_tensor tensor;
    if (given->tensor)
        tensor = *given->tensor;
    else if (given->kind == KILN_ATTRIBUTE_FLOAT)
        tensor = (kiln_tensor){KILN_FLOAT32, 0, {0}, &given->f};
    else if (given->kind == KILN_ATTRIBUTE_INT)
        tensor = (kiln_tensor){KILN_INT64, 0, {0}, &given->i};
    else if (given->kind == KILN_ATTRIBUTE_FLOATS)
        tensor = (kiln_tensor){KILN_FLOAT32, 1, {count}, (void *)given->floats};
    else if (given->kind == KILN_ATTRIBUTE_INTS)
        tensor = (kiln_tensor){KILN_INT64, 1, {count}, (void *)given->ints};
    else
        return false;
    kiln_value_make_constant(output, &tensor);
    return true;
}

static bool is_idle_dropout(const kiln_node *node)
{
    const kiln_value *training = kiln_node_input(node, 2), *mask = kiln_node_output(node, 1);
    double mode = 0;
    return (!training || kiln_is_scalar(training, &mode)) && mode == 0 && !kiln_value_is_read(mask);
}

static bool remove_copy(kiln_match *m, kiln_node *node)
{
    (void)m;
    const kiln_value *x = kiln_node_input(node, 0);
    bool copies = kiln_node_is(node, "Identity") ||
                  (kiln_node_is(node, "Dropout") && is_idle_dropout(node)) ||
                  (kiln_node_is(node, "Cast") && x && x->type.dtype != KILN_DTYPE_UNKNOWN &&
                   kiln_node_int(node, "to", 0) == x->type.dtype);
    return copies && kiln_node_bypass(node);
}

static const kiln_rule lift_constants = {"repair", "Constant", lift_constant};
static const kiln_rule remove_copies = {"repair", NULL, remove_copy};

static kiln_status expand_ops(kiln_model *model, kiln_error *err)
{
    for (size_t count = model->opset >= KILN_OP_MIN_OPSET; count;) {
        count = 0;
        KILN_TRY(kiln_rule_apply(&kiln_expand_ops, model, NULL, &count, err));
        if (!count)
            count = kiln_type_foreign_outputs(model);
        if (count) {
            forget_declared_types(model);
            KILN_TRY(kiln_model_infer_shapes(model, err));
        }
    }
    return KILN_OK;
}

static kiln_status fold_round(kiln_model *model, kiln_evaluator *evaluate, size_t *count,
                              kiln_error *err)
{
    KILN_TRY(kiln_rule_apply(&remove_copies, model, NULL, NULL, err));
    kiln_merge_duplicates(model);
    if (model->opset >= KILN_OP_MIN_OPSET)
        KILN_TRY(kiln_simplify_shapes(model, count, err));
    return kiln_fold_constants(model, evaluate, count, err);
}

kiln_status kiln_repair(kiln_model *model, kiln_evaluator *evaluate, kiln_error *err)
{
    settle_defaults(model);
    kiln_model_each_graph(model, drop_constant_inputs);
    KILN_TRY(kiln_model_inline_functions(model, err));
    KILN_TRY(kiln_model_check_operands(model, err));
    forget_declared_types(model);
    const kiln_graph *before = model->graph;
    int64_t opset = model->opset;
    kiln_raise_opset(model);
    forget_declared_types(model);
    KILN_TRY(kiln_rule_apply(&lift_constants, model, NULL, NULL, err));
    name_nodes(model);

    KILN_TRY(kiln_model_infer_shapes(model, err));
    if (kiln_restore_meaning(model, before, opset))
        KILN_TRY(kiln_model_infer_shapes(model, err));
    for (size_t round = 0, count = 1; count && round < MAX_ROUNDS; round++) {
        count = 0;
        KILN_TRY(expand_ops(model, err));
        KILN_TRY(fold_round(model, evaluate, &count, err));
        if (count)
            KILN_TRY(kiln_model_infer_shapes(model, err));
    }
    if (model->opset >= KILN_OP_MIN_OPSET)
        KILN_TRY(kiln_tidy_trained_pairs(model, err));
    kiln_merge_weights(model);
    kiln_tie_transposed_weights(model);
    kiln_note_unexpanded(model);
    kiln_separate_streams(model);
    return kiln_rule_apply(&kiln_fold_channel_maps, model, NULL, NULL, err);
}
