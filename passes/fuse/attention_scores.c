/* The scaling and masking between the first MatMul and the Softmax. */
#include <math.h>

#include "passes/fuse/attention.h"

/* Adding this or less to a score leaves nothing of the score. */
#define SWAMPING (-1e30)

/* Is every element of `value` one number? */
static bool is_uniform(const kiln_value *value, double *number)
{
    if (kiln_produced_by(value, "Expand"))
        value = kiln_node_input(value->producer, 0);
    const kiln_node *filler = kiln_produced_by(value, "ConstantOfShape");
    const kiln_attribute *given = filler ? kiln_node_attribute(filler, "value") : NULL;
    if (!filler || (given && (!given->tensor || kiln_tensor_count(given->tensor) != 1)))
        return kiln_is_scalar(value, number);
    *number = given ? kiln_tensor_get(given->tensor, 0) : 0;
    return true;
}

/* Reads `node` as a step whose scores come in at `slot`. */
static bool read_step(const kiln_match *m, const kiln_node *node, size_t slot,
                      kiln_score_step *step)
{
    *step = (kiln_score_step){.input = kiln_node_input(node, slot)};
    if (kiln_node_is(node, "Add") && slot < 2) {
        step->kind = KILN_STEP_ADD;
        step->mask = kiln_node_input(node, !slot);
    } else if (kiln_node_is(node, "Where") && slot > 0) {
        step->kind = slot == 1 ? KILN_STEP_KEEP : KILN_STEP_DROP;
        step->mask = kiln_node_input(node, 0);
        return kiln_match_scalar(m, kiln_node_input(node, 3 - slot), step->input, &step->number);
    } else if (kiln_node_is(node, "Reshape") && slot == 0) {
        const kiln_shape *in = kiln_match_shape(m, step->input);
        const kiln_shape *out = kiln_match_shape(m, kiln_node_output(node, 0));
        step->kind = KILN_STEP_RESHAPE;
        return kiln_same_dim(in, -2, out, -2) && kiln_same_dim(in, -1, out, -1);
    } else {
        step->kind = KILN_STEP_SCALE;
        return step->input && kiln_match_scaling(m, node, &step->number) == step->input;
    }
    return true;
}

bool kiln_scores_trace(const kiln_match *m, kiln_value *value, kiln_scores *scores)
{
    kiln_node *node = value ? value->producer : NULL;
    if (kiln_node_is(node, "MatMul")) {
        scores->matmul = node;
        return true;
    }
    if (!node || scores->step_count == KILN_SCORES_MAX_STEPS)
        return false;
    kiln_score_step *step = &scores->steps[scores->step_count++];
    for (size_t slot = 0; slot < 3; slot++)
        if (read_step(m, node, slot, step) && kiln_scores_trace(m, step->input, scores))
            return true;
    scores->step_count--;
    return false;
}

bool kiln_scores_can_split(const kiln_match *m, const kiln_scores *scores, int64_t heads)
{
    for (int i = 0; i < scores->step_count; i++) {
        const kiln_shape *in = kiln_match_shape(m, scores->steps[i].input);
        const kiln_shape *mask = kiln_match_shape(m, scores->steps[i].mask);
        bool is_split = in->rank == 4 && kiln_shape_size(in, 1) == heads;
        bool is_shared = mask->rank < 3 || (mask->rank == 3 && kiln_shape_size(mask, 0) == 1);
        if (!is_split && !(in->rank == 3 && is_shared))
            return false;
    }
    return true;
}

/* Does the constant hold one number up to the diagonal that ends in its last corner, and another
 * beyond it? */
static bool is_constant_triangle(const kiln_tensor *tensor, int64_t queries, int64_t keys,
                                 double *seen, double *hidden)
{
    if (queries < 2 || keys < queries || (int64_t)kiln_tensor_count(tensor) != queries * keys)
        return false;
    *seen = kiln_tensor_get(tensor, 0);
    *hidden = kiln_tensor_get(tensor, keys - 1);
    for (int64_t i = 0; i < queries * keys; i++)
        if (kiln_tensor_get(tensor, i) != (i % keys <= i / keys + keys - queries ? *seen : *hidden))
            return false;
    return true;
}

/* Is `mask` one number where a causal query may look and another where it may not? */
static bool is_triangle(const kiln_match *m, const kiln_value *mask, const kiln_shape *scores,
                        double *seen, double *hidden)
{
    const kiln_shape *shape = kiln_match_shape(m, mask);
    kiln_term queries = kiln_shape_dim(scores, -2), keys = kiln_shape_dim(scores, -1);
    if (!kiln_term_equal(kiln_shape_dim(shape, -2), queries) ||
        !kiln_term_equal(kiln_shape_dim(shape, -1), keys))
        return false;
    for (int i = 0; i < shape->rank - 2; i++)
        if (kiln_shape_size(shape, i) != 1)
            return false;
    if (mask->constant)
        return is_constant_triangle(mask->constant, queries.factor, keys.factor, seen, hidden);

    const kiln_node *node = mask->producer;
    if (!kiln_node_is_among(node, "Cast Equal Not Trilu Where"))
        return false;
    kiln_value *x = kiln_node_input(node, 0), *second = kiln_node_input(node, 1);
    double a = 0, b = 0;
    if (kiln_node_is(node, "Trilu")) {
        bool upper = kiln_node_int(node, "upper", 1);
        *(upper ? seen : hidden) = 0;
        return kiln_term_equal(queries, keys) && (!second || kiln_is_scalar(second, &a)) &&
               a == upper && is_uniform(x, upper ? hidden : seen);
    }
    if (!is_triangle(m, x, scores, seen, hidden))
        return false;
    if (kiln_node_is(node, "Cast"))
        return *seen + *hidden == 1 && *seen * *hidden == 0;
    if (kiln_node_is(node, "Where")) {
        if (!is_uniform(second, &a) || !is_uniform(kiln_node_input(node, 2), &b))
            return false;
        *seen = *seen != 0 ? a : b;
        *hidden = *hidden != 0 ? a : b;
        return true;
    }
    if (kiln_node_is(node, "Equal") && !is_uniform(second, &a))
        return false;
    *seen = *seen == a;
    *hidden = *hidden == a;
    return true;
}

