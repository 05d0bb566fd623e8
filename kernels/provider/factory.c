/* The library's entry points: the factory, its devices, and a provider for each session. */
#include <stdio.h>

#include "kernels/provider/glue.h"

typedef struct {
    OrtEpFactory base;
    OrtKernelRegistry *registry;
} factory;

typedef struct {
    OrtEp base;
    const OrtKernelRegistry *registry;
    void *session;
} provider;

int kiln_provider_abi(void)
{
    return KILN_PROVIDER_ABI;
}

kiln_status kiln_provider_probe(int index, char description[KILN_DEVICE_DESCRIPTION_BYTES],
                                kiln_error *err)
{
    return kiln_this_provider.probe(index, description, err);
}

kiln_status kiln_provider_self_check(int index, char paths[KILN_DEVICE_DESCRIPTION_BYTES],
                                     kiln_error *err)
{
    return kiln_this_provider.self_check(index, paths, err);
}

bool kiln_provider_has_dot_product(void)
{
    return kiln_this_provider.has_dot_product && kiln_this_provider.has_dot_product();
}

void *kiln_provider_session(const OrtEp *ep)
{
    return ((const provider *)ep)->session;
}

static const char *provider_name(const OrtEp *ep)
{
    (void)ep;
    return kiln_this_provider.name;
}

static OrtStatus *provider_registry(OrtEp *ep, const OrtKernelRegistry **registry)
{
    *registry = ((provider *)ep)->registry;
    return NULL;
}

static OrtStatus *create_provider(OrtEpFactory *base, const OrtHardwareDevice *const *devices,
                                  const OrtKeyValuePairs *const *metadata, size_t device_count,
                                  const OrtSessionOptions *options, const OrtLogger *logger,
                                  OrtEp **created)
{
    (void)devices, (void)logger;
    const char *index =
        device_count == 1 ? kiln_ort->GetKeyValue(metadata[0], KILN_METADATA_INDEX) : NULL;
    if (!index)
        return kiln_ort->CreateStatus(ORT_INVALID_ARGUMENT, "a Kiln provider takes one device");
    provider *self = calloc(1, sizeof *self);
    if (!self)
        return kiln_ort->CreateStatus(ORT_FAIL, "out of memory");
    kiln_error err;
    kiln_status status =
        kiln_this_provider.open((int)strtol(index, NULL, 10), options, &self->session, &err);
    if (status != KILN_OK) {
        free(self);
        return kiln_ort_status(status, &err);
    }
    self->base = (OrtEp){.ort_version_supported = ORT_API_VERSION,
                         .GetName = provider_name,
                         .GetCapability = kiln_claim_nodes,
                         .GetKernelRegistry = provider_registry};
    self->registry = ((factory *)base)->registry;
    if (kiln_this_provider.grouping)
        kiln_groups_extend_ep(&self->base);
    if (kiln_this_provider.extend_ep)
        kiln_this_provider.extend_ep(&self->base);
    *created = &self->base;
    return NULL;
}

static void release_provider(OrtEpFactory *base, OrtEp *ep)
{
    (void)base;
    if (ep)
        kiln_this_provider.close(kiln_provider_session(ep));
    free(ep);
}

static OrtStatus *create_device(OrtEpFactory *base, const OrtHardwareDevice *host, int index,
                                const char *description, OrtEpDevice **device)
{
    char number[16];
    snprintf(number, sizeof number, "%d", index);
    OrtKeyValuePairs *metadata;
    kiln_ort->CreateKeyValuePairs(&metadata);
    kiln_ort->AddKeyValuePair(metadata, KILN_METADATA_INDEX, number);
    kiln_ort->AddKeyValuePair(metadata, KILN_METADATA_DESCRIPTION, description);
    OrtStatus *status = kiln_ort_ep->CreateEpDevice(base, host, metadata, NULL, device);
    kiln_ort->ReleaseKeyValuePairs(metadata);
    if (!status && kiln_this_provider.extend_device &&
        (status = kiln_this_provider.extend_device(index, *device)))
        kiln_ort_ep->ReleaseEpDevice(*device);
    return status;
}

