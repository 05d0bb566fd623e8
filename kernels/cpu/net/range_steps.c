/* The steps that quantise a PatchConv's input. A pixel's own grid follows its bytes. An image's
 * takes two steps, since all of its pixels must be seen before any is rounded. */
#include <stdatomic.h>

#include "kernels/cpu/net/windows.h"

typedef struct {
    _Atomic float low, high;
} extremes;

static size_t pixels_work_bytes(const kiln_net *net, const kiln_sized_step *sized, size_t count)
{
    (void)net, (void)count;
    return KILN_NET_BATCH_BYTES +
           KILN_ROUND_UP(sized->step->smoothing.channels, KILN_NET_MAX_LANES) * sizeof(float);
}

static void run_quantise_pixels(const kiln_net_block *block)
{
    const kiln_smoothing *smoothing = &block->sized->step->smoothing;
    uint8_t *work = block->work;
    kiln_windows x = kiln_windows_find(block, 0, false, &work);
    block->loops->quantise_pixels(smoothing, &x, kiln_net_part(block, &block->outputs[0]),
                                  kiln_pixel_bytes(KILN_UINT8, smoothing->channels), (float *)work);
}

static extremes *extremes_of(const kiln_net_view *all, size_t image)
{
    return (extremes *)kiln_net_at(all, image, 0).data;
}

static void forget_extremes(const kiln_net_block *whole)
{
    for (size_t image = 0; image < (size_t)whole->sized->shape.sizes[0]; image++) {
        atomic_init(&extremes_of(&whole->outputs[1], image)->low, INFINITY);
        atomic_init(&extremes_of(&whole->outputs[1], image)->high, -INFINITY);
    }
}

/* How many of the block's pixels, from `at` on, are of one image. */
static size_t within_image(const kiln_net_block *block, size_t at, size_t *image)
{
    size_t pixels = kiln_net_image_pixels(&block->sized->shape);
    *image = at / pixels;
    return KILN_MIN(block->first + block->count - at, pixels - at % pixels);
}

static void run_smooth(const kiln_net_block *block)
{
    for (size_t at = block->first, image, count; at < block->first + block->count; at += count) {
        count = within_image(block, at, &image);
        float low, high;
        block->loops->smooth(&block->sized->step->smoothing, kiln_net_at(&block->inputs[0], at, 0),
                             kiln_net_at(&block->outputs[0], at, 0), count, &low, &high);
        extremes *all = extremes_of(&block->outputs[1], image);
        for (float seen = all->low; low < seen;)
            if (atomic_compare_exchange_weak(&all->low, &seen, low))
                break;
        for (float seen = all->high; high > seen;)
            if (atomic_compare_exchange_weak(&all->high, &seen, high))
                break;
    }
}

/* NaN for an image that is not finite. */
static float span_of(const kiln_net_view *all, size_t image, bool has_zero, float *low)
{
    float high = extremes_of(all, image)->high;
    *low = extremes_of(all, image)->low;
    if (has_zero)
        *low = KILN_MIN(*low, 0), high = KILN_MAX(high, 0);
    return isinf(high) ? NAN : KILN_MAX(high - *low, KILN_LEAST_RANGE);
}

kiln_found_grid kiln_net_image_grid(const kiln_net_view *all, size_t image, bool has_zero,
                                    uint8_t *zero)
{
    float low, span = span_of(all, image, has_zero, &low), step = span / 255;
    *zero = (uint8_t)fminf(fmaxf(rintf(-low * (255 / span)), 0), UINT8_MAX);
    return (kiln_found_grid){step, low + step * 128};
}

static void run_quantise_image(const kiln_net_block *block)
{
    for (size_t at = block->first, image, count; at < block->first + block->count; at += count) {
        count = within_image(block, at, &image);
        float low, span = span_of(&block->inputs[1], image, block->sized->step->has_zero, &low);
        block->loops->quantise(kiln_net_at(&block->inputs[0], at, block->low),
                               kiln_net_at(&block->outputs[0], at, block->low), count,
                               block->high - block->low, low, 255 / span);
    }
}

const kiln_step_kind kiln_step_quantise_pixels = {.work_bytes = pixels_work_bytes,
                                                  .run = run_quantise_pixels};
const kiln_step_kind kiln_step_smooth = {.prepare = forget_extremes, .run = run_smooth};
const kiln_step_kind kiln_step_quantise_image = {.run = run_quantise_image};
