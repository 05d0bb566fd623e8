#include "common/precision.h"

#include <string.h>

const char *const kiln_precision_names[] = {
    "fp32", "int8", "fp8", "fp16", "bf16", "int16", "int31", "int_with_ll", "int4", "auto", NULL,
};
const char *const kiln_device_names[] = {"cpu", "cuda", "any", NULL};

int kiln_name_index(const char *const *names, const char *name)
{
    for (int i = 0; names[i]; i++)
        if (strcmp(names[i], name) == 0)
            return i;
    return -1;
}

double kiln_precision_default_budget(kiln_precision precision)
{
    static const double budgets[KILN_PRECISION_COUNT] = {
        [KILN_PRECISION_FP32] = 1e-4,  [KILN_PRECISION_INT8] = 0.05,
        [KILN_PRECISION_FP8] = 0.10,   [KILN_PRECISION_FP16] = 0.01,
        [KILN_PRECISION_BF16] = 0.03,  [KILN_PRECISION_INT16] = 0.01,
        [KILN_PRECISION_INT31] = 1e-4, [KILN_PRECISION_INT_WITH_LL] = 1e-4,
        [KILN_PRECISION_INT4] = 0.15,  [KILN_PRECISION_AUTO] = 0.05,
    };
    return budgets[precision];
}
