/* The steps that make each pixel from one pixel of each input. */
#include "kernels/cpu/net/windows.h"

static kiln_status resolve_map(kiln_sized_step *sized, const kiln_net_shape *const *inputs,
                               kiln_error *err)
{
    for (int axis = 0; inputs[1] && axis < KILN_NET_AXES; axis++) {
        int64_t a = inputs[0]->sizes[axis], b = inputs[1]->sizes[axis];
        if (a != b && a != 1 && b != 1)
            return kiln_fail(err, KILN_ERR_INPUT, "images of %s and of %s do not broadcast",
                             kiln_dims_text(inputs[0]->sizes, KILN_NET_AXES).text,
                             kiln_dims_text(inputs[1]->sizes, KILN_NET_AXES).text);
        sized->shape.sizes[axis] = a == 1 ? b : a;
    }
    return KILN_OK;
}

static size_t stretched_bytes(size_t count, size_t pixel_bytes)
{
    return KILN_ROUND_UP(count * pixel_bytes, KILN_CACHE_LINE_BYTES) + KILN_NET_SLACK_BYTES;
}

static size_t map_work_bytes(const kiln_net *net, const kiln_sized_step *sized, size_t count)
{
    size_t pixel_bytes = kiln_net_channels(net, sized->step->outputs[0]) * sizeof(float);
    return sized->step->map.combine
               ? kiln_windows_bytes(sized, 1, count, 0) + 2 * stretched_bytes(count, pixel_bytes)
               : 0;
}

static kiln_pixels operand(const kiln_net_block *block, const kiln_net_view *x, uint8_t **work)
{
    if (kiln_net_same_shape(x->shape, &block->sized->shape))
        return kiln_net_part(block, x);
    /* The gate of a squeeze-and-excitation block has one pixel for each image. */
    size_t pixels = kiln_net_image_pixels(&block->sized->shape), image = block->first / pixels;
    if (kiln_net_image_pixels(x->shape) == 1 && image == (block->first + block->count - 1) / pixels)
        return (kiln_pixels){kiln_net_at(x, x->shape->sizes[0] > 1 ? image : 0, block->low).data,
                             0};
    kiln_windows windows = kiln_windows_repeating(block, x, work);
    kiln_pixels stretched = {*work, windows.run_bytes};
    *work += stretched_bytes(block->count, windows.run_bytes);
    block->loops->gather(&windows, stretched);
    return stretched;
}

static void run_map(const kiln_net_block *block)
{
    const kiln_elementwise *map = &block->sized->step->map;
    uint8_t *work = block->work;
    kiln_pixels a = operand(block, &block->inputs[0], &work);
    kiln_pixels b = map->combine ? operand(block, &block->inputs[1], &work) : a;
    block->loops->map(map, a, b, kiln_net_part(block, &block->outputs[0]), block->count, block->low,
                      block->high - block->low);
}

static void run_look_up(const kiln_net_block *block)
{
    block->loops->look_up(block->sized->step->table, kiln_net_part(block, &block->inputs[0]),
                          kiln_net_part(block, &block->outputs[0]), block->count,
                          (block->high - block->low) * block->inputs[0].element_bytes);
}

static kiln_status resolve_repeat(kiln_sized_step *sized, const kiln_net_shape *const *inputs,
                                  kiln_error *err)
{
    for (int axis = 1; axis < KILN_NET_AXES; axis++)
        if (__builtin_mul_overflow(inputs[0]->sizes[axis], sized->step->times[axis - 1],
                                   &sized->shape.sizes[axis]))
            return kiln_fail(err, KILN_ERR_INPUT, "a resized image is too large");
    return KILN_OK;
}

static void run_repeat(const kiln_net_block *block)
{
    uint8_t *work = block->work;
    kiln_windows windows = kiln_windows_repeating(block, &block->inputs[0], &work);
    block->loops->gather(&windows, kiln_net_part(block, &block->outputs[0]));
}

const kiln_step_kind kiln_step_map = {
    .resolve = resolve_map, .work_bytes = map_work_bytes, .run = run_map, .by_channel = true};
const kiln_step_kind kiln_step_look_up = {.run = run_look_up, .by_channel = true};
const kiln_step_kind kiln_step_repeat = {
    .resolve = resolve_repeat, .run = run_repeat, .by_channel = true};
