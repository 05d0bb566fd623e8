/* Texts' embeddings: [batch, width], or their tokens' vectors, [batch, tokens, width], after the
 * pooling that a check's argument names. Padding cannot be told from text here, so samples should
 * have none. */
#ifndef KILN_VERIFY_MEASURES_EMBEDDING_H
#define KILN_VERIFY_MEASURES_EMBEDDING_H

#include "verify/measures/measure.h"

typedef enum { KILN_POOL_MEAN, KILN_POOL_FIRST, KILN_POOL_LAST, KILN_POOL_MAX } kiln_pooling;

/* 0 for a tensor of another form. */
size_t kiln_embedding_count(const kiln_tensor *tensor);

static inline size_t kiln_embedding_width(const kiln_tensor *tensor)
{
    return (size_t)tensor->dims[tensor->rank - 1];
}

/* Writes it at unit length. False, with zeros, if it has none. */
bool kiln_embedding_read(const kiln_check *check, const kiln_tensor *tensor, size_t text,
                         double *embedding);

double kiln_embedding_dot(const double *a, const double *b, size_t width);

#endif
