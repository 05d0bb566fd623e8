/* Where a converted model will run. passes/targets/ says what is written for each. */
#ifndef KILN_COMMON_TARGET_H
#define KILN_COMMON_TARGET_H

#include <stdbool.h>

#include "common/error.h"
#include "common/precision.h"

/* Formats store the names, never these numbers. */
typedef enum {
    KILN_TARGET_KILN,
    KILN_TARGET_ONNXRUNTIME,
    KILN_TARGET_OPENVINO,
    KILN_TARGET_TENSORRT,
    KILN_TARGET_COUNT
} kiln_target;

/* What a worker can run models on. */
typedef enum {
    KILN_RUNTIME_ONNXRUNTIME,
    KILN_RUNTIME_OPENVINO,
    KILN_RUNTIME_COUNT
} kiln_runtime_id;

typedef struct {
    const char *title;       /* For people. */
    kiln_runtime_id runtime; /* The search, the verification and the timing happen on it. */
    bool has_provider;       /* They use Kiln's provider too, and so may use a GPU. */
    bool is_stood_in_for;    /* The runtime is not the target's own, whose speed is unknown. */
} kiln_target_traits;

/* Indexed by their enums. The names end with NULL. */
extern const kiln_target_traits kiln_targets[];
extern const char *const kiln_target_names[];
extern const char *const kiln_runtime_names[];

/* KILN_ERR_USAGE if the target cannot be verified on the device that the user asked for. */
kiln_status kiln_target_check_device(kiln_target target, kiln_device device, kiln_error *err);

#endif