/* Turns a step that does no more than hide the future into KILN_STEP_CAUSAL. */
static void find_causal(const kiln_match *m, kiln_score_step *step, const kiln_shape *scores,
                        bool is_first_fill)
{
    double seen, hidden;
    if (!step->mask || !is_triangle(m, step->mask, scores, &seen, &hidden))
        return;
    if (step->kind == KILN_STEP_ADD) {
        if (!is_first_fill || seen != 0 || !(hidden <= SWAMPING))
            return;
        step->number = hidden;
    } else if (seen == hidden || (seen != 0) != (step->kind == KILN_STEP_KEEP)) {
        return;
    }
    step->kind = KILN_STEP_CAUSAL;
}

/* The op has a fixed number of heads, so no mask may stretch a single one. */
static bool check_mask(kiln_match *m, const kiln_value *mask, const kiln_shape *scores)
{
    const kiln_shape *shape = kiln_match_shape(m, mask);
    if (shape->rank < 0 || shape->rank > scores->rank)
        return KILN_DECLINE(m, "the mask '%s' may have more axes than the scores", mask->name);
    if (scores->rank == 4 && shape->rank >= 3 && kiln_shape_size(scores, 1) == 1 &&
        kiln_shape_size(shape, -3) != 1)
        return KILN_DECLINE(m, "the mask '%s' may have more heads than the scores", mask->name);
    return true;
}

bool kiln_scores_describe(kiln_match *m, kiln_scores *scores, kiln_attention_spec *spec)
{
    const kiln_shape *shape = kiln_match_shape(m, kiln_node_output(scores->matmul, 0));
    for (int i = scores->step_count - 1; i >= 0; i--) {
        kiln_score_step *step = &scores->steps[i];
        if (!kiln_match_removable(m, step->input) ||
            (step->mask && !check_mask(m, step->mask, kiln_match_shape(m, step->input))))
            return false;
        if (step->kind == KILN_STEP_RESHAPE && !scores->merged_heads)
            return KILN_DECLINE(m, "the scores are reshaped");
        if (step->kind == KILN_STEP_RESHAPE)
            continue;
        bool fills = spec->has_keep || spec->causal;
        if (!spec->has_mask)
            find_causal(m, step, shape, !fills);

        if (step->kind == KILN_STEP_SCALE) {
            spec->scale *= (float)step->number;
            spec->fill *= (float)step->number;
            if (!(step->number > 0))
                return KILN_DECLINE(m, "the scores are scaled by %g", step->number);
        } else if (step->kind == KILN_STEP_ADD) {
            spec->has_mask = true;
        } else {
            if (fills && spec->fill != (float)step->number)
                return KILN_DECLINE(m, "two masks fill with different numbers");
            spec->fill = (float)step->number;
            *(step->kind == KILN_STEP_CAUSAL ? &spec->causal : &spec->has_keep) = true;
        }
    }
    return true;
}

static kiln_value *negate(kiln_node *before, kiln_value *drop)
{
    kiln_node *inverse = kiln_produced_by(drop, "Not");
    return inverse ? kiln_node_input(inverse, 0) : KILN_EMIT(before, "Not", KILN_BOOL, drop);
}

void kiln_scores_emit(const kiln_match *m, const kiln_scores *scores, kiln_node *before,
                      kiln_value *inputs[])
{
    kiln_graph *graph = before->graph;
    bool lacks_heads = !scores->merged_heads &&
                       kiln_match_shape(m, kiln_node_output(scores->matmul, 0))->rank == 3;
    kiln_value *keep = NULL, *mask = NULL;
    for (int i = scores->step_count - 1; i >= 0; i--) {
        const kiln_score_step *step = &scores->steps[i];
        kiln_value *given = step->kind == KILN_STEP_CAUSAL ? NULL : step->mask;
        if (lacks_heads && kiln_match_shape(m, given)->rank == 3)
            given = KILN_EMIT(before, "Unsqueeze", given->type.dtype, given,
                              kiln_constant_ints(graph, "heads_axis", 1, (int64_t[]){1}));

        if (step->kind == KILN_STEP_SCALE && mask) {
            mask = KILN_EMIT(before, "Mul", KILN_FLOAT32, mask,
                             kiln_constant_float(graph, "scale", (float)step->number));
        } else if (step->kind == KILN_STEP_ADD) {
            mask = mask ? KILN_EMIT(before, "Add", KILN_FLOAT32, mask, given) : given;
        } else if (given) {
            given = step->kind == KILN_STEP_DROP ? negate(before, given) : given;
            keep = keep ? KILN_EMIT(before, "And", KILN_BOOL, keep, given) : given;
            /* The op adds after it fills, so what was added before must not count there. */
            if (mask)
                mask = KILN_EMIT(before, "Where", KILN_FLOAT32, given, mask,
                                 kiln_constant_float(graph, "zero", 0));
        }
    }
    inputs[KILN_ATTENTION_KEEP] = keep;
    inputs[KILN_ATTENTION_MASK] = mask;
}
