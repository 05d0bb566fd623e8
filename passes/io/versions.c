/* Models stamped with a later opset or IR version than the runtime and libonnx know. */
#include <inttypes.h>

#include "passes/io/libonnx.h"
#include "passes/io/proto.h"
#include "passes/match.h"

/* Up to this one, a later version of an op only takes more types, ranks or attributes, which the
 * earlier version refuses. The exceptions are here. */
enum { LAST_REVIEWED_OPSET = 29, LAST_REVIEWED_IR_VERSION = 14 };
static const struct {
    const char *ops;
    int64_t changed_in;
} changes[] = {{"HammingWindow MeanVarianceNormalization", 29}};

int64_t kiln_ir_version_for(int64_t opset)
{
    enum { OF_OPSET_22 = 10 }; /* Each later opset came with a version of its own. */
    return OF_OPSET_22 + KILN_MIN(KILN_MAX(opset, 22), KILN_MAX_OPSET) - 22;
}

static bool is_unchanged(const kiln_node *node, int64_t opset)
{
    for (size_t i = 0; i < KILN_COUNT(changes); i++)
        if (opset >= changes[i].changed_in && kiln_node_is_among(node, changes[i].ops))
            return false;
    return *node->domain || kiln_libonnx_knows(node->op_type, KILN_MAX_OPSET) ||
           kiln_node_is(node, "SimplifiedLayerNormalization");
}

static kiln_status restamp_opset(kiln_model *model, kiln_error *err)
{
    int64_t opset = model->opset;
    model->opset = KILN_MAX_OPSET;
    for (size_t i = 0; i < model->origin->n_functions; i++) {
        const Onnx__FunctionProto *function = model->origin->functions[i];
        for (size_t j = 0; j < function->n_opset_import; j++)
            if (kiln_is_standard_domain(function->opset_import[j]->domain))
                function->opset_import[j]->version =
                    KILN_MIN(function->opset_import[j]->version, KILN_MAX_OPSET);
    }
    KILN_TRY(kiln_model_inline_functions(model, err));
    KILN_EACH_NODE (node, model) {
        if (!is_unchanged(node, opset))
            return kiln_fail(err, KILN_ERR_INPUT, "%s is new or has changed since opset %d",
                             node->op_type, KILN_MAX_OPSET);
        if (kiln_node_is(node, "Range")) /* It matters only for types that are new. */
            kiln_node_remove_attribute(node, "stash_type");
    }
    return kiln_model_check_operands(model, err);
}

kiln_status kiln_model_restamp(kiln_model *model, bool *is_changed, kiln_error *err)
{
    int64_t opset = model->opset, ir_version = kiln_model_ir_version(model);
    /* The runtime's own refusal says enough of a version that is later still. */
    *is_changed = opset <= LAST_REVIEWED_OPSET && ir_version <= LAST_REVIEWED_IR_VERSION &&
                  (opset > KILN_MAX_OPSET || ir_version > kiln_ir_version_for(KILN_MAX_OPSET));
    if (!*is_changed || opset <= KILN_MAX_OPSET)
        return KILN_OK;
    if (restamp_opset(model, err) != KILN_OK)
        return kiln_fail(err, err->status,
                         "the model is of opset %" PRId64 ", and %.800s; export it with opset %d "
                         "or an earlier one",
                         opset, err->message, KILN_MAX_OPSET);
    kiln_model_note(model, "repair", NULL,
                    "opset %" PRId64 " is read as %d, since the model's ops mean the same there",
                    opset, KILN_MAX_OPSET);
    return KILN_OK;
}
