#include "verify/measures/embedding.h"

size_t kiln_embedding_count(const kiln_tensor *tensor)
{
    bool fits = (tensor->rank == 2 || tensor->rank == 3) && kiln_tensor_count(tensor);
    return fits ? (size_t)tensor->dims[0] : 0;
}

static double pool(kiln_pooling kind, const kiln_tensor *tensor, size_t text, size_t column)
{
    size_t tokens = tensor->rank == 3 ? (size_t)tensor->dims[1] : 1;
    size_t width = kiln_embedding_width(tensor), start = text * tokens * width + column;
    if (kind == KILN_POOL_FIRST || kind == KILN_POOL_LAST)
        return kiln_element(tensor, start + (kind == KILN_POOL_LAST ? (tokens - 1) * width : 0));
    double pooled = kind == KILN_POOL_MEAN ? 0 : -INFINITY;
    for (size_t i = 0; i < tokens; i++) {
        double value = kiln_element(tensor, start + i * width);
        pooled = kind == KILN_POOL_MEAN ? pooled + value : fmax(pooled, value);
    }
    return pooled; /* A sum has the mean's direction. */
}

double kiln_embedding_dot(const double *a, const double *b, size_t width)
{
    double sum = 0;
    for (size_t i = 0; i < width; i++)
        sum += a[i] * b[i];
    return sum;
}

bool kiln_embedding_read(const kiln_check *check, const kiln_tensor *tensor, size_t text,
                         double *embedding)
{
    size_t width = kiln_embedding_width(tensor);
    for (size_t i = 0; i < width; i++)
        embedding[i] = pool((kiln_pooling)check->argument, tensor, text, i);
    double length = sqrt(kiln_embedding_dot(embedding, embedding, width));
    for (size_t i = 0; length != 0 && i < width; i++)
        embedding[i] /= length;
    return length != 0;
}
