#include "passes/lower.h"

#include "passes/conv/conv.h"
#include "passes/float/float.h"
#include "passes/linear/linear.h"
#include "passes/weights/weights.h"
#include "passes/work.h"

void kiln_lower_request_stats(const kiln_model *model, kiln_precision precision, kiln_stats *stats)
{
    kiln_work_request_stats(model, stats);
    if (precision == KILN_PRECISION_INT8 || precision == KILN_PRECISION_FP8)
        kiln_linear_request_stats(model, stats);
    if (precision == KILN_PRECISION_FP16 || precision == KILN_PRECISION_BF16)
        kiln_mixed_request_stats(model, stats);
    kiln_conv_request_stats(model, precision, stats);
    kiln_drift_request_stats(model, stats);
}

kiln_status kiln_lower(const kiln_lowering *lowering, kiln_error *err)
{
    kiln_lower_correct_drift(lowering);
    if (lowering->plan->flat_qdq) {
        KILN_TRY(kiln_lower_flat_qdq(lowering, err));
    } else {
        KILN_TRY(kiln_lower_linear_int8(lowering, err));
        KILN_TRY(kiln_lower_linear_fp8(lowering, err));
        KILN_TRY(kiln_lower_convs(lowering, err));
    }
    KILN_TRY(kiln_lower_weights_only(lowering, err));
    KILN_TRY(kiln_lower_mixed_precision(lowering, err));
    KILN_TRY(kiln_fuse_norm_quantise(lowering->model, err));
    KILN_TRY(kiln_fp8_delay_activations(lowering->model, err));
    kiln_retie_weights(lowering->model);
    kiln_model_release_pages(lowering->model);
    return kiln_model_check(lowering->model, err);
}
