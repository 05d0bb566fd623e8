/* The glue that makes a table of kernels an ONNX Runtime plugin provider.
 *
 * A provider library links the object library kiln_provider and defines `kiln_this_provider`. The
 * glue exports the entry points and those of exports.h, registers the kernels, picks the nodes,
 * decodes their attributes, checks their inputs and allocates their outputs. */
#ifndef KILN_KERNELS_PROVIDER_PROVIDER_H
#define KILN_KERNELS_PROVIDER_PROVIDER_H

#include <onnxruntime_c_api.h>

#include "kernels/provider/exports.h"
#include "kernels/provider/kernel.h"

typedef struct {
    const char *name;
    kiln_device device;
    const kiln_kernel *(*kernel_for)(kiln_family family); /* NULL where it has none. */

    /* As in exports.h. Devices are numbered from 0, without gaps. */
    kiln_status (*probe)(int index, char description[KILN_DEVICE_DESCRIPTION_BYTES],
                         kiln_error *err);
    kiln_status (*self_check)(int index, char paths[KILN_DEVICE_DESCRIPTION_BYTES],
                              kiln_error *err);

    /* What one session's nodes share. It outlives them. */
    kiln_status (*open)(int index, const OrtSessionOptions *options, void **session,
                        kiln_error *err);
    void (*close)(void *session);

    /* The rest may be NULL. */

    const kiln_grouping *grouping;

    bool (*has_dot_product)(void); /* As in exports.h. */

    /* Is the runtime faster at a whole family, on this machine? */
    bool (*declines)(kiln_family family);

    /* Is it at this node? `inputs` have no data, and ranks and sizes that are negative unless the
     * model fixes them. */
    bool (*declines_node)(const kiln_op_spec *spec, const kiln_tensor *inputs);

    /* Sees the nodes of a model's main graph, in order, and claims those that it compiles together,
     * standard ones included. It sets `is_claimed` for each. A fused node `is_offered` if the
     * provider would take it alone. `extend_ep` must set Compile. */
    OrtStatus *(*claim_regions)(const OrtNode *const *nodes, size_t count, const bool *is_offered,
                                bool *is_claimed, OrtEpGraphSupportInfo *support);

    /* For device memory: set the factory's allocator and transfer functions, add a device's
     * allocator info, and set the provider's OnRunStart, OnRunEnd and the like. */
    void (*extend_factory)(OrtEpFactory *factory);
    OrtStatus *(*extend_device)(int index, OrtEpDevice *device);
    void (*extend_ep)(OrtEp *ep);

    /* For standard ops: register their kernels, and claim those to take among the nodes of `graph`
     * outside ai.kiln. The runtime asks several times, and the last answer stands. */
    OrtStatus *(*add_standard_kernels)(OrtKernelRegistry *registry);
    OrtStatus *(*claim_standard_nodes)(void *session, const OrtGraph *graph,
                                       const OrtNode *const *nodes, size_t count,
                                       OrtEpGraphSupportInfo *support);
} kiln_provider;

extern const kiln_provider kiln_this_provider;

/* Those of the runtime that loaded the library. */
extern const OrtApi *kiln_ort;
extern const OrtEpApi *kiln_ort_ep;

/* Returns early with the runtime's status. Only for functions that hold nothing to release. */
#define KILN_ORT_TRY(call)                                                                         \
    do {                                                                                           \
        OrtStatus *tried = (call);                                                                 \
        if (tried)                                                                                 \
            return tried;                                                                          \
    } while (0)

/* Did a call succeed? Releases its status. */
bool kiln_ort_ok(OrtStatus *status);

/* NULL for KILN_OK; otherwise the runtime's form of `err`. */
OrtStatus *kiln_ort_status(kiln_status status, const kiln_error *err);

/* The first member of a compiled node, which is its own state. */
typedef OrtStatus *kiln_ort_compute(OrtNodeComputeInfo *node, void *state, OrtKernelContext *);
OrtNodeComputeInfo kiln_ort_compiled_node(kiln_ort_compute *compute);

/* A view of `value`. NULL, an absent input, gives the type KILN_DTYPE_UNKNOWN. */
OrtStatus *kiln_ort_tensor(const OrtValue *value, kiln_tensor *tensor);

/* Allocates output `index` in the shape of `tensor`, and sets its data. */
OrtStatus *kiln_ort_output(OrtKernelContext *context, size_t index, kiln_tensor *tensor);

/* What the model declares of `value`, which may be absent. A rank or a size that it does not fix is
 * negative. */
kiln_tensor kiln_ort_declared(const OrtValueInfo *value);

/* False unless the node is a valid variant of a fused op. */
bool kiln_ort_spec(const OrtNode *node, kiln_op_spec *spec);

/* kiln_call's `parallel_for`. */
void kiln_ort_parallel_for(const kiln_call *call, kiln_task *task, void *context, size_t count);

/* For kiln_provider_calls, where nodes run other than through their kernels. */
void kiln_count_calls(kiln_family family, size_t count);

/* What `open` gave for this provider. KernelInfo_GetEp leads here from a kernel. */
void *kiln_provider_session(const OrtEp *ep);

#endif
