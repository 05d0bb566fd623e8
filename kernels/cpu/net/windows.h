/* The windows of a block's pixels.
 *
 * A window of one tap without pads is read where it is. For any other, the lines that the block
 * reads are first copied, with their pads, into a band that stays in the cache. Every window is
 * then the same few runs from its own start. */
#ifndef KILN_KERNELS_CPU_NET_WINDOWS_H
#define KILN_KERNELS_CPU_NET_WINDOWS_H

#include "kernels/cpu/net/steps.h"

/* Gives the step a window, unless that is one tap at every pixel. */
void kiln_step_set_window(kiln_step *step, const kiln_conv_spec *window, const int *kernel);

/* Sets `windows` and `shape`, from the shape of the first input. */
kiln_status kiln_windows_resolve(kiln_sized_step *sized, kiln_error *err);

/* In a band, and in a tensor's own memory. */
static inline size_t kiln_pixel_bytes(kiln_dtype dtype, size_t channels)
{
    return dtype == KILN_UINT8 ? KILN_ROUND_UP(channels, 4) : channels * sizeof(float);
}

/* What kiln_windows_find needs of `work`, for any step. SIZE_MAX if that is beyond reason. */
size_t kiln_windows_bytes(const kiln_sized_step *sized, size_t lines, size_t width,
                          size_t pixel_bytes);

/* The windows of the first input, with a run for each tap, or for each line of taps if it `joins`
 * them. Pads repeat the four bytes of `pad`. The windows take the start of `*work`, which moves on.
 */
kiln_windows kiln_windows_find(const kiln_net_block *block, uint32_t pad, bool joins,
                               uint8_t **work);

/* The same windows of an fp32 input, read in place, with zeros for pads. */
size_t kiln_taps_bytes(const kiln_sized_step *sized, size_t count, size_t pixel_bytes);
kiln_taps kiln_taps_find(const kiln_net_block *block, uint8_t *work);

/* The lines of the first input that a block of whole lines reads, as a block of its pixels. The
 * step's window has one plane. */
void kiln_windows_cover(const kiln_conv_geometry *g, kiln_net_block *block);

/* How many lines that is at most, for a block of `lines`. */
size_t kiln_windows_lines(const kiln_conv_geometry *g, size_t lines);

/* For each of the block's pixels, the one of `x` that it repeats: each size of the block's tensor
 * is a multiple of x's. It needs as much of `work` as a step without a window. */
kiln_windows kiln_windows_repeating(const kiln_net_block *block, const kiln_net_view *x,
                                    uint8_t **work);

#endif
