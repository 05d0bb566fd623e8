/* What a net is made of. */
#ifndef KILN_KERNELS_CPU_NET_STEPS_H
#define KILN_KERNELS_CPU_NET_STEPS_H

#include "common/arena.h"
#include "kernels/cpu/net/net.h"
#include "kernels/reference/conv.h"

enum { KILN_STEP_INPUTS = 3, KILN_STEP_OUTPUTS = 2, KILN_STEP_TENSORS = 5 };
enum { KILN_NET_AXES = 1 + KILN_CONV_MAX_RANK };

typedef struct {
    kiln_dtype dtype;
    size_t channels;
    size_t stride_bytes; /* If it has memory of its own. */

    /* Unless `parent` is 0, it is that tensor's channels from `first_channel` on. The tensor at
     * the end of that line is its root. */
    int parent;
    size_t first_channel;

    /* The rest serves while the net is built. */
    int producer; /* The index of a step, or −1. */
    bool is_input;

    /* Unless `source` is 0, each element is table[the element of that uint8 tensor]. */
    int source;
    const float *table;

    /* Unless it is 0: the last tensor that was made of this one by quantising or restoring alone,
     * on that grid. */
    int converted;
    kiln_byte_grid converted_on;

    const int *parts; /* Of a concatenation. */
    size_t part_count;
} kiln_net_tensor;

/* Of a tensor, in one run: its batch, and its spatial axes. */
typedef struct {
    int64_t sizes[KILN_NET_AXES];
} kiln_net_shape;

/* A tensor as one task sees it. It may hold only the task's own pixels and channels. */
typedef struct {
    kiln_pixels pixels;
    size_t first_pixel, first_channel, element_bytes, channels;
    const kiln_net_shape *shape;
} kiln_net_view;

typedef struct kiln_step kiln_step;

/* A step, for inputs of some sizes. */
typedef struct {
    const kiln_step *step;
    kiln_net_shape shape;       /* Of the pixels that it makes. */
    kiln_conv_geometry windows; /* If it has a window. */
    const kiln_step *absorbed;  /* The next step, if this one does its work. */
    bool is_absorbed;
    int tensors[KILN_STEP_TENSORS]; /* The step's, or those that absorbing gives it. */
    kiln_tensor port;               /* Of an input or an output. */
} kiln_sized_step;

/* One task's part of one step: `count` pixels from `first` on, and their channels [low, high). With
 * a window, they are whole lines of one plane, or part of one line. */
typedef struct {
    const kiln_net_loops *loops;
    const kiln_sized_step *sized;
    size_t first, count, low, high;
    kiln_net_view inputs[KILN_STEP_INPUTS], outputs[KILN_STEP_OUTPUTS];
    uint8_t *work;       /* Aligned to a cache line. */
    kiln_bytes upcoming; /* What a later step will read, and may not be in the cache. */
} kiln_net_block;

typedef struct {
    /* Sets `shape`, which starts as the first input's. An absent input's is NULL. Optional. */
    kiln_status (*resolve)(kiln_sized_step *sized, const kiln_net_shape *const *inputs,
                           kiln_error *err);

    /* What `work` must hold for `count` pixels, beside room for their windows. Optional. */
    size_t (*work_bytes)(const kiln_net *net, const kiln_sized_step *sized, size_t count);

    /* Before the step's first block in each run. Optional. */
    void (*prepare)(const kiln_net_block *whole);

    void (*run)(const kiln_net_block *block);

    bool by_channel; /* It can make some channels alone, from the same channels of its inputs. */
} kiln_step_kind;

typedef struct kiln_net_conv_data kiln_net_conv_data;

struct kiln_step {
    const kiln_step_kind *kind;
    union {
        struct {
            int inputs[KILN_STEP_INPUTS];

            /* The second has one pixel for each image: the extremes of its values. */
            int outputs[KILN_STEP_OUTPUTS];
        };
        int tensors[KILN_STEP_TENSORS];
    };

