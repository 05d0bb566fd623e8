/* Device memory as ONNX Runtime sees it: an allocator for each card, and copies. */
#include "kernels/cuda/provider/session.h"
#include "kernels/cuda/runtime/gpu.h"

enum { NVIDIA = 0x10DE };

/* The runtime borrows these for as long as the library is registered. */
static OrtMemoryInfo *memory_of[KILN_GPU_MAX_COUNT];

/* The runtime makes an allocator for every card when the library is registered, so each starts its
 * card only when it is first used. */
typedef struct {
    OrtAllocator base;
    int index;
    pthread_mutex_t lock;
    kiln_gpu *gpu;
} allocator;

static void *allocate(OrtAllocator *base, size_t size_bytes)
{
    allocator *self = (allocator *)base;
    kiln_error err;
    pthread_mutex_lock(&self->lock);
    bool is_open = self->gpu || kiln_gpu_open(self->index, &self->gpu, &err) == KILN_OK;
    pthread_mutex_unlock(&self->lock);
    if (!is_open)
        return NULL;
    kiln_work work;
    kiln_work_begin(&work, self->gpu, NULL);
    void *address = kiln_work_allocate(&work, size_bytes);
    kiln_work_end(&work, NULL);
    return address;
}

void kiln_cuda_expect_memory(kiln_work *work, const kiln_tensor *output)
{
    if (!output->data && kiln_tensor_count(output) > 0)
        kiln_work_fail(work, KILN_ERR_FULL, "the GPU is out of memory for a %s tensor of shape %s",
                       kiln_dtype_name(output->dtype),
                       kiln_dims_text(output->dims, output->rank).text);
}

static void release(OrtAllocator *base, void *address)
{
    if (!address)
        return;
    kiln_work work;
    kiln_work_begin(&work, ((allocator *)base)->gpu, NULL);
    kiln_work_release(&work, address);
    kiln_work_end(&work, NULL);
}

static const OrtMemoryInfo *describe(const OrtAllocator *base)
{
    return memory_of[((const allocator *)base)->index];
}

static OrtStatus *create_allocator(OrtEpFactory *factory, const OrtMemoryInfo *memory,
                                   const OrtKeyValuePairs *options, OrtAllocator **created)
{
    (void)factory, (void)options;
    int index;
    KILN_ORT_TRY(kiln_ort->MemoryInfoGetId(memory, &index));
    allocator *self = kiln_alloc(1, sizeof *self);
    *self = (allocator){.base = {.version = ORT_API_VERSION,
                                 .Alloc = allocate,
                                 .Free = release,
                                 .Info = describe,
                                 .Reserve = allocate},
                        .index = index,
                        .lock = PTHREAD_MUTEX_INITIALIZER};
    *created = &self->base;
    return NULL;
}

static void release_allocator(OrtEpFactory *factory, OrtAllocator *base)
{
    (void)factory;
    kiln_gpu_close(((allocator *)base)->gpu);
    free(base);
}

static bool is_host(const OrtMemoryDevice *device)
{
    return kiln_ort_ep->MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU;
}

static bool is_card(const OrtMemoryDevice *device)
{
    return kiln_ort_ep->MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU &&
           kiln_ort_ep->MemoryDevice_GetMemoryType(device) == OrtDeviceMemoryType_DEFAULT &&
           kiln_ort_ep->MemoryDevice_GetVendorId(device) == NVIDIA;
}

static bool can_copy(const OrtDataTransferImpl *self, const OrtMemoryDevice *from,
                     const OrtMemoryDevice *to)
{
    (void)self;
    return is_card(from) ? is_host(to) || kiln_ort_ep->MemoryDevice_AreEqual(from, to)
                         : is_host(from) && is_card(to);
}

static OrtStatus *copy_tensor(const OrtValue *from, OrtValue *to)
{
    const void *source;
    void *target;
    size_t size_bytes;
    KILN_ORT_TRY(kiln_ort->GetTensorData(from, &source));
    KILN_ORT_TRY(kiln_ort->GetTensorMutableData(to, &target));
    KILN_ORT_TRY(kiln_ort->GetTensorSizeInBytes(from, &size_bytes));
    if (size_bytes == 0)
        return NULL;
    if (!source || !target)
        return kiln_ort->CreateStatus(ORT_FAIL, "the GPU is out of memory");

    const OrtMemoryDevice *here = kiln_ort_ep->Value_GetMemoryDevice(from);
    const OrtMemoryDevice *there = kiln_ort_ep->Value_GetMemoryDevice(to);
    int index = (int)kiln_ort_ep->MemoryDevice_GetDeviceId(is_card(here) ? here : there);
    kiln_gpu *gpu;
    kiln_error err;
    KILN_ORT_TRY(kiln_ort_status(kiln_gpu_open(index, &gpu, &err), &err));
    kiln_work work;
    kiln_work_begin(&work, gpu, NULL);
    if (is_host(here))
        kiln_work_upload(&work, target, source, size_bytes);
    else if (is_host(there))
        kiln_work_download(&work, target, source, size_bytes);
    else
        kiln_work_copy(&work, target, source, size_bytes);
    kiln_status status = kiln_work_end(&work, &err);
    kiln_gpu_close(gpu);
    return kiln_ort_status(status, &err);
}

static OrtStatus *copy_tensors(OrtDataTransferImpl *self, const OrtValue **from, OrtValue **to,
                               OrtSyncStream **streams, size_t count)
{
    (void)self, (void)streams;
    for (size_t i = 0; i < count; i++)
        KILN_ORT_TRY(copy_tensor(from[i], to[i]));
    return NULL;
}

static void keep_transfer(OrtDataTransferImpl *self)
{
    (void)self;
}

static OrtStatus *create_transfer(OrtEpFactory *factory, OrtDataTransferImpl **created)
{
    (void)factory;
    static OrtDataTransferImpl transfer = {ORT_API_VERSION, keep_transfer, can_copy, copy_tensors};
    *created = &transfer;
    return NULL;
}

void kiln_cuda_extend_factory(OrtEpFactory *factory)
{
    factory->CreateAllocator = create_allocator;
    factory->ReleaseAllocator = release_allocator;
    factory->CreateDataTransfer = create_transfer;
}

OrtStatus *kiln_cuda_extend_device(int index, OrtEpDevice *device)
{
    if (!memory_of[index])
        KILN_ORT_TRY(kiln_ort->CreateMemoryInfo_V2("KilnCuda", OrtMemoryInfoDeviceType_GPU, NVIDIA,
                                                   index, OrtDeviceMemoryType_DEFAULT, 0,
                                                   OrtDeviceAllocator, &memory_of[index]));
    return kiln_ort_ep->EpDevice_AddAllocatorInfo(device, memory_of[index]);
}
