#include "verify/device.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/files.h"

char *kiln_device_provider_path(kiln_device device)
{
    const char *folder = getenv("KILN_PROVIDER_DIR");
    char resolved[PATH_MAX] = "";
    /* The runtime would look for a relative path beside its own library. */
    if (folder && *folder)
        return kiln_format("%s/libkiln_%s.so", realpath(folder, resolved) ? resolved : folder,
                           kiln_device_names[device]);

    char *bin = kiln_path_parent(realpath("/proc/self/exe", resolved) ? resolved : ".");
    char *path = kiln_format("%s/../lib/libkiln_%s.so", bin, kiln_device_names[device]);
    free(bin);
    return path;
}

static kiln_status open_library(const char *path, kiln_provider_library *library, kiln_error *err)
{
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "cannot load Kiln's provider (%s); %s",
                         dlerror(),
                         access(path, F_OK) == 0 ? "put what it needs on LD_LIBRARY_PATH"
                                                 : "build it, or set KILN_PROVIDER_DIR");
    __typeof__(kiln_provider_abi) *abi = dlsym(handle, "kiln_provider_abi");
    library->calls = dlsym(handle, "kiln_provider_calls");
    library->declines = dlsym(handle, "kiln_provider_declines");
    library->has_dot_product = dlsym(handle, "kiln_provider_has_dot_product");
    library->listen = dlsym(handle, "kiln_provider_listen");
    library->probe = dlsym(handle, "kiln_provider_probe");
    library->self_check = dlsym(handle, "kiln_provider_self_check");
    library->last_run = dlsym(handle, "kiln_provider_last_run");
    if (abi && abi() == KILN_PROVIDER_ABI && library->calls && library->declines &&
        library->listen && library->probe && library->self_check)
        return KILN_OK;
    dlclose(handle);
    return kiln_fail(err, KILN_ERR_UNAVAILABLE, "%s is not the provider of this version of Kiln",
                     path);
}

kiln_status kiln_provider_library_load(kiln_device device, const kiln_provider_library **library,
                                       kiln_error *err)
{
    static kiln_provider_library loaded[KILN_DEVICE_ANY];
    *library = &loaded[device];
    if (loaded[device].path)
        return KILN_OK;
    char *path = kiln_device_provider_path(device);
    kiln_status status = open_library(path, &loaded[device], err);
    if (status == KILN_OK)
        loaded[device].path = path;
    else
        free(path);
    return status;
}

kiln_status kiln_device_probe(kiln_device device, int index, kiln_device_info *info,
                              kiln_error *err)
{
    const kiln_provider_library *library;
    *info = (kiln_device_info){0};
    KILN_TRY(kiln_provider_library_load(device, &library, err));
    KILN_TRY(library->probe(index, info->name, err));
    memcpy(info->identity, info->name, sizeof info->identity);
    if (device == KILN_DEVICE_CPU)
        info->memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return KILN_OK;
}

bool kiln_device_has_dot_product(kiln_device device)
{
    const kiln_provider_library *library;
    kiln_error ignored;
    return kiln_provider_library_load(device, &library, &ignored) == KILN_OK &&
           library->has_dot_product && library->has_dot_product();
}

bool kiln_device_declines(kiln_device device, kiln_family family)
{
    const kiln_provider_library *library;
    kiln_error ignored;
    return kiln_provider_library_load(device, &library, &ignored) == KILN_OK &&
           library->declines(kiln_op_family_of(family)->name);
}

kiln_status kiln_device_self_check(kiln_device device, int index,
                                   char paths[KILN_DEVICE_DESCRIPTION_BYTES], kiln_error *err)
{
    const kiln_provider_library *library;
    KILN_TRY(kiln_provider_library_load(device, &library, err));
    return library->self_check(index, paths, err);
}
