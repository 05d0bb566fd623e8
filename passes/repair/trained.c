/* Trained Q/DQ pairs on activations, brought to one form: activation, Q, DQ. Each step is exact,
 * since rounding keeps the order of values and leaves those on its grid alone. */
#include "passes/qdq/trained.h"
#include "passes/repair/steps.h"

/* The Q of a pair that gives `value` and nothing else, or NULL. */
static kiln_node *lone_quantiser(const kiln_value *value, kiln_trained_input *pair)
{
    if (!kiln_match_trained_input(value, pair) || pair->input->constant)
        return NULL;
    for (kiln_node *node = value->producer;; node = kiln_node_input(node, 0)->producer) {
        if (node->graph != value->graph)
            return NULL;
        if (kiln_node_is(node, "QuantizeLinear"))
            return node;
        if (!kiln_value_only_user(kiln_node_input(node, 0)))
            return NULL;
    }
}

static void insert_before(kiln_node *quantise, kiln_value *step)
{
    const kiln_type *type = &kiln_node_input(quantise, 0)->type;
    kiln_value_set_type(step, KILN_FLOAT32, type->rank, type->dims);
    kiln_node_set_input(quantise, 0, step);
}

/* PyTorch writes a Relu after the pair, where no layer can take it in. */
static bool raise_relu(kiln_node *relu)
{
    kiln_trained_input pair;
    kiln_value *rounded = kiln_node_input(relu, 0);
    kiln_node *quantise = lone_quantiser(rounded, &pair);
    if (!quantise || kiln_read_only_by(rounded, "Relu") != relu)
        return false;
    insert_before(quantise, KILN_EMIT(quantise, "Relu", KILN_FLOAT32, pair.input));
    kiln_node_set_output(rounded->producer, 0, kiln_node_output(relu, 0));
    kiln_node_remove(relu);
    return true;
}

/* It then often rounds to the same grid again. */
static bool drop_second_pair(kiln_node *dequantise)
{
    kiln_trained_input first, second;
    kiln_value *rounded = kiln_node_output(dequantise, 0);
    if (rounded->is_graph_output || !kiln_match_trained_input(rounded, &second) ||
        !kiln_match_trained_input(second.input, &first) || first.scale != second.scale ||
        first.zero != second.zero || first.min < second.min || first.max > second.max)
        return false;
    kiln_value_replace_uses(rounded, second.input);
    return true;
}

static bool borders_a_convolution(const kiln_value *input, const kiln_value *rounded)
{
    while (kiln_node_is_among(input->producer, "BatchNormalization Relu"))
        input = kiln_node_input(input->producer, 0);
    bool borders = kiln_produced_by(input, "Conv");
    KILN_EACH (use, rounded->uses)
        borders |= kiln_node_is(use->node, "Conv");
    return borders;
}

/* Brevitas narrows the range between the two. A linear layer reads that as it is, and a
 * convolution takes its bounds from before the Q. */
static bool raise_clip(kiln_match *m, kiln_node *dequantise)
{
    (void)m;
    kiln_trained_input pair;
    kiln_value *rounded = kiln_node_output(dequantise, 0);
    kiln_node *quantise = lone_quantiser(rounded, &pair);
    if (!quantise || !kiln_produced_by(kiln_node_input(dequantise, 0), "Clip") ||
        !borders_a_convolution(pair.input, rounded))
        return false;
    kiln_value *low =
        kiln_constant_float(quantise->graph, "low", (float)(pair.min - pair.zero) * pair.scale);
    kiln_value *high =
        kiln_constant_float(quantise->graph, "high", (float)(pair.max - pair.zero) * pair.scale);
    insert_before(quantise, KILN_EMIT(quantise, "Clip", KILN_FLOAT32, pair.input, low, high));
    kiln_node_set_input(dequantise, 0, kiln_node_output(quantise, 0));
    return true;
}

static bool tidy(kiln_match *m, kiln_node *node)
{
    (void)m;
    if (kiln_node_is(node, "Relu"))
        return raise_relu(node);
    return kiln_node_is(node, "DequantizeLinear") && drop_second_pair(node);
}

kiln_status kiln_tidy_trained_pairs(kiln_model *model, kiln_error *err)
{
    static const kiln_rule pairs = {"repair", NULL, tidy};
    static const kiln_rule clips = {"repair", "DequantizeLinear", raise_clip};
    KILN_TRY(kiln_rule_apply(&pairs, model, NULL, NULL, err));
    return kiln_rule_apply(&clips, model, NULL, NULL, err);
}
