/* Statuses and tensors, between the runtime's forms and ours. */
#include "kernels/provider/provider.h"

const OrtApi *kiln_ort;
const OrtEpApi *kiln_ort_ep;

bool kiln_ort_ok(OrtStatus *status)
{
    if (!status)
        return true;
    kiln_ort->ReleaseStatus(status);
    return false;
}

OrtStatus *kiln_ort_status(kiln_status status, const kiln_error *err)
{
    if (status == KILN_OK)
        return NULL;
    return kiln_ort->CreateStatus(
        kiln_status_blames_input(status) ? ORT_INVALID_ARGUMENT : ORT_FAIL, err->message);
}

OrtStatus *kiln_ort_tensor(const OrtValue *value, kiln_tensor *tensor)
{
    tensor->dtype = KILN_DTYPE_UNKNOWN;
    tensor->rank = 0;
    tensor->data = NULL;
    if (!value)
        return NULL;

    ONNXTensorElementDataType type;
    const int64_t *dims;
    size_t rank;
    KILN_ORT_TRY(kiln_ort->GetTensorElementTypeAndShapeDataReference(value, &type, &dims, &rank));
    if (rank > KILN_MAX_RANK)
        return kiln_ort->CreateStatus(ORT_INVALID_ARGUMENT,
                                      "a tensor has more axes than Kiln takes");
    tensor->dtype = (kiln_dtype)type;
    tensor->rank = (int)rank;
    for (size_t axis = 0; axis < rank; axis++)
        tensor->dims[axis] = dims[axis];
    return kiln_ort->GetTensorData(value, (const void **)&tensor->data);
}

OrtStatus *kiln_ort_output(OrtKernelContext *context, size_t index, kiln_tensor *tensor)
{
    OrtValue *value = NULL;
    KILN_ORT_TRY(kiln_ort->KernelContext_GetOutput(context, index, tensor->dims,
                                                   (size_t)tensor->rank, &value));
    kiln_tensor given;
    KILN_ORT_TRY(kiln_ort_tensor(value, &given));
    /* The model declares the type, and so the size of the buffer. */
    if (given.dtype != tensor->dtype)
        return kiln_ort->CreateStatus(ORT_INVALID_ARGUMENT,
                                      "an output is absent, or not of the type that its op gives");
    tensor->data = given.data;
    return NULL;
}

static OrtStatus *create_state(OrtNodeComputeInfo *node, OrtNodeComputeContext *context,
                               void **state)
{
    (void)context;
    *state = node;
    return NULL;
}

static void release_state(OrtNodeComputeInfo *node, void *state)
{
    (void)node, (void)state;
}

OrtNodeComputeInfo kiln_ort_compiled_node(kiln_ort_compute *compute)
{
    return (OrtNodeComputeInfo){ORT_API_VERSION, create_state, compute, release_state};
}
