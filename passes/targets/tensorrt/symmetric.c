/* Trained Q/DQ is often uint8, or has zero points, a Clip or an int32 bias. TensorRT takes none. */
#include "kernels/quantise/qparams.h"
#include "passes/emit.h"
#include "passes/qdq/flat.h"
#include "passes/qdq/trained.h"
#include "passes/targets/tensorrt/rules.h"

static bool is_symmetric(const kiln_affine *affine)
{
    for (size_t i = 0; affine->zero && i < kiln_tensor_count(affine->zero); i++)
        if (kiln_tensor_get_int(affine->zero, i))
            return false;
    return affine->dtype == KILN_INT8;
}

static int steps_of(const kiln_affine *up, const kiln_tensor *values, size_t index)
{
    return (int)kiln_tensor_get_int(values, index) - kiln_affine_zero(up, values, index);
}

static kiln_value *real_constant(const kiln_value *quantised, const kiln_affine *up)
{
    const kiln_tensor *values = quantised->constant;
    kiln_value *real =
        kiln_constant_derive(quantised, "real", kiln_tensor_like(values, KILN_FLOAT32, NULL));
    for (size_t i = 0, count = kiln_tensor_count(values); i < count; i++)
        ((float *)real->constant->data)[i] =
            (float)steps_of(up, values, i) * kiln_affine_scale(up, values, i);
    return real;
}

/* The trained scales stay if every value fits int8 without its zero point. */
static bool remake_weight(kiln_node *node, const kiln_affine *up)
{
    const kiln_value *old = kiln_node_input(node, 0);
    const kiln_tensor *values = old->constant;
    kiln_value *stored =
        kiln_constant_derive(old, "int8", kiln_tensor_like(values, KILN_INT8, NULL));
    kiln_value *scales = kiln_node_input(node, 1);
    bool fits = true;
    for (size_t i = 0, count = kiln_tensor_count(values); fits && i < count; i++) {
        int steps = steps_of(up, values, i);
        fits = steps >= INT8_MIN && steps <= INT8_MAX;
        ((int8_t *)stored->constant->data)[i] = (int8_t)steps;
    }
    if (!fits) {
        const kiln_tensor *real = real_constant(old, up)->constant;
        int axis = kiln_tensor_count(up->scale) == 1 ? KILN_WHOLE_TENSOR
                                                     : (int)(up->axis + real->rank) % real->rank;
        kiln_qparams qparams;
        if (!kiln_qparams_choose(real, KILN_INT8, axis, &qparams))
            return false;
        kiln_qparams_apply(&qparams, real, stored->constant->data);
        scales = kiln_constant_derive(old, "scale",
                                      kiln_tensor_like(up->scale, KILN_FLOAT32, qparams.scales));
        free(qparams.scales);
    }
    kiln_node_set_input(node, 0, stored);
    kiln_node_set_input(node, 1, scales);
    kiln_node_set_input(
        node, 2, kiln_constant_derive(old, "zero", kiln_tensor_like(up->scale, KILN_INT8, NULL)));
    return true;
}

static bool remake_constant(kiln_node *node, const kiln_affine *up)
{
    kiln_value *y = kiln_node_output(node, 0);
    bool has_clip = kiln_produced_by(kiln_node_input(node, 0), "Clip") != NULL;
    if (is_symmetric(up) && !has_clip)
        return false;
    kiln_trained_store_quantised(y);
    if (up->dtype != KILN_INT32)
        return remake_weight(node, up);
    kiln_value_replace_uses(y, real_constant(kiln_node_input(node, 0), up));
    return true;
}

/* The ends of the old grid may be all that is left of a Relu, so a Clip keeps them. */
static bool remake_activation(kiln_node *node, const kiln_affine *up)
{
    kiln_affine down;
    const kiln_value *quantised = kiln_node_input(node, 0);
    kiln_value *x = kiln_affine_read_quantiser(quantised, &down);
    if (!x || kiln_tensor_count(up->scale) > 1 || kiln_tensor_count(down.scale) > 1 ||
        (is_symmetric(up) && is_symmetric(&down) && !kiln_produced_by(quantised, "Clip")))
        return false;
    float step = kiln_affine_scale(up, up->scale, 0);
    int zero = kiln_affine_zero(up, up->scale, 0);
    if (step != kiln_affine_scale(&down, down.scale, 0) ||
        zero != kiln_affine_zero(&down, down.scale, 0))
        return false;

    kiln_range ends = {step * (float)(down.least - zero), step * (float)(down.greatest - zero)};
    bool fits = down.least - zero >= INT8_MIN && down.greatest - zero <= INT8_MAX;
    if (down.least - zero != INT8_MIN || down.greatest - zero != INT8_MAX)
        x = KILN_EMIT(node, "Clip", KILN_FLOAT32, x,
                      kiln_constant_float(node->graph, "low", ends.min),
                      kiln_constant_float(node->graph, "high", ends.max));
    kiln_value *y = kiln_flat_emit_pair(node, x, KILN_INT8, ends);
    if (fits) {
        kiln_node_set_input(y->producer, 1, kiln_node_input(node, 1));
        kiln_node_set_input(kiln_node_input(y->producer, 0)->producer, 1, kiln_node_input(node, 1));
    }
    kiln_node_set_output(y->producer, 0, kiln_node_output(node, 0));
    kiln_node_remove(node);
    return true;
}

static bool make_symmetric(kiln_match *m, kiln_node *node)
{
    kiln_affine up;
    if (!kiln_affine_read(node, "DequantizeLinear", &up))
        return false;
    bool is_remade = kiln_trained_constant(kiln_node_output(node, 0))
                         ? remake_constant(node, &up)
                         : remake_activation(node, &up);
    if (is_remade)
        kiln_model_note(m->model, m->rule->name, node, "its trained grid was made symmetric int8");
    return is_remade;
}

const kiln_rule kiln_make_symmetric = {"make-symmetric", "DequantizeLinear", make_symmetric};
