/* Registers Kiln's providers with the runtime. */
#include <stdio.h>
#include <string.h>

#include "verify/device.h"
#include "verify/ort/runtime.h"

static const char *const provider_names[] = {
    [KILN_DEVICE_CPU] = KILN_CPU_PROVIDER_NAME,
    [KILN_DEVICE_CUDA] = KILN_CUDA_PROVIDER_NAME,
};

static kiln_status find_runtime_device(const kiln_machine *machine, const OrtEpDevice **found,
                                       kiln_error *err)
{
    const OrtEpDevice *const *devices;
    size_t count;
    KILN_RUNTIME_TRY(GetEpDevices(kiln_runtime_env, &devices, &count));
    for (size_t i = 0; i < count; i++) {
        const char *index = kiln_runtime->GetKeyValue(kiln_runtime->EpDevice_EpMetadata(devices[i]),
                                                      KILN_METADATA_INDEX);
        *found = devices[i];
        if (strcmp(kiln_runtime->EpDevice_EpName(*found), provider_names[machine->device]) == 0 &&
            index && strtol(index, NULL, 10) == machine->device_index)
            return KILN_OK;
    }
    return kiln_fail(err, KILN_ERR_UNAVAILABLE, "ONNX Runtime lists no device %s:%d",
                     kiln_device_names[machine->device], machine->device_index);
}

kiln_status kiln_provider_attach(OrtSessionOptions *options, const kiln_machine *machine,
                                 kiln_error *err)
{
    static bool registered[KILN_COUNT(provider_names)];
    const kiln_provider_library *library;
    char description[KILN_DEVICE_DESCRIPTION_BYTES];
    KILN_TRY(kiln_provider_library_load(machine->device, &library, err));
    KILN_TRY(library->probe(machine->device_index, description, err));
    if (!registered[machine->device])
        KILN_RUNTIME_TRY(RegisterExecutionProviderLibrary(
            kiln_runtime_env, provider_names[machine->device], library->path));
    registered[machine->device] = true;

    const OrtEpDevice *device;
    KILN_TRY(find_runtime_device(machine, &device, err));
    char autotune[16];
    snprintf(autotune, sizeof autotune, "%d", machine->autotune);
    const char *keys[3] = {KILN_OPTION_AUTOTUNE}, *values[3] = {autotune};
    size_t count = 1;
    if (machine->tuning_path)
        keys[count] = KILN_OPTION_TUNING, values[count++] = machine->tuning_path;
    if (machine->profile_path)
        keys[count] = KILN_OPTION_PROFILE, values[count++] = machine->profile_path;
    KILN_RUNTIME_TRY(SessionOptionsAppendExecutionProvider_V2(options, kiln_runtime_env, &device, 1,
                                                              keys, values, count));
    return KILN_OK;
}
