/* Neighbouring fused nodes that the runtime has made one node, as kiln_grouping describes. */
#include <string.h>

#include "kernels/provider/glue.h"

enum {
    MAX_INPUTS = KILN_MAX_GROUP_NODES * KILN_OP_MAX_INPUTS,
    MAX_OUTPUTS = KILN_MAX_GROUP_NODES * KILN_OP_MAX_OUTPUTS,
    NONE = -1,
};

/* With neither an input nor a result, it is the constant, or absent if that has no type. */
typedef struct {
    int input;            /* Of the group; or NONE. */
    int result;           /* Of an earlier member; or NONE. */
    kiln_tensor constant; /* On the device. It has no data if the kernel packed it. */
} operand;

typedef struct {
    int output; /* Of the group; or NONE. */
    size_t reader_count;
} result;

typedef struct {
    kiln_op_spec spec;
    const kiln_kernel *kernel;
    void *state;
    operand operands[KILN_OP_MAX_INPUTS];
} member;

typedef struct {
    OrtNodeComputeInfo base;
    void *session;
    size_t count;
    member members[KILN_MAX_GROUP_NODES];
    result results[MAX_OUTPUTS]; /* KILN_OP_MAX_OUTPUTS for each member. */
} group;

/* The values that an operand may be, while a group is compiled. */
typedef struct {
    const OrtValueInfo *inputs[MAX_INPUTS], *outputs[MAX_OUTPUTS], *results[MAX_OUTPUTS];
} scope;

static int find(const OrtValueInfo *const *values, int count, const OrtValueInfo *wanted)
{
    const char *name, *other;
    if (!kiln_ort_ok(kiln_ort->GetValueInfoName(wanted, &name)))
        return NONE;
    for (int i = 0; i < count; i++)
        if (values[i] && kiln_ort_ok(kiln_ort->GetValueInfoName(values[i], &other)) &&
            strcmp(name, other) == 0)
            return i;
    return NONE;
}

static OrtStatus *keep_constant(group *g, member *m, size_t slot, const OrtValueInfo *info)
{
    const kiln_grouping *grouping = kiln_this_provider.grouping;
    const OrtValue *value;
    kiln_tensor constant;
    kiln_error err;
    KILN_ORT_TRY(kiln_ort->ValueInfo_GetInitializerValue(info, &value));
    KILN_ORT_TRY(kiln_ort_tensor(value, &constant));
    KILN_ORT_TRY(kiln_ort_status(grouping->keep(g->session, &constant, &err), &err));
    m->operands[slot].constant = constant;

    bool taken = false;
    if (m->kernel->pack && kiln_op_family_of(m->spec.family)->inputs[slot].is_constant)
        KILN_ORT_TRY(kiln_ort_status(
            m->kernel->pack(g->session, m->state, &m->spec, slot, &constant, &taken, &err), &err));
    if (taken) {
        grouping->drop(g->session, constant.data);
        m->operands[slot].constant.data = NULL;
    }
    return NULL;
}

/* The node was examined when it was claimed. */
static OrtStatus *add_member(group *g, const OrtNode *node, scope *names)
{
    member *m = &g->members[g->count];
    const char *op_type;
    char body[KILN_BODY_TEXT_BYTES];
    KILN_ORT_TRY(kiln_ort->Node_GetOperatorType(node, &op_type));
    if (!kiln_op_family_from_type(op_type, &m->spec.family) ||
        !kiln_spec_from_node(node, &m->spec, body))
        return kiln_ort->CreateStatus(ORT_INVALID_GRAPH, "Kiln has no kernel for this variant");
    const kiln_op_family *family = kiln_op_family_of(m->spec.family);
    size_t first_result = g->count++ * KILN_OP_MAX_OUTPUTS;
    m->kernel = kiln_this_provider.kernel_for(m->spec.family);
    m->state = kiln_alloc(1, m->kernel->state_bytes);

    const OrtValueInfo *inputs[KILN_OP_MAX_INPUTS];
    KILN_ORT_TRY(kiln_ort->Node_GetInputs(node, inputs, KILN_COUNT(inputs)));
    for (size_t slot = 0; slot < KILN_OP_MAX_INPUTS; slot++) {
        operand *o = &m->operands[slot];
        o->input = o->result = NONE;
        if (slot >= family->input_count || !family->has_input(&m->spec, slot))
            continue;
        bool is_constant;
        KILN_ORT_TRY(kiln_ort->ValueInfo_IsConstantInitializer(inputs[slot], &is_constant));
        if (is_constant)
            KILN_ORT_TRY(keep_constant(g, m, slot, inputs[slot]));
        else if ((o->result = find(names->results, MAX_OUTPUTS, inputs[slot])) != NONE)
            g->results[o->result].reader_count++;
        else
            o->input = find(names->inputs, MAX_INPUTS, inputs[slot]);
    }
    KILN_ORT_TRY(
        kiln_ort->Node_GetOutputs(node, names->results + first_result, KILN_OP_MAX_OUTPUTS));
    for (size_t i = first_result; i < first_result + family->output_count(&m->spec); i++)
        g->results[i].output = find(names->outputs, MAX_OUTPUTS, names->results[i]);
    return NULL;
}

