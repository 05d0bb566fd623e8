#include "passes/targets/target.h"

extern const kiln_dialect kiln_dialect_kiln, kiln_dialect_onnxruntime, kiln_dialect_openvino,
    kiln_dialect_tensorrt;

static const kiln_dialect *const dialects[KILN_TARGET_COUNT] = {
    [KILN_TARGET_KILN] = &kiln_dialect_kiln,
    [KILN_TARGET_ONNXRUNTIME] = &kiln_dialect_onnxruntime,
    [KILN_TARGET_OPENVINO] = &kiln_dialect_openvino,
    [KILN_TARGET_TENSORRT] = &kiln_dialect_tensorrt,
};

const kiln_dialect *kiln_dialect_of(kiln_target target)
{
    return dialects[target];
}

bool kiln_dialect_allows(const kiln_dialect *dialect, const kiln_scheme *scheme)
{
    for (const kiln_scheme *const *own = dialect->schemes; *own; own++)
        if (*own == scheme)
            return true;
    return false;
}
