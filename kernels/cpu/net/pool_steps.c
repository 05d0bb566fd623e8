/* Pooling: by windows, and of whole images. */
#include "kernels/cpu/net/windows.h"

static const uint32_t minus_infinity = 0xFF800000;

static size_t pool_work_bytes(const kiln_net *net, const kiln_sized_step *sized, size_t count)
{
    (void)net, (void)sized;
    return count * sizeof(float);
}

/* How many taps of the window of `pixel` count towards its average. There is no dilation. */
static float taps_counted(const kiln_sized_step *sized, size_t pixel)
{
    const kiln_conv_geometry *g = &sized->windows;
    int64_t count = 1;
    for (int axis = KILN_CONV_MAX_RANK - 1; sized->step->window.rank && axis >= 0; axis--) {
        int64_t first = (int64_t)pixel % g->out[axis] * g->stride[axis] - g->pad[axis];
        count *= sized->step->pool == KILN_POOL_AVERAGE_WITH_PADS
                     ? g->kernel[axis]
                     : KILN_MIN(first + g->kernel[axis], g->in[axis]) - KILN_MAX(first, 0);
        pixel /= (size_t)g->out[axis];
    }
    return (float)count;
}

static void run_pool(const kiln_net_block *block)
{
    bool is_max = block->sized->step->pool == KILN_POOL_MAX;
    bool is_float = block->inputs[0].element_bytes == sizeof(float);
    uint8_t *work = block->work;
    kiln_windows windows =
        kiln_windows_find(block, is_max && is_float ? minus_infinity : 0, false, &work);
    kiln_pixels y = kiln_net_part(block, &block->outputs[0]);
    if (is_max) {
        block->loops->find_largest(&windows, is_float, y);
        return;
    }
    float *divisors = (float *)work;
    for (size_t i = 0; i < block->count; i++)
        divisors[i] = taps_counted(block->sized, block->first + i);
    block->loops->average(&windows, divisors, y);
}

static kiln_status resolve_mean(kiln_sized_step *sized, const kiln_net_shape *const *inputs,
                                kiln_error *err)
{
    (void)err;
    sized->shape = (kiln_net_shape){{inputs[0]->sizes[0], 1, 1, 1}};
    return KILN_OK;
}

static void run_mean(const kiln_net_block *block)
{
    const kiln_net_view *x = &block->inputs[0];
    size_t pixels = kiln_net_image_pixels(x->shape);
    for (size_t image = block->first; image < block->first + block->count; image++)
        block->loops->find_mean(kiln_net_at(x, image * pixels, block->low),
                                block->sized->step->grid, pixels, block->high - block->low,
                                (float *)kiln_net_at(&block->outputs[0], image, block->low).data);
}

const kiln_step_kind kiln_step_pool = {.work_bytes = pool_work_bytes, .run = run_pool};
const kiln_step_kind kiln_step_mean = {
    .resolve = resolve_mean, .run = run_mean, .by_channel = true};
