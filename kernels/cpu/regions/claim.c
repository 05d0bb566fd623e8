/* Which nodes make a region.
 *
 * Regions are numbered, and a node joins the first that can run after all of its inputs. What the
 * runtime computes from one region's results can go only to a later one, so no path leaves a region
 * and comes back. */
#include "kernels/cpu/regions/regions.h"
#include "kernels/cpu/regions/translate.h"

typedef struct {
    kiln_translation translation;
    KILN_VECTOR(const OrtNode *) nodes;
} region;

/* Of a value: the first region that can read it, and the first that can read what the runtime makes
 * of it. */
typedef struct {
    size_t directly, through_runtime;
} readiness;

typedef struct {
    kiln_arena *arena;
    kiln_map values;
    KILN_VECTOR(region) regions;
} partition;

static void wait_for(const partition *p, const OrtValueInfo *const *values, size_t count,
                     readiness *ready)
{
    for (size_t i = 0; i < count; i++) {
        const char *name = kiln_region_name(values[i]);
        const readiness *own = name ? kiln_map_get(&p->values, name) : NULL;
        if (own)
            *ready = (readiness){KILN_MAX(ready->directly, own->directly),
                                 KILN_MAX(ready->through_runtime, own->through_runtime)};
    }
}

static OrtStatus *wait_for_inputs(const partition *p, const kiln_region_node *n, readiness *ready)
{
    size_t count;
    KILN_ORT_TRY(kiln_ort->Node_GetNumImplicitInputs(n->node, &count));
    const OrtValueInfo **captured = kiln_arena_alloc(p->arena, count + 1, sizeof *captured);
    KILN_ORT_TRY(kiln_ort->Node_GetImplicitInputs(n->node, captured, count));
    wait_for(p, captured, count, ready);
    wait_for(p, n->inputs, n->input_count, ready);
    return NULL;
}

static bool joins(partition *p, size_t number, const OrtNode *node)
{
    while (p->regions.count <= number)
        KILN_PUSH(p->regions, (region){.translation = kiln_translation_begin()});
    region *r = &p->regions.items[number];
    if (!kiln_translate(&r->translation, node))
        return false;
    KILN_PUSH(r->nodes, node);
    return true;
}

static OrtStatus *place(partition *p, const OrtNode *node, bool is_offered, bool *is_claimed)
{
    kiln_region_node n;
    const char *domain, *owner = NULL;
    readiness *ready = kiln_arena_alloc(p->arena, 1, sizeof *ready);
    if (!kiln_region_node_read(node, p->arena, &n))
        return kiln_ort->CreateStatus(ORT_FAIL, "Kiln cannot read a node's inputs and outputs");
    KILN_ORT_TRY(wait_for_inputs(p, &n, ready));
    KILN_ORT_TRY(kiln_ort->Node_GetDomain(node, &domain));
    KILN_ORT_TRY(kiln_ort->Node_GetEpName(node, &owner));

    size_t number = ready->directly;
    *is_claimed = (is_offered || !domain[0]) && !(owner && owner[0]) && joins(p, number, node);
    *ready = *is_claimed ? (readiness){number, number + 1}
                         : (readiness){ready->through_runtime, ready->through_runtime};
    for (size_t i = 0; i < n.output_count; i++)
        if (kiln_region_name(n.outputs[i]))
            kiln_map_put(&p->values, kiln_region_name(n.outputs[i]), ready);
    return NULL;
}

OrtStatus *kiln_claim_regions(const OrtNode *const *nodes, size_t count, const bool *is_offered,
                              bool *is_claimed, OrtEpGraphSupportInfo *support)
{
    const OrtNodeFusionOptions options = {.ort_version_supported = ORT_API_VERSION,
                                          .drop_constant_initializers = true};
    partition p = {.arena = kiln_arena_create()};
    OrtStatus *status = NULL;
    for (size_t i = 0; i < count && !status; i++)
        status = place(&p, nodes[i], is_offered[i], &is_claimed[i]);
    KILN_EACH (r, p.regions) {
        if (!status && r->nodes.count)
            status = kiln_ort_ep->EpGraphSupportInfo_AddNodesToFuse(support, r->nodes.items,
                                                                    r->nodes.count, &options);
        kiln_translation_end(&r->translation);
        free((void *)r->nodes.items);
    }
    free(p.regions.items);
    kiln_map_free(&p.values);
    kiln_arena_destroy(p.arena);
    return status;
}
