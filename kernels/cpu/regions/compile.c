/* A region that the runtime has made one node: its net, and its runs. */
#include <string.h>

#include "kernels/cpu/regions/regions.h"
#include "kernels/cpu/regions/translate.h"

typedef struct {
    OrtNodeComputeInfo base;
    void *session;
    kiln_net *net;
    size_t *inputs; /* The node's input for each port. Outputs have the node's own numbers. */
    size_t calls[KILN_FAMILY_COUNT];
} region;

static kiln_status from_runtime(OrtStatus *status, kiln_error *err)
{
    if (!status)
        return KILN_OK;
    kiln_fail(err, KILN_ERR_RUNTIME, "%s", kiln_ort->GetErrorMessage(status));
    kiln_ort->ReleaseStatus(status);
    return KILN_ERR_RUNTIME;
}

static kiln_status input(const kiln_call *call, size_t port, kiln_tensor *tensor, kiln_error *err)
{
    const region *r = call->state;
    const OrtValue *value;
    KILN_TRY(from_runtime(kiln_ort->KernelContext_GetInput(call->runtime, r->inputs[port], &value),
                          err));
    return from_runtime(kiln_ort_tensor(value, tensor), err);
}

static kiln_status output(const kiln_call *call, size_t port, kiln_tensor *tensor, kiln_error *err)
{
    return from_runtime(kiln_ort_output(call->runtime, port, tensor), err);
}

static OrtStatus *compute(OrtNodeComputeInfo *base, void *state, OrtKernelContext *context)
{
    (void)state;
    region *r = (region *)base;
    for (kiln_family family = 0; family < KILN_FAMILY_COUNT; family++)
        kiln_count_calls(family, r->calls[family]);
    kiln_call call = {.session = r->session,
                      .state = r,
                      .parallel_for = kiln_ort_parallel_for,
                      .runtime = context};
    kiln_error err;
    return kiln_ort_status(kiln_net_run(r->net, &call, &(kiln_net_ports){input, output}, &err),
                           &err);
}

static OrtStatus *not_as_claimed(void)
{
    return kiln_ort->CreateStatus(ORT_FAIL, "a region of convolutions is not as Kiln claimed it");
}

static OrtStatus *connect_ports(region *r, kiln_translation *t, const OrtNode *fused)
{
    kiln_region_node n;
    if (!kiln_region_node_read(fused, t->arena, &n))
        return not_as_claimed();
    r->inputs = kiln_alloc(t->ports.count + 1, sizeof *r->inputs);
    for (size_t port = 0; port < t->ports.count; port++) {
        size_t *slot = &r->inputs[port];
        while (*slot < n.input_count &&
               strcmp(kiln_region_name(n.inputs[*slot]), t->ports.items[port]) != 0)
            ++*slot;
        if (*slot == n.input_count)
            return not_as_claimed();
    }
    for (size_t slot = 0; slot < n.output_count; slot++) {
        const kiln_region_value *y = kiln_map_get(&t->made, kiln_region_name(n.outputs[slot]));
        if (!y)
            return not_as_claimed();
        kiln_net_output(t->net, slot, y->layout, y->tensor);
    }
    return NULL;
}

static OrtStatus *make_net(region *r, kiln_translation *t, const OrtGraph *graph,
                           const OrtNode *fused)
{
    size_t count;
    KILN_ORT_TRY(kiln_ort->Graph_GetNumNodes(graph, &count));
    const OrtNode **nodes = kiln_arena_alloc(t->arena, count, sizeof *nodes);
    KILN_ORT_TRY(kiln_ort->Graph_GetNodes(graph, nodes, count));
    for (size_t i = 0; i < count; i++)
        if (!kiln_translate(t, nodes[i]))
            return not_as_claimed();
    KILN_ORT_TRY(connect_ports(r, t, fused));
    memcpy(r->calls, t->calls, sizeof r->calls);
    r->net = t->net, t->net = NULL;
    kiln_error err;
    return kiln_ort_status(kiln_net_finish(r->net, r->session, &err), &err);
}

static void release(OrtEp *ep, OrtNodeComputeInfo **regions, size_t count)
{
    (void)ep;
    for (size_t i = 0; i < count; i++) {
        region *r = (region *)regions[i];
        if (!r)
            continue;
        kiln_net_destroy(r->net);
        free(r->inputs);
        free(r);
        regions[i] = NULL;
    }
}

static OrtStatus *compile(OrtEp *ep, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                          OrtNodeComputeInfo **regions, OrtNode **context_nodes)
{
    (void)context_nodes;
    for (size_t i = 0; i < count; i++) {
        region *r = kiln_alloc(1, sizeof *r);
        r->base = kiln_ort_compiled_node(compute);
        r->session = kiln_provider_session(ep);
        regions[i] = &r->base;
        kiln_translation t = kiln_translation_begin();
        OrtStatus *status = make_net(r, &t, graphs[i], fused[i]);
        kiln_translation_end(&t);
        if (status) {
            release(ep, regions, i + 1);
            return status;
        }
    }
    return NULL;
}

void kiln_regions_extend_ep(OrtEp *ep)
{
    ep->Compile = compile;
    ep->ReleaseNodeComputeInfos = release;
}
