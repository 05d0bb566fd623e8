/* The residuals that a kernel's own loop cannot add. */
#include "kernels/cpu/kernels.h"

static size_t last_stride(const kiln_tensor *tensor)
{
    return tensor->rank > 0 && tensor->dims[tensor->rank - 1] != 1;
}

void kiln_cpu_broadcast_add(const kiln_tensor *a, const kiln_tensor *b, const kiln_tensor *sum)
{
    size_t columns = (size_t)sum->dims[sum->rank - 1], count = kiln_tensor_count(sum);
    size_t a_stride = last_stride(a), b_stride = last_stride(b);
    for (size_t start = 0; start < count; start += columns) {
        const float *a_row = (const float *)a->data + kiln_broadcast_index(a, sum, start);
        const float *b_row = (const float *)b->data + kiln_broadcast_index(b, sum, start);
        float *row = (float *)sum->data + start;
        for (size_t i = 0; i < columns; i++)
            row[i] = a_row[i * a_stride] + b_row[i * b_stride];
    }
}
