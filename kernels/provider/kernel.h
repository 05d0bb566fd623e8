/* A fused op's kernel, as the provider glue sees it. Nothing here knows ONNX Runtime. */
#ifndef KILN_KERNELS_PROVIDER_KERNEL_H
#define KILN_KERNELS_PROVIDER_KERNEL_H

#include "kernels/reference/shapes.h"

typedef void kiln_task(void *context, size_t index);

/* One run of one node. */
typedef struct kiln_call {
    const kiln_op_spec *spec;

    /* By slot, checked by the op's `resolve`. An input that `pack` took keeps its shape and has no
     * data. */
    const kiln_tensor *inputs;
    kiln_tensor *outputs; /* Allocated, and the first is not empty. */

    void *session; /* From the provider's `open`. */
    void *state;   /* The node's own: `state_bytes`, zeroed at first. */

    /* Runs task(context, i) for each i below `count`, on the runtime's threads, and waits. */
    void (*parallel_for)(const struct kiln_call *call, kiln_task *task, void *context,
                         size_t count);
    void *runtime; /* The OrtKernelContext. */
    void *group;   /* From kiln_grouping's `begin`, or NULL for a node that runs alone. */
} kiln_call;

/* A provider's kernel for one family. It gets the variants for which kiln_op_has_kernel says yes.
 */
typedef struct {
    size_t state_bytes;

    /* Optional. Sees each input that the op table calls constant once, before the first run and
     * before `resolve` has checked it. Set `taken` if the original is no longer needed. */
    kiln_status (*pack)(void *session, void *state, const kiln_op_spec *spec, size_t slot,
                        const kiln_tensor *constant, bool *taken, kiln_error *err);

    /* May be called from several threads at once. */
    kiln_status (*run)(const kiln_call *call, kiln_error *err);

    /* Optional. Frees what `state` holds. */
    void (*release)(void *session, void *state);
} kiln_kernel;

/* How a provider runs neighbouring fused nodes as one. Each still goes through its kernel, in
 * order, but the tensors between them are the provider's own, so it may leave work for a later
 * node. */
typedef struct {
    bool (*joins)(const kiln_op_spec *spec);

    /* Points a constant at a copy on the device, and frees such a copy. */
    kiln_status (*keep)(void *session, kiln_tensor *constant, kiln_error *err);
    void (*drop)(void *session, void *data);

    /* Around one run of a group. */
    void *(*begin)(void *session);
    kiln_status (*end)(void *session, void *group, kiln_error *err);

    /* Gives data, until `end`, to a tensor that stays within the group. */
    void (*allocate)(void *group, kiln_tensor *tensor, size_t reader_count);
} kiln_grouping;

#endif
