/* A user's library with one op, test.Cube. */
#include <onnxruntime_c_api.h>

static const OrtApi *api;

#define TRY(call)                                                                                  \
    do {                                                                                           \
        OrtStatus *status = api->call;                                                             \
        if (status)                                                                                \
            return status;                                                                         \
    } while (0)

static OrtStatus *compute(void *kernel, OrtKernelContext *context)
{
    (void)kernel;
    const OrtValue *input;
    OrtValue *output;
    ONNXTensorElementDataType type;
    const int64_t *dims;
    size_t rank, size_bytes;
    const float *x;
    float *y;
    TRY(KernelContext_GetInput(context, 0, &input));
    TRY(GetTensorElementTypeAndShapeDataReference(input, &type, &dims, &rank));
    TRY(KernelContext_GetOutput(context, 0, dims, rank, &output));
    TRY(GetTensorSizeInBytes(input, &size_bytes));
    TRY(GetTensorData(input, (const void **)&x));
    TRY(GetTensorMutableData(output, (void **)&y));
    for (size_t i = 0; i < size_bytes / sizeof *x; i++)
        y[i] = x[i] * x[i] * x[i];
    return NULL;
}

static void *create(const OrtCustomOp *op, const OrtApi *runtime, const OrtKernelInfo *info)
{
    (void)op, (void)runtime, (void)info;
    return NULL;
}

static void run(void *kernel, OrtKernelContext *context)
{
    api->ReleaseStatus(compute(kernel, context));
}

static void destroy(void *kernel)
{
    (void)kernel;
}

static const char *name(const OrtCustomOp *op)
{
    (void)op;
    return "Cube";
}

static const char *provider(const OrtCustomOp *op)
{
    (void)op;
    return "CPUExecutionProvider";
}

static size_t one(const OrtCustomOp *op)
{
    (void)op;
    return 1;
}

static ONNXTensorElementDataType fp32(const OrtCustomOp *op, size_t slot)
{
    (void)op, (void)slot;
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
}

static OrtCustomOpInputOutputCharacteristic required(const OrtCustomOp *op, size_t slot)
{
    (void)op, (void)slot;
    return INPUT_OUTPUT_REQUIRED;
}

static const OrtCustomOp cube = {.version = 8,
                                 .GetInputCharacteristic = required,
                                 .GetOutputCharacteristic = required,
                                 .CreateKernel = create,
                                 .GetName = name,
                                 .GetExecutionProviderType = provider,
                                 .GetInputType = fp32,
                                 .GetInputTypeCount = one,
                                 .GetOutputType = fp32,
                                 .GetOutputTypeCount = one,
                                 .KernelCompute = run,
                                 .KernelDestroy = destroy};

__attribute__((visibility("default"))) OrtStatus *RegisterCustomOps(OrtSessionOptions *options,
                                                                    const OrtApiBase *base)
{
    static OrtCustomOpDomain *domain;
    api = base->GetApi(ORT_API_VERSION);
    if (!domain) {
        TRY(CreateCustomOpDomain("test", &domain));
        TRY(CustomOpDomain_Add(domain, &cube));
    }
    return api->AddCustomOpDomain(options, domain);
}
