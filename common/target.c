#include "common/target.h"

#include <stddef.h>

const char *const kiln_target_names[] = {"kiln", "onnxruntime", "openvino", "tensorrt", NULL};
const char *const kiln_runtime_names[] = {"onnxruntime", "openvino", NULL};

const kiln_target_traits kiln_targets[KILN_TARGET_COUNT] = {
    [KILN_TARGET_KILN] = {"Kiln's provider", KILN_RUNTIME_ONNXRUNTIME, .has_provider = true},
    [KILN_TARGET_ONNXRUNTIME] = {"ONNX Runtime", KILN_RUNTIME_ONNXRUNTIME},
    [KILN_TARGET_OPENVINO] = {"OpenVINO", KILN_RUNTIME_OPENVINO},
    [KILN_TARGET_TENSORRT] = {"TensorRT", KILN_RUNTIME_ONNXRUNTIME, .is_stood_in_for = true},
};
