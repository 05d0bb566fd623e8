/* `make bench-shapes` times the kernels beside their bodies, on both sides of each limit here. */
#include "kernels/cpu/decline.h"

#include <string.h>

kiln_status kiln_cpu_policy_choose(const kiln_cpu_isa *isa, unsigned features, const char *setting,
                                   kiln_cpu_policy *policy, kiln_error *err)
{
    *policy = (kiln_cpu_policy){.isa = isa};
    if (!setting || !setting[0] || strcmp(setting, "auto") == 0)
        policy->leaves_int8 = features & (KILN_CPU_AMX | KILN_CPU_I8MM);
    else if (strcmp(setting, "int8") == 0)
        policy->leaves_int8 = true;
    else if (strcmp(setting, "never") == 0)
        policy->takes_all = true;
    else
        return kiln_fail(err, KILN_ERR_USAGE, "'%s' is not auto, never or int8", setting);
    return KILN_OK;
}

bool kiln_cpu_declines_family(const kiln_cpu_policy *policy, kiln_family family)
{
    if (policy->takes_all)
        return false;
    /* The runtime has vector code for the CPUs that get plain C here, but no exact IntConv. */
    if (!policy->isa->needs)
        return family != KILN_FAMILY_INT_CONV;
    return policy->leaves_int8 &&
           (family == KILN_FAMILY_QUANT_LINEAR || family == KILN_FAMILY_QUANT_CONV);
}

/* Counting from the end. Negative if unknown. */
static int64_t size_of(const kiln_tensor *tensor, int back)
{
    return back < tensor->rank ? tensor->dims[tensor->rank - 1 - back] : -1;
}

static bool is_within(int64_t size, int64_t least, int64_t most)
{
    return least <= size && size <= most;
}

static int64_t lanes_of(const kiln_cpu_isa *isa)
{
    return isa->needs & KILN_CPU_AVX512 ? 16 : isa->needs & KILN_CPU_AVX2 ? 8 : 4;
}

/* With one scale, the body quantises the whole tensor in one pass, and the kernel row by row. */
static bool declines_linear(const kiln_linear_spec *spec, const kiln_tensor *inputs)
{
    enum { LEAST_DEPTH = 8, MOST_DEPTH = 32768 };
    int64_t depth = size_of(&inputs[KILN_LINEAR_WEIGHT], 1);
    return spec->scaling == KILN_SCALING_STATIC && depth >= 0 &&
           !is_within(depth, LEAST_DEPTH, MOST_DEPTH);
}

/* Where the heads are apart already, the body has nothing to transpose. The kernel's lanes are
 * queries, or for one or two of those a head's elements, and it loses if half of them idle. */
static bool declines_attention(const kiln_attention_spec *spec, const kiln_tensor *inputs,
                               int64_t lanes)
{
    int64_t queries = size_of(&inputs[KILN_ATTENTION_Q], 1), few = KILN_CEIL_DIV(lanes, 8);
    if (spec->k_layout != KILN_LAYOUT_HEADS || spec->v_layout != KILN_LAYOUT_HEADS ||
        spec->kv_heads != spec->heads)
        return false;
    return spec->head_size > lanes
               ? is_within(queries, few + 1, lanes / 2)
               : is_within(queries, 1, few) && spec->head_size <= lanes / 2 &&
                     !is_within(size_of(&inputs[KILN_ATTENTION_K], 1), 0, lanes);
}

bool kiln_cpu_declines_node(const kiln_cpu_policy *policy, const kiln_op_spec *spec,
                            const kiln_tensor *inputs)
{
    int64_t lanes = lanes_of(policy->isa);
    if (policy->takes_all)
        return false;
    switch (spec->family) {
    case KILN_FAMILY_QUANT_LINEAR:
        return declines_linear(&spec->linear, inputs);
    case KILN_FAMILY_ATTENTION:
        return declines_attention(&spec->attention, inputs, lanes);
    case KILN_FAMILY_NORM: /* A row that fills half a vector is mostly sums across lanes. */
        return !spec->norm.quantised_dtype &&
               is_within(size_of(&inputs[KILN_NORM_GAIN], 0), 1, lanes / 2);
    default:
        return false;
    }
}
