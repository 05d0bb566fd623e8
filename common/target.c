#include "common/target.h"

#include <stddef.h>

const char *const kiln_target_names[] = {"kiln", "onnxruntime", "openvino", "tensorrt", NULL};
const char *const kiln_runtime_names[] = {"onnxruntime", "openvino", NULL};

const kiln_target_traits kiln_targets[KILN_TARGET_COUNT] = {
    [KILN_TARGET_KILN] = {"Kiln's provider", KILN_RUNTIME_ONNXRUNTIME, .has_provider = true},
    [KILN_TARGET_ONNXRUNTIME] = {"ONNX Runtime", .runtime = KILN_RUNTIME_ONNXRUNTIME},
    [KILN_TARGET_OPENVINO] = {"OpenVINO", .runtime = KILN_RUNTIME_OPENVINO},
    [KILN_TARGET_TENSORRT] = {"TensorRT", KILN_RUNTIME_ONNXRUNTIME, .is_stood_in_for = true},
};

kiln_status kiln_target_check_device(kiln_target target, kiln_device device, kiln_error *err)
{
    if (device == KILN_DEVICE_CUDA && !kiln_targets[target].has_provider)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "--target %s is verified on the CPU; leave out --device cuda",
                         kiln_target_names[target]);
    return KILN_OK;
}