    /* Which inputs it reads other than at the pixel that it makes, as bits. An input of another
     * shape than the output is read so too. */
    unsigned reads_around;

    /* Unless its rank is 0. */
    kiln_conv_spec window;
    int kernel[KILN_CONV_MAX_RANK];

    union {
        struct {
            size_t index;
            kiln_net_layout layout;
            bool broadcasts;
        } port;
        kiln_net_conv_data *conv;
        kiln_elementwise map;
        const uint8_t *table; /* NULL to copy. */
        kiln_pool pool;
        kiln_byte_grid grid; /* Of a mean's input. */
        int times[KILN_CONV_MAX_RANK];
        kiln_smoothing smoothing;
        bool has_zero; /* Of an image that is quantised: its grid must hold zero, for the pads. */
    };
};

struct kiln_net {
    kiln_arena *arena;
    KILN_VECTOR(kiln_net_tensor) tensors;
    KILN_VECTOR(kiln_step) steps;
    KILN_VECTOR(kiln_net_conv_data *) convs;

    pthread_mutex_t lock; /* Of the plans that no run is using. */
    struct kiln_net_plan *idle;
};

/* ports.c, pixel_steps.c, pool_steps.c, range_steps.c and conv_step.c. */
extern const kiln_step_kind kiln_step_input, kiln_step_output;
extern const kiln_step_kind kiln_step_map, kiln_step_look_up, kiln_step_repeat;
extern const kiln_step_kind kiln_step_pool, kiln_step_mean;
extern const kiln_step_kind kiln_step_quantise_pixels, kiln_step_smooth, kiln_step_quantise_image;
extern const kiln_step_kind kiln_step_conv;

/* build.c. */
int kiln_net_add_tensor(kiln_net *net, kiln_dtype dtype, size_t channels);
int kiln_net_add_step(kiln_net *net, kiln_step step); /* Returns its first output. */

/* A copy of `values`, which repeat through its slack; or zeros. */
float *kiln_net_floats(kiln_net *net, size_t count, const float *values);

/* simplify.c. */
void kiln_net_simplify(kiln_net *net);

/* ports.c. Checks an input's `port` and sets its shape, or gives an output's `port` its own. */
kiln_status kiln_net_port_read(const kiln_net *net, kiln_sized_step *sized, kiln_error *err);
void kiln_net_port_describe(const kiln_net *net, kiln_sized_step *sized);

/* range_steps.c. The grid of an image, from the tensor of extremes, and the byte for zero on it. */
kiln_found_grid kiln_net_image_grid(const kiln_net_view *all, size_t image, bool has_zero,
                                    uint8_t *zero);

static inline int kiln_net_root(const kiln_net *net, int tensor)
{
    while (net->tensors.items[tensor].parent)
        tensor = net->tensors.items[tensor].parent;
    return tensor;
}

static inline size_t kiln_net_image_pixels(const kiln_net_shape *shape)
{
    return (size_t)kiln_conv_volume(shape->sizes + 1);
}

static inline size_t kiln_net_pixel_count(const kiln_net_shape *shape)
{
    return (size_t)shape->sizes[0] * kiln_net_image_pixels(shape);
}

static inline bool kiln_net_same_shape(const kiln_net_shape *a, const kiln_net_shape *b)
{
    return a->sizes[0] == b->sizes[0] && a->sizes[1] == b->sizes[1] && a->sizes[2] == b->sizes[2] &&
           a->sizes[3] == b->sizes[3];
}

static inline kiln_pixels kiln_net_at(const kiln_net_view *view, size_t pixel, size_t channel)
{
    return (kiln_pixels){view->pixels.data +
                             (pixel - view->first_pixel) * view->pixels.stride_bytes +
                             (channel - view->first_channel) * view->element_bytes,
                         view->pixels.stride_bytes};
}

/* The block's part of a tensor that has its shape. */
static inline kiln_pixels kiln_net_part(const kiln_net_block *block, const kiln_net_view *view)
{
    return kiln_net_at(view, block->first, block->low);
}

#endif