/* Every device hangs on the runtime's CPU, which even a build without GPU support lists. */
static OrtStatus *list_devices(OrtEpFactory *base, const OrtHardwareDevice *const *hardware,
                               size_t hardware_count, OrtEpDevice **devices, size_t capacity,
                               size_t *count)
{
    const OrtHardwareDevice *host = NULL;
    for (size_t i = 0; i < hardware_count && !host; i++)
        if (kiln_ort->HardwareDevice_Type(hardware[i]) == OrtHardwareDeviceType_CPU)
            host = hardware[i];

    char description[KILN_DEVICE_DESCRIPTION_BYTES];
    kiln_error err;
    for (*count = 0; host && *count < capacity; ++*count) {
        kiln_status status = kiln_this_provider.probe((int)*count, description, &err);
        if (status != KILN_OK)
            return status == KILN_ERR_USAGE ? kiln_ort_status(status, &err) : NULL;
        KILN_ORT_TRY(create_device(base, host, (int)*count, description, &devices[*count]));
    }
    return NULL;
}

static const char *factory_name(const OrtEpFactory *base)
{
    (void)base;
    return kiln_this_provider.name;
}

static const char *vendor(const OrtEpFactory *base)
{
    (void)base;
    return "Kiln";
}

static uint32_t vendor_id(const OrtEpFactory *base)
{
    (void)base;
    return 0;
}

static const char *version(const OrtEpFactory *base)
{
    (void)base;
    return KILN_VERSION;
}

/* The runtime calls these three without looking whether they are set. */

static OrtStatus *no_allocator(OrtEpFactory *base, const OrtMemoryInfo *memory,
                               const OrtKeyValuePairs *options, OrtAllocator **allocator)
{
    (void)base, (void)memory, (void)options;
    *allocator = NULL;
    return NULL;
}

static OrtStatus *no_transfer(OrtEpFactory *base, OrtDataTransferImpl **transfer)
{
    (void)base;
    *transfer = NULL;
    return NULL;
}

static bool no_streams(const OrtEpFactory *base)
{
    (void)base;
    return false;
}

KILN_EXPORT OrtStatus *ReleaseEpFactory(OrtEpFactory *base)
{
    if (base)
        kiln_ort_ep->ReleaseKernelRegistry(((factory *)base)->registry);
    free(base);
    return NULL;
}

static OrtStatus *fill_registry(OrtKernelRegistry **registry)
{
    KILN_ORT_TRY(kiln_ort_ep->CreateKernelRegistry(registry));
    if (kiln_this_provider.add_standard_kernels)
        KILN_ORT_TRY(kiln_this_provider.add_standard_kernels(*registry));
    return kiln_add_fused_kernels(*registry);
}

KILN_EXPORT OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *api,
                                         const OrtLogger *logger, OrtEpFactory **factories,
                                         size_t capacity, size_t *count)
{
    (void)registered_name, (void)logger;
    kiln_ort = api->GetApi(ORT_API_VERSION);
    if (!kiln_ort)
        return api->GetApi(1)->CreateStatus(ORT_FAIL, "Kiln needs ONNX Runtime 1.24 or newer");
    kiln_ort_ep = kiln_ort->GetEpApi();

    factory *self = capacity ? calloc(1, sizeof *self) : NULL;
    if (!self)
        return kiln_ort->CreateStatus(ORT_FAIL, "no room for Kiln's provider");
    self->base = (OrtEpFactory){.ort_version_supported = ORT_API_VERSION,
                                .GetName = factory_name,
                                .GetVendor = vendor,
                                .GetVendorId = vendor_id,
                                .GetVersion = version,
                                .GetSupportedDevices = list_devices,
                                .CreateEp = create_provider,
                                .ReleaseEp = release_provider,
                                .CreateAllocator = no_allocator,
                                .CreateDataTransfer = no_transfer,
                                .IsStreamAware = no_streams};
    if (kiln_this_provider.extend_factory)
        kiln_this_provider.extend_factory(&self->base);
    OrtStatus *status = fill_registry(&self->registry);
    if (status) {
        ReleaseEpFactory(&self->base);
        return status;
    }
    factories[0] = &self->base;
    *count = 1;
    return NULL;
}
