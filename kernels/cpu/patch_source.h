/* PatchConv's input as its GEMMs read it: with its pads, and quantised for the int8 forms. */
#ifndef KILN_KERNELS_CPU_PATCH_SOURCE_H
#define KILN_KERNELS_CPU_PATCH_SOURCE_H

#include "kernels/cpu/session.h"
#include "kernels/reference/patch_conv.h"

typedef struct {
    /* Padded images, in fp32 or quantised. By pixel, a quantised row for each of y's instead. */
    const void *data;
    const kiln_row_scale *scales; /* For each image, or each such row. */
    kiln_patch_windows windows;   /* Without `starts`. */
    void *scratch;                /* To give back. */
} kiln_patch_source;

/* Rows of quantised values are `row_bytes` apart. */
kiln_status kiln_patch_source_make(const kiln_call *call, const kiln_patch_shape *shape,
                                   size_t row_bytes, kiln_patch_source *source, kiln_error *err);

/* Where the windows of `count` rows of y, from `first` on, start in the padded images. */
void kiln_patch_find_starts(const kiln_patch_shape *shape, size_t first, size_t count,
                            size_t *starts);

#endif
