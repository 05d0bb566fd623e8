#include <math.h>
#include <string.h>

#include "kernels/cpu/check.h"
#include "kernels/cpu/kernels.h"

/* Of the largest value, or of 1 where sums of larger terms may have cancelled. The kernels
 * round some tens of times in fp32; a wrong term or index is wrong by far more. */
#define TOLERANCE 2e-5
#define ROUNDED_TOLERANCE 1e-3 /* For a kernel that may round to 12 bits. */

/* A recurrent state is rounded to 8 bits at every step, so a difference in its last place now and
 * then becomes one of a whole quantisation step, times a weight. */
#define RECURRENT_TOLERANCE 4e-3

static kiln_status run_kernel(const kiln_cpu_isa *isa, const kiln_op_spec *spec,
                              const kiln_tensor *inputs, kiln_tensor *outputs, kiln_error *err)
{
    const kiln_kernel *kernel = kiln_cpu_kernel_for(spec->family);
    const kiln_op_family *family = kiln_op_family_of(spec->family);
    kiln_call call = {.spec = spec,
                      .inputs = inputs,
                      .outputs = outputs,
                      .session = kiln_cpu_session_create(isa),
                      .state = kiln_alloc(1, kernel->state_bytes),
                      .parallel_for = kiln_serial_for};
    kiln_status status = call.session ? KILN_OK : kiln_fail(err, KILN_ERR_FULL, "out of memory");
    for (size_t slot = 0; kernel->pack && slot < family->input_count && status == KILN_OK; slot++) {
        bool taken = false;
        if (family->inputs[slot].is_constant && family->has_input(spec, slot))
            status = kernel->pack(call.session, call.state, spec, slot, &inputs[slot], &taken, err);
    }
    if (status == KILN_OK && kiln_tensor_count(&outputs[0]))
        status = kernel->run(&call, err);
    if (kernel->release)
        kernel->release(call.session, call.state);
    free(call.state);
    kiln_cpu_session_destroy(call.session);
    return status;
}

static bool is_all_integers(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    const kiln_linear_spec *s = &spec->linear;
    if (spec->family == KILN_FAMILY_QUANT_CONV)
        return true;
    if (spec->family != KILN_FAMILY_QUANT_LINEAR || s->scaling != KILN_SCALING_GIVEN ||
        s->activation != KILN_ACTIVATION_NONE || s->has_bias || s->has_residual)
        return false;
    for (size_t slot = KILN_LINEAR_WEIGHT_SCALE; slot <= KILN_LINEAR_X_SCALE; slot++)
        for (size_t i = 0; i < kiln_tensor_count(&inputs[slot]); i++)
            if (kiln_tensor_get(&inputs[slot], i) != 1)
                return false;
    return true;
}

static kiln_status compare_output(const kiln_tensor *got, const kiln_tensor *want, double share,
                                  kiln_error *err)
{
    size_t count = kiln_tensor_count(want);
    double largest = 1;
    for (size_t i = 0; i < count; i++)
        if (isfinite(kiln_tensor_get(want, i)))
            largest = fmax(largest, fabs(kiln_tensor_get(want, i)));
    /* A last-place difference before quantising can move a quantised value by one, but seldom does.
     */
    double tolerance = share > 0 && want->dtype == KILN_UINT8 ? 1 : share * largest;
    size_t moved = 0;
    for (size_t i = 0; i < count; i++) {
        double a = kiln_tensor_get(got, i), b = kiln_tensor_get(want, i);
        moved += want->dtype == KILN_UINT8 && a != b;
        bool agrees = a == b || (isnan(a) && isnan(b)) || fabs(a - b) <= tolerance;
        if (!agrees || moved > 2 + count / 100)
            return kiln_fail(err, KILN_ERR_INTERNAL,
                             "element %zu of %s is %.9g, and should be %.9g", i,
                             kiln_dims_text(want->dims, want->rank).text, a, b);
    }
    return KILN_OK;
}

kiln_status kiln_cpu_compare(const kiln_cpu_isa *isa, const kiln_op_spec *spec,
                             const kiln_tensor *inputs, kiln_error *err)
{
    const kiln_op_family *family = kiln_op_family_of(spec->family);
    kiln_tensor got[KILN_OP_MAX_OUTPUTS], want[KILN_OP_MAX_OUTPUTS];
    KILN_TRY(family->resolve(spec, inputs, want, err));
    size_t count = family->output_count(spec);
    for (size_t i = 0; i < count; i++) {
        size_t size_bytes = kiln_tensor_size_bytes(&want[i]);
        got[i] = want[i];
        want[i].data = kiln_alloc(size_bytes, 1);
        /* A huge float, since NaN can be the right answer. */
        got[i].data = memset(kiln_alloc(size_bytes, 1), 0x7E, size_bytes);
    }
    family->reference(spec, inputs, want);

    double share = spec->family == KILN_FAMILY_QUANT_RECURRENT ? RECURRENT_TOLERANCE
                   : spec->family == KILN_FAMILY_ATTENTION && spec->attention.may_round
                       ? ROUNDED_TOLERANCE
                   : is_all_integers(spec, inputs) ? 0
                                                   : TOLERANCE;
    kiln_status status = run_kernel(isa, spec, inputs, got, err);
    for (size_t i = 0; i < count; i++) {
        if (status == KILN_OK && compare_output(&got[i], &want[i], share, err) != KILN_OK)
            status = kiln_fail_within(err, "the %s kernel of %s is wrong in '%s'", isa->name,
                                      family->name, family->outputs[i]);
        free(got[i].data);
        free(want[i].data);
    }
    return status;
}
