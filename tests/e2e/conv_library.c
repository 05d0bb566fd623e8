/* Lets Python call the convolution's gradient kernels and their references. */
#include "kernels/cpu/conv.h"

#define EXPORT __attribute__((visibility("default")))

EXPORT int conv_mode(const char *name)
{
    return kiln_name_index(kiln_precision_names, name);
}

EXPORT void conv_gradients_reference(const kiln_conv_geometry *g, const float *x, const float *w,
                                     const float *dy, float *dx, float *dw)
{
    kiln_int_conv_input_gradient_reference(g, dy, w, dx);
    kiln_int_conv_weight_gradient_reference(g, x, dy, dw);
}

EXPORT kiln_status conv_gradients(const kiln_conv_geometry *g, const float *x, const float *w,
                                  const float *dy, float *dx, float *dw)
{
    kiln_error err;
    const kiln_cpu_isa *isa;
    KILN_TRY(kiln_cpu_isa_select(kiln_cpu_features(), NULL, &isa, &err));
    kiln_call call = {.session = kiln_cpu_session_create(isa), .parallel_for = kiln_serial_for};
    kiln_status status = kiln_int_conv_input_gradient(&call, g, dy, w, dx, &err);
    if (status == KILN_OK)
        status = kiln_int_conv_weight_gradient(&call, g, x, dy, dw, &err);
    kiln_cpu_session_destroy(call.session);
    return status;
}
