/* IntConv, as the provider runs it. */
#include "kernels/cpu/conv.h"
#include "kernels/cpu/kernels.h"

typedef struct {
    kiln_conv_pair *weights;
} node_state;

static kiln_status pack(void *session, void *state, const kiln_op_spec *spec, size_t slot,
                        const kiln_tensor *constant, bool *taken, kiln_error *err)
{
    (void)session;
    node_state *node = state;
    *taken = slot == KILN_INT_CONV_WEIGHT;
    return *taken ? kiln_int_conv_pack(&spec->conv, constant, &node->weights, err) : KILN_OK;
}

static kiln_status run(const kiln_call *call, kiln_error *err)
{
    const node_state *node = call->state;
    const kiln_tensor *inputs = call->inputs;
    kiln_conv_geometry g;
    kiln_tensor shape;
    KILN_TRY(kiln_conv_geometry_find(&call->spec->conv, &inputs[KILN_INT_CONV_X],
                                     &inputs[KILN_INT_CONV_WEIGHT], &g, &shape, err));
    int64_t parts = call->spec->conv.per_item && g.batch ? g.batch : 1;
    g.batch /= parts;
    const float *x = inputs[KILN_INT_CONV_X].data;
    float *y = call->outputs[0].data;
    for (int64_t i = 0; i < parts; i++)
        KILN_TRY(kiln_int_conv(call, &g, x + i * kiln_conv_x_count(&g), node->weights,
                               inputs[KILN_INT_CONV_WEIGHT_MAX].data,
                               inputs[KILN_INT_CONV_BIAS].data, y + i * kiln_conv_y_count(&g),
                               err));
    return KILN_OK;
}

static void release(void *session, void *state)
{
    (void)session;
    free(((node_state *)state)->weights);
}

const kiln_kernel kiln_cpu_int_conv = {
    .state_bytes = sizeof(node_state),
    .pack = pack,
    .run = run,
    .release = release,
};
