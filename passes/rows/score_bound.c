/* A Norm gives gain · u + bias, where |u|² is at most the row's length. So a head's q and k are
 * bounded by the largest singular values of their weights, and q·k by Cauchy and Schwarz. */
#include <math.h>

#include "passes/rows/stack.h"

typedef struct {
    const float *gain, *shift;  /* The Norm's. `shift` may be NULL. */
    const float *weight, *bias; /* The Linear's. `bias` may be NULL. */
    size_t depth, columns;
} projection;

/* Past the Reshapes that keep its rows whole. */
static const kiln_node *source_of(const kiln_value *value, int64_t width)
{
    while (kiln_produced_by(value, "Reshape") &&
           (width < 0 || kiln_value_dim(kiln_node_input(value->producer, 0), -1) == width))
        value = kiln_node_input(value->producer, 0);
    return value->producer;
}

static bool read_floats(const kiln_node *node, size_t slot, const float **data)
{
    const kiln_value *value = kiln_node_input(node, slot);
    *data = kiln_is_float_constant(value) ? value->constant->data : NULL;
    return !value || *data;
}

static bool read_projection(const kiln_node *attention, projection *p)
{
    const kiln_attention_spec *s = &attention->fused->attention;
    const kiln_node *linear = source_of(kiln_node_input(attention, KILN_ATTENTION_Q), -1);
    if (!kiln_node_is_fused(linear, KILN_FAMILY_LINEAR) || linear->fused->linear.activation ||
        linear->fused->linear.has_residual ||
        !read_floats(linear, KILN_LINEAR_WEIGHT, &p->weight) ||
        !read_floats(linear, KILN_LINEAR_BIAS, &p->bias))
        return false;
    const int64_t *dims = kiln_node_input(linear, KILN_LINEAR_WEIGHT)->constant->dims;
    const kiln_node *norm = source_of(kiln_node_input(linear, KILN_LINEAR_X), dims[0]);
    p->depth = (size_t)dims[0], p->columns = (size_t)dims[1];
    return dims[1] == s->v_offset + (int64_t)s->kv_heads * s->value_size &&
           kiln_node_is_fused(norm, KILN_FAMILY_NORM) &&
           read_floats(norm, KILN_NORM_GAIN, &p->gain) &&
           read_floats(norm, KILN_NORM_BIAS, &p->shift) &&
           kiln_value_dim(kiln_node_input(norm, KILN_NORM_GAIN), 0) == dims[0];
}

/* On the length of `size` columns from `first` on. For the Gram matrix G of their weights, the
 * largest singular value is at most the fourth root of Σ G². */
static double bound_head(const projection *p, size_t first, size_t size)
{
    double *gram = kiln_alloc(size * (size + 1), sizeof *gram), *offset = gram + size * size;
    for (size_t row = 0; row < p->depth; row++) {
        const float *w = p->weight + row * p->columns + first;
        for (size_t i = 0; i < size; i++) {
            double factor = (double)p->gain[row] * p->gain[row] * w[i];
            for (size_t j = 0; j <= i; j++)
                gram[i * size + j] += factor * w[j];
            offset[i] += p->shift ? (double)p->shift[row] * w[i] : 0;
        }
    }
    double squares = 0, offsets = 0;
    for (size_t i = 0; i < size; i++) {
        for (size_t j = 0; j <= i; j++)
            squares += (i == j ? 1 : 2) * gram[i * size + j] * gram[i * size + j];
        offsets += pow(offset[i] + (p->bias ? p->bias[first + i] : 0), 2);
    }
    free(gram);
    return sqrt(sqrt(squares) * (double)p->depth) + sqrt(offsets);
}

double kiln_score_bound(const kiln_node *attention)
{
    const kiln_attention_spec *s = &attention->fused->attention;
    size_t size = (size_t)s->head_size, group = (size_t)(s->heads / s->kv_heads);
    projection p;
    if (!read_projection(attention, &p))
        return INFINITY;
    double most = 0, k = 0;
    for (size_t head = 0; head < (size_t)s->heads; head++) {
        if (head % group == 0)
            k = bound_head(&p, (size_t)s->k_offset + head / group * size, size);
        double score = k * bound_head(&p, (size_t)s->q_offset + head * size, size);
        most = isnan(score) ? INFINITY : fmax(most, score);
    }
    return most * fabsf(s->scale);
}
