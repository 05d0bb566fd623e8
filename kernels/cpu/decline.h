/* What the CPU provider leaves to the runtime, because the runtime is faster at it. */
#ifndef KILN_KERNELS_CPU_DECLINE_H
#define KILN_KERNELS_CPU_DECLINE_H

#include "kernels/cpu/isa.h"

typedef struct {
    const kiln_cpu_isa *isa;
    bool takes_all;
    bool leaves_int8; /* The products that the runtime has matrix instructions for. */
} kiln_cpu_policy;

/* `setting` is "auto", "never" or "int8". NULL or empty is the first. */
kiln_status kiln_cpu_policy_choose(const kiln_cpu_isa *isa, unsigned features, const char *setting,
                                   kiln_cpu_policy *policy, kiln_error *err);

bool kiln_cpu_declines_family(const kiln_cpu_policy *policy, kiln_family family);

/* A rank or a size of `inputs` is negative unless the model fixes it. */
bool kiln_cpu_declines_node(const kiln_cpu_policy *policy, const kiln_op_spec *spec,
                            const kiln_tensor *inputs);

#endif
