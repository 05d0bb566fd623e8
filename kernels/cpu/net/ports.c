/* The steps that copy a net's inputs in, and its outputs out. */
#include <string.h>

#include "kernels/cpu/net/steps.h"

/* Where a port has the spatial axis that a net has at `axis`. */
static int spatial_axis(kiln_net_layout layout, int axis)
{
    return axis - (KILN_NET_AXES - layout.rank) + (layout.is_channels_last ? 1 : 2);
}

kiln_status kiln_net_port_read(const kiln_net *net, kiln_sized_step *sized, kiln_error *err)
{
    const kiln_step *step = sized->step;
    const kiln_net_tensor *t = &net->tensors.items[step->outputs[0]];
    kiln_net_layout layout = step->port.layout;
    kiln_tensor *x = &sized->port;
    for (; step->port.broadcasts && x->rank < layout.rank + 2; x->rank++) {
        memmove(x->dims + 1, x->dims, (size_t)x->rank * sizeof *x->dims);
        x->dims[0] = 1;
    }
    int64_t channels = x->rank == layout.rank + 2 ? x->dims[kiln_channel_axis(layout)] : 0;
    if (x->dtype != t->dtype ||
        (channels != (int64_t)t->channels && !(step->port.broadcasts && channels == 1)))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "an input of %s %s does not fit its convolution, which takes %s with %d "
                         "axes and %zu channels",
                         kiln_dtype_name(x->dtype), kiln_dims_text(x->dims, x->rank).text,
                         kiln_dtype_name(t->dtype), layout.rank + 2, t->channels);
    sized->shape = (kiln_net_shape){{x->dims[0], 1, 1, 1}};
    for (int axis = KILN_NET_AXES - layout.rank; axis < KILN_NET_AXES; axis++)
        sized->shape.sizes[axis] = x->dims[spatial_axis(layout, axis)];
    return KILN_OK;
}

void kiln_net_port_describe(const kiln_net *net, kiln_sized_step *sized)
{
    const kiln_net_tensor *t = &net->tensors.items[sized->step->inputs[0]];
    kiln_net_layout layout = sized->step->port.layout;
    sized->port = (kiln_tensor){t->dtype, layout.rank + 2, .dims = {sized->shape.sizes[0]}};
    sized->port.dims[kiln_channel_axis(layout)] = (int64_t)t->channels;
    for (int axis = KILN_NET_AXES - layout.rank; axis < KILN_NET_AXES; axis++)
        sized->port.dims[spatial_axis(layout, axis)] = sized->shape.sizes[axis];
}

static void copy_pixels(const kiln_net_block *block, const kiln_net_view *view, bool is_input)
{
    const kiln_tensor *port = &block->sized->port;
    size_t pixel_bytes = (size_t)port->dims[port->rank - 1] * view->element_bytes;
    size_t size_bytes = (block->high - block->low) * view->element_bytes;
    kiln_pixels own = kiln_net_part(block, view);
    uint8_t *outside = (uint8_t *)port->data + block->first * pixel_bytes;
    if (size_bytes > pixel_bytes) { /* It broadcasts. */
        for (size_t i = 0; i < block->count; i++)
            for (size_t at = 0; at < size_bytes; at += pixel_bytes)
                memcpy(own.data + i * own.stride_bytes + at, outside + i * pixel_bytes,
                       pixel_bytes);
        return;
    }
    outside += block->low * view->element_bytes;
    if (!is_input)
        block->loops->look_up(NULL, own, (kiln_pixels){outside, pixel_bytes}, block->count,
                              size_bytes);
    else if (own.stride_bytes == pixel_bytes)
        memcpy(own.data, outside, block->count * pixel_bytes);
    else
        for (size_t i = 0; i < block->count; i++)
            memcpy(own.data + i * own.stride_bytes, outside + i * pixel_bytes, size_bytes);
}

static void copy(const kiln_net_block *block, const kiln_net_view *view, bool is_input)
{
    size_t pixels = kiln_net_image_pixels(view->shape), size = view->element_bytes;
    if (block->sized->step->port.layout.is_channels_last) {
        copy_pixels(block, view, is_input);
        return;
    }
    for (size_t at = block->first, end = at + block->count, count; at < end; at += count) {
        count = KILN_MIN(end - at, pixels - at % pixels);
        size_t plane = at / pixels * view->channels + block->low;
        kiln_pixels planes = {(uint8_t *)block->sized->port.data +
                                  (plane * pixels + at % pixels) * size,
                              pixels * size};
        kiln_pixels own = kiln_net_at(view, at, block->low);
        if (is_input)
            block->loops->from_planes(planes, size, block->high - block->low, count, own);
        else
            block->loops->to_planes(own, size, block->high - block->low, count, planes);
    }
}

static void run_input(const kiln_net_block *block)
{
    copy(block, &block->outputs[0], true);
}

static void run_output(const kiln_net_block *block)
{
    copy(block, &block->inputs[0], false);
}

const kiln_step_kind kiln_step_input = {.run = run_input};
const kiln_step_kind kiln_step_output = {.run = run_output, .by_channel = true};
