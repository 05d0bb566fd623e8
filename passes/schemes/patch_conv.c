/* A Conv becomes a PatchConv, with scales found at run time. It loses less than a chain does, but
 * is fast only through the CPU's provider. Its statistics are the chains'. */
#include "passes/conv/conv.h"
#include "passes/schemes/int8.h"

/* Each convolution that cannot be a PatchConv costs two changes of layout. */
enum { FITS_PER_MISFIT = 4 };

static kiln_scheme_use use(const kiln_policy *policy, const kiln_model *model)
{
    const kiln_overrides *overrides = &policy->overrides;
    if (policy->device != KILN_DEVICE_CPU ||
        policy->declined_families & KILN_BIT(KILN_FAMILY_PATCH_CONV) ||
        overrides->forced & (KILN_METHOD_STATIC | KILN_METHOD_TENSOR))
        return KILN_USE_NEVER;
    if (overrides->forced & (KILN_METHOD_SCALINGS | KILN_METHOD_ROTATE) ||
        overrides->forbidden & KILN_METHOD_STATIC)
        return KILN_USE_ALWAYS;
    size_t fits = 0, misfits = 0;
    KILN_EACH_NODE (node, model)
        if (kiln_node_is(node, "Conv"))
            ++*(kiln_conv_patch_fit(node) ? &fits : &misfits);
    if (!fits || (policy->for_speed && fits < FITS_PER_MISFIT * misfits))
        return KILN_USE_NEVER;
    return policy->for_speed ? KILN_USE_IF_BETTER : KILN_USE_IN_RESERVE;
}

/* Even a weight stored narrow would take the layer out of the channels-last layout. */
static bool reserves(const kiln_layer *layer)
{
    return kiln_conv_patch_fit(layer->node) != KILN_PATCH_FITS_NOT;
}

static void candidates(const kiln_query *q, kiln_candidates *found)
{
    if (kiln_conv_patch_fit(q->layer.node) == KILN_PATCH_FITS_INT8)
        kiln_int8_candidates(q, KILN_SCALING_ROW_AFFINE, found);
}

const kiln_scheme kiln_scheme_patch_conv = {
    .name = "PatchConv",
    .precisions = KILN_BIT(KILN_PRECISION_INT8),
    .layer_kinds = KILN_BIT(KILN_LAYER_CONV),
    .methods = KILN_INT8_METHODS | KILN_METHOD_ROW | KILN_METHOD_ROW_AFFINE | KILN_METHOD_ROTATE,
    .max_effort = KILN_EFFORT_FITTED,
    .estimate = kiln_integer_estimate,
    .candidates = candidates,
    .lower = kiln_lower_convs,
    .use = use,
    .reserves = reserves,
    .alternatives = kiln_int8_alternatives,
    .make_safer = kiln_int8_use_full_range,
};
