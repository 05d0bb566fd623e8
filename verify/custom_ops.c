#include "verify/custom_ops.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "common/memory.h"

static KILN_VECTOR(char *) libraries;

static kiln_status load(const char *path, kiln_error *err)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return kiln_fail(err, KILN_ERR_INPUT, "cannot load the custom ops: %s", dlerror());
    if (dlsym(library, "RegisterCustomOps"))
        return KILN_OK;
    dlclose(library);
    return kiln_fail(err, KILN_ERR_INPUT,
                     "%s is no library of ONNX Runtime ops: it does not export RegisterCustomOps",
                     path);
}

kiln_status kiln_custom_ops_add(const char *path, kiln_error *err)
{
    char *absolute = realpath(path, NULL);
    if (!absolute)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot find the custom ops '%s'", path);
    kiln_status status = load(absolute, err);
    if (status == KILN_OK)
        KILN_PUSH(libraries, absolute);
    else
        free(absolute);
    return status;
}

const char *kiln_custom_ops_path(size_t index)
{
    return index < libraries.count ? libraries.items[index] : NULL;
}
