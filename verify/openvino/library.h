/* OpenVINO's C library, which is loaded on first use, and the part of it that Kiln calls.
 *
 * The numbers of its element types have changed between releases, so none is declared here: a type
 * is only ever read from a port and handed back. */
#ifndef KILN_VERIFY_OPENVINO_LIBRARY_H
#define KILN_VERIFY_OPENVINO_LIBRARY_H

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

typedef struct kiln_ov_core kiln_ov_core;
typedef struct kiln_ov_model kiln_ov_model; /* A compiled one. */
typedef struct kiln_ov_port kiln_ov_port;
typedef struct kiln_ov_request kiln_ov_request;
typedef struct kiln_ov_tensor kiln_ov_tensor;

typedef struct {
    int64_t rank;
    int64_t *dims;
} kiln_ov_shape;

typedef struct {
    const char *build, *description;
} kiln_ov_version;

/* Each is the function of that name with "ov_" before it. Those that return an int give 0 for
 * success. */
typedef struct {
    const char *(*get_last_err_msg)(void);
    void (*free)(const char *);
    int (*get_openvino_version)(kiln_ov_version *);
    void (*version_free)(kiln_ov_version *);
    int (*core_create)(kiln_ov_core **);
    int (*core_compile_model_from_file)(const kiln_ov_core *, const char *path, const char *device,
                                        size_t text_count, kiln_ov_model **, ...);
    int (*compiled_model_input_by_name)(const kiln_ov_model *, const char *, kiln_ov_port **);
    int (*compiled_model_create_infer_request)(const kiln_ov_model *, kiln_ov_request **);
    void (*compiled_model_free)(kiln_ov_model *);
    int (*port_get_element_type)(const kiln_ov_port *, int *);
    void (*output_const_port_free)(kiln_ov_port *);
    int (*infer_request_set_tensor_by_const_port)(kiln_ov_request *, const kiln_ov_port *,
                                                  const kiln_ov_tensor *);
    int (*infer_request_infer)(kiln_ov_request *);
    int (*infer_request_get_tensor)(const kiln_ov_request *, const char *, kiln_ov_tensor **);
    void (*infer_request_free)(kiln_ov_request *);
    int (*tensor_create_from_host_ptr)(int type, kiln_ov_shape, void *, kiln_ov_tensor **);
    int (*tensor_get_shape)(const kiln_ov_tensor *, kiln_ov_shape *);
    int (*tensor_get_byte_size)(const kiln_ov_tensor *, size_t *);
    int (*tensor_data)(const kiln_ov_tensor *, void **);
    void (*tensor_free)(kiln_ov_tensor *);
    int (*shape_free)(kiln_ov_shape *);
} kiln_ov_functions;

/* Good once kiln_ov_load has succeeded. */
extern kiln_ov_functions kiln_ov;

/* $KILN_OPENVINO if that is set. Otherwise the library in the first place that holds one: beside
 * this program, in a Python environment that is active or on the PATH, or in the system's folders.
 * NULL if there is none. Nothing is loaded or run. Free the path. */
char *kiln_ov_locate(void);

/* KILN_ERR_UNAVAILABLE, with the command that installs it, if it is missing. It is never unloaded.
 * `version` may be NULL. */
kiln_status kiln_ov_load(const char **version, kiln_error *err);

/* Turns a function's result into a status, with OpenVINO's message. */
kiln_status kiln_ov_check(int code, kiln_error *err);

#define KILN_OV_TRY(call) KILN_TRY(kiln_ov_check(kiln_ov.call, err))

#endif
