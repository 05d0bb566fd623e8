/* A net runs convolutions and the ops between them as one kernel. Its tensors are channels-last,
 * and live in one block of the session's scratch.
 *
 * Build one op by op, finish it, and run it on inputs of any size. A tensor is a number from 1 on,
 * and has three spatial axes: a lower rank gets leading axes of size 1. */
#ifndef KILN_KERNELS_CPU_NET_NET_H
#define KILN_KERNELS_CPU_NET_NET_H

#include "kernels/cpu/session.h"

typedef struct kiln_net kiln_net;

kiln_net *kiln_net_create(void);
void kiln_net_destroy(kiln_net *net);

/* How a tensor looks from outside. */
typedef struct {
    int rank; /* Spatial axes. */
    bool is_channels_last;
} kiln_net_layout;

static inline int kiln_channel_axis(kiln_net_layout layout)
{
    return layout.is_channels_last ? layout.rank + 1 : 1;
}

kiln_dtype kiln_net_dtype(const kiln_net *net, int tensor); /* fp32 or uint8. */
size_t kiln_net_channels(const kiln_net *net, int tensor);

/* The caller numbers the ports. An input that `broadcasts` is fp32 with its channels last, and may
 * have fewer axes, or one channel. */
int kiln_net_input(kiln_net *net, size_t port, kiln_net_layout layout, kiln_dtype dtype,
                   size_t channels, bool broadcasts);
void kiln_net_output(kiln_net *net, size_t port, kiln_net_layout layout, int tensor);

/* What a QuantConv or a PatchConv takes and gives. */
typedef struct {
    kiln_net_layout layout;
    kiln_dtype dtype;
    size_t inputs, outputs; /* Channels. */
} kiln_net_signature;

/* `constants` go by slot. Fails if they do not fit the spec. */
kiln_status kiln_net_conv_signature(const kiln_op_spec *spec, const kiln_tensor *constants,
                                    kiln_net_signature *signature, kiln_error *err);

/* x, and the residual unless it is 0, fit the signature. The constants must last until the net is
 * finished. */
int kiln_net_conv(kiln_net *net, const kiln_op_spec *spec, const kiln_tensor *constants, int x,
                  int residual);

/* b is 0 unless the map combines. It has a's channels, and the two broadcast along the other axes.
 * The affine maps are copied. */
int kiln_net_map(kiln_net *net, kiln_elementwise map, int a, int b);

/* A uint8 tensor's values within [low, high]. */
int kiln_net_clamp_bytes(kiln_net *net, int x, uint8_t low, uint8_t high);

typedef enum {
    KILN_POOL_MAX,
    KILN_POOL_AVERAGE,           /* fp32 only, as is the next. */
    KILN_POOL_AVERAGE_WITH_PADS, /* The pads count as zeros. */
} kiln_pool;

/* `kernel` has the window's rank, and every window must hold a pixel of x. */
int kiln_net_pool(kiln_net *net, kiln_pool how, const kiln_conv_spec *window, const int *kernel,
                  int x);

/* The mean of each image of an fp32 tensor. */
int kiln_net_mean(kiln_net *net, int x);

/* Repeats each pixel, along the last `rank` axes. */
int kiln_net_repeat(kiln_net *net, int rank, const int *times, int x);

/* These two go along the channels. */
int kiln_net_slice(kiln_net *net, int x, size_t first, size_t count);
int kiln_net_concat(kiln_net *net, size_t count, const int *parts);

/* Fuses the ops and packs the weights. */
kiln_status kiln_net_finish(kiln_net *net, kiln_cpu_session *session, kiln_error *err);

typedef struct {
    kiln_status (*input)(const kiln_call *call, size_t port, kiln_tensor *tensor, kiln_error *err);

    /* Gives data to a tensor that has its type and shape. */
    kiln_status (*output)(const kiln_call *call, size_t port, kiln_tensor *tensor, kiln_error *err);
} kiln_net_ports;

/* From any number of threads at once. Of `call`, it uses `session` and `parallel_for`. It allocates
 * only when it needs more than any run before. */
kiln_status kiln_net_run(kiln_net *net, const kiln_call *call, const kiln_net_ports *ports,
                         kiln_error *err);

#endif
