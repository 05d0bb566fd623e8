/* A convolution's constants, as the loops take them. */
#ifndef KILN_KERNELS_CPU_NET_CONV_H
#define KILN_KERNELS_CPU_NET_CONV_H

#include "kernels/cpu/net/steps.h"

/* A conv step's inputs. Only a step that absorbs a map has the last. */
enum { KILN_CONV_STEP_X, KILN_CONV_STEP_EXTREMES, KILN_CONV_STEP_RESIDUAL };

struct kiln_net_conv_data {
    kiln_op_spec spec;
    kiln_tensor constants[KILN_OP_MAX_INPUTS]; /* Their data lasts until it is packed. */
    size_t groups, inputs, outputs, taps;      /* Channels are counted over all groups. */
    bool is_depthwise;
    bool joins; /* The taps along a line are one run. */

    /* Groups that are narrower than a vector are merged, with zeros between their weights. Each
     * merged group has a matrix. */
    kiln_packed_weights *matrices;
    size_t matrix_count, run_bytes;

    uint32_t pad;
    kiln_convolution loop; /* All that does not depend on the block. */
};

kiln_status kiln_net_conv_pack(kiln_net *net, kiln_net_conv_data *conv, kiln_cpu_session *session,
                               kiln_error *err);

/* What a run reads of its weights. */
size_t kiln_net_conv_weight_bytes(const kiln_net_conv_data *conv);

/* Can the step make some of its channels alone, at little more cost? */
bool kiln_net_conv_splits(const kiln_net_conv_data *conv);

/* Can the convolution apply the map to its result, before it stores it? */
bool kiln_net_conv_absorbs(const kiln_net_conv_data *conv, const kiln_elementwise *map);

#endif