static OrtStatus *add_members(group *g, const OrtGraph *graph, const OrtNode *fused)
{
    scope names = {0};
    const OrtNode *nodes[KILN_MAX_GROUP_NODES];
    size_t count;
    KILN_ORT_TRY(kiln_ort->Node_GetInputs(fused, names.inputs, MAX_INPUTS));
    KILN_ORT_TRY(kiln_ort->Node_GetOutputs(fused, names.outputs, MAX_OUTPUTS));
    KILN_ORT_TRY(kiln_ort->Graph_GetNumNodes(graph, &count));
    KILN_ORT_TRY(kiln_ort->Graph_GetNodes(graph, nodes, KILN_COUNT(nodes)));
    for (size_t i = 0; i < count; i++)
        KILN_ORT_TRY(add_member(g, nodes[i], &names));
    return NULL;
}

static OrtStatus *run_member(const group *g, size_t index, kiln_tensor *results,
                             OrtKernelContext *context, void *run)
{
    const member *m = &g->members[index];
    kiln_tensor inputs[KILN_OP_MAX_INPUTS], *outputs = results + index * KILN_OP_MAX_OUTPUTS;
    for (size_t slot = 0; slot < KILN_OP_MAX_INPUTS; slot++) {
        const operand *o = &m->operands[slot];
        inputs[slot] = o->result == NONE ? o->constant : results[o->result];
        if (o->input == NONE)
            continue;
        const OrtValue *value;
        KILN_ORT_TRY(kiln_ort->KernelContext_GetInput(context, (size_t)o->input, &value));
        KILN_ORT_TRY(kiln_ort_tensor(value, &inputs[slot]));
    }
    const kiln_op_family *family = kiln_op_family_of(m->spec.family);
    kiln_error err;
    KILN_ORT_TRY(kiln_ort_status(family->resolve(&m->spec, inputs, outputs, &err), &err));
    for (size_t i = 0; i < family->output_count(&m->spec); i++) {
        const result *r = &g->results[index * KILN_OP_MAX_OUTPUTS + i];
        if (r->output == NONE)
            kiln_this_provider.grouping->allocate(run, &outputs[i], r->reader_count);
        else
            KILN_ORT_TRY(kiln_ort_output(context, (size_t)r->output, &outputs[i]));
    }
    return kiln_call_kernel(m->kernel, (kiln_call){.spec = &m->spec,
                                                   .inputs = inputs,
                                                   .outputs = outputs,
                                                   .session = g->session,
                                                   .state = m->state,
                                                   .runtime = context,
                                                   .group = run});
}

static OrtStatus *compute(OrtNodeComputeInfo *base, void *state, OrtKernelContext *context)
{
    (void)state;
    const group *g = (const group *)base;
    const kiln_grouping *grouping = kiln_this_provider.grouping;
    kiln_tensor results[MAX_OUTPUTS];
    OrtStatus *status = NULL;
    void *run = grouping->begin(g->session);
    for (size_t i = 0; i < g->count && !status; i++)
        status = run_member(g, i, results, context, run);
    kiln_error err;
    kiln_status ended = grouping->end(g->session, run, &err);
    return status ? status : kiln_ort_status(ended, &err);
}

static void release_groups(OrtEp *ep, OrtNodeComputeInfo **groups, size_t count)
{
    (void)ep;
    for (size_t i = 0; i < count; i++) {
        group *g = (group *)groups[i];
        for (size_t index = 0; g && index < g->count; index++) {
            member *m = &g->members[index];
            if (m->kernel->release)
                m->kernel->release(g->session, m->state);
            for (size_t slot = 0; slot < KILN_OP_MAX_INPUTS; slot++)
                kiln_this_provider.grouping->drop(g->session, m->operands[slot].constant.data);
            free(m->state);
        }
        free(g);
        groups[i] = NULL;
    }
}

static OrtStatus *compile(OrtEp *ep, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                          OrtNodeComputeInfo **groups, OrtNode **context_nodes)
{
    (void)context_nodes;
    for (size_t i = 0; i < count; i++) {
        group *g = kiln_alloc(1, sizeof *g);
        g->base = kiln_ort_compiled_node(compute);
        g->session = kiln_provider_session(ep);
        groups[i] = &g->base;
        OrtStatus *status = add_members(g, graphs[i], fused[i]);
        if (status) {
            release_groups(ep, groups, i + 1);
            return status;
        }
    }
    return NULL;
}

void kiln_groups_extend_ep(OrtEp *ep)
{
    ep->Compile = compile;
    ep->ReleaseNodeComputeInfos = release_groups;
}
