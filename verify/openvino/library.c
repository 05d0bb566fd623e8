#include "verify/openvino/library.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "common/buffer.h"
#include "common/memory.h"

#define INSTALL "install it with 'pip install openvino', or set KILN_OPENVINO to its folder"

#define FUNCTION(name) {"ov_" #name, offsetof(kiln_ov_functions, name)}

static const struct {
    const char *symbol;
    size_t offset;
} functions[] = {
    FUNCTION(get_last_err_msg),
    FUNCTION(free),
    FUNCTION(get_openvino_version),
    FUNCTION(version_free),
    FUNCTION(core_create),
    FUNCTION(core_compile_model_from_file),
    FUNCTION(compiled_model_input_by_name),
    FUNCTION(compiled_model_create_infer_request),
    FUNCTION(compiled_model_free),
    FUNCTION(port_get_element_type),
    FUNCTION(output_const_port_free),
    FUNCTION(infer_request_set_tensor_by_const_port),
    FUNCTION(infer_request_infer),
    FUNCTION(infer_request_get_tensor),
    FUNCTION(infer_request_free),
    FUNCTION(tensor_create_from_host_ptr),
    FUNCTION(tensor_get_shape),
    FUNCTION(tensor_get_byte_size),
    FUNCTION(tensor_data),
    FUNCTION(tensor_free),
    FUNCTION(shape_free),
};

kiln_ov_functions kiln_ov;

static kiln_status bind_functions(const char *path, kiln_error *err)
{
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "cannot load OpenVINO (%s); " INSTALL,
                         dlerror());
    for (size_t i = 0; i < KILN_COUNT(functions); i++) {
        void *address = dlsym(handle, functions[i].symbol);
        if (!address)
            return kiln_fail(err, KILN_ERR_UNAVAILABLE,
                             "%s lacks %s; get a newer one with 'pip install --upgrade openvino'",
                             path, functions[i].symbol);
        memcpy((char *)&kiln_ov + functions[i].offset, (void *)&address, sizeof address);
    }
    return KILN_OK;
}

static kiln_status load(char *version, size_t room_bytes, kiln_error *err)
{
    char *path = kiln_ov_locate();
    if (!path)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "OpenVINO was not found; " INSTALL);
    kiln_status status = bind_functions(path, err);
    free(path);
    KILN_TRY(status);

    kiln_ov_version found = {0};
    KILN_OV_TRY(get_openvino_version(&found));
    snprintf(version, room_bytes, "%.*s", (int)strcspn(found.build, "-"), found.build);
    kiln_ov.version_free(&found);
    return KILN_OK;
}

kiln_status kiln_ov_load(const char **version, kiln_error *err)
{
    static char loaded[32];
    if (version)
        *version = loaded;
    return *loaded ? KILN_OK : load(loaded, sizeof loaded, err);
}

/* A message begins with the lines of OpenVINO's sources that it passed through. */
static bool is_trace(const char *line, size_t length)
{
    return memmem(line, length, ".cpp:", strlen(".cpp:")) && line[length - 1] == ':';
}

kiln_status kiln_ov_check(int code, kiln_error *err)
{
    if (code == 0)
        return KILN_OK;
    const char *message = kiln_ov.get_last_err_msg();
    kiln_buffer text = {0};
    for (const char *line = message; line && *line; line += strspn(line, "\n ")) {
        size_t length = strcspn(line, "\n");
        if (length && !is_trace(line, length))
            kiln_buffer_printf(&text, "%s%.*s", text.size_bytes ? " " : "", (int)length, line);
        line += length;
    }
    if (!text.size_bytes)
        kiln_buffer_printf(&text, "OpenVINO failed with status %d", code);
    kiln_fail(err, KILN_ERR_RUNTIME, "%s", text.data);
    kiln_buffer_free(&text);
    kiln_ov.free(message);
    return KILN_ERR_RUNTIME;
}
