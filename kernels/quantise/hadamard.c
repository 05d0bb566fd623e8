#include "kernels/quantise/hadamard.h"

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

static void butterfly(float *a, float *b, size_t count)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        quad left = *(quad *)(a + i), right = *(quad *)(b + i);
        *(quad *)(a + i) = left + right;
        *(quad *)(b + i) = left - right;
    }
    for (; i < count; i++) {
        float left = a[i], right = b[i];
        a[i] = left + right;
        b[i] = left - right;
    }
}

void kiln_hadamard(float *matrix, size_t count, size_t width)
{
    for (size_t apart = width; apart < count * width; apart *= 2)
        for (size_t first = 0; first < count * width; first += 2 * apart)
            butterfly(matrix + first, matrix + first + apart, apart);
}
