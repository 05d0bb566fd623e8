/* A QuantConv or a PatchConv that is in no region, such as one in a subgraph: a net of one op,
 * made in its first run. */
#include <stdatomic.h>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/net/net.h"

typedef struct {
    _Atomic(kiln_net *) net;
} node_state;

static kiln_status input(const kiln_call *call, size_t slot, kiln_tensor *tensor, kiln_error *err)
{
    (void)err;
    *tensor = call->inputs[slot];
    return KILN_OK;
}

static kiln_status output(const kiln_call *call, size_t slot, kiln_tensor *tensor, kiln_error *err)
{
    if (!kiln_tensor_same_shape(tensor, &call->outputs[slot]))
        return kiln_fail(err, KILN_ERR_INPUT, "a residual has more channels than its convolution");
    tensor->data = call->outputs[slot].data;
    return KILN_OK;
}

static kiln_status make_net(const kiln_call *call, node_state *node, kiln_error *err)
{
    kiln_net_signature s;
    KILN_TRY(kiln_net_conv_signature(call->spec, call->inputs, &s, err));
    kiln_net *net = kiln_net_create(), *none = NULL;
    int x = kiln_net_input(net, 0, s.layout, s.dtype, s.inputs, false), residual = 0;
    if (call->spec->family == KILN_FAMILY_PATCH_CONV && call->spec->patch.has_residual)
        residual = kiln_net_input(net, KILN_PATCH_RESIDUAL, s.layout, s.dtype, s.outputs, true);
    kiln_net_output(net, 0, s.layout, kiln_net_conv(net, call->spec, call->inputs, x, residual));
    kiln_status status = kiln_net_finish(net, call->session, err);
    if (status != KILN_OK || !atomic_compare_exchange_strong(&node->net, &none, net))
        kiln_net_destroy(net);
    return status;
}

static kiln_status run(const kiln_call *call, kiln_error *err)
{
    node_state *node = call->state;
    if (!node->net)
        KILN_TRY(make_net(call, node, err));
    return kiln_net_run(node->net, call, &(kiln_net_ports){input, output}, err);
}

static void release(void *session, void *state)
{
    (void)session;
    kiln_net_destroy(((node_state *)state)->net);
}

const kiln_kernel kiln_cpu_lone_conv = {
    .state_bytes = sizeof(node_state),
    .run = run,
    .release = release,
};
