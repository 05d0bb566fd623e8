#include "passes/quant/hessian.h"

#include <math.h>

#include "kernels/ops/linear.h"
#include "kernels/quantise/hadamard.h"
#include "passes/quant/lapack.h"

/* Correlations seen in few rows are partly chance, so the diagonal gains a share that grows with
 * the channels for each independent row. */
static const float least_damping = 0.01F, damping_per_channel = 0.3F, most_damping = 3;

/* The rows that were observed come in runs, as a text's tokens do, and are alike. On SmolLM2's
 * layers, 7 to 13 of them for one served unseen text best. */
static const float observed_rows_for_one = 10;

/* With this share of the mean power added to every channel, the error's power is at most 5 times
 * that of rounding to nearest. */
static const float near_damping = 0.25F;

typedef struct {
    float block_power, power;
    size_t row;
} ranked;

static int by_importance(const void *left, const void *right)
{
    const ranked *a = left, *b = right;
    bool is_same_block = a->row / KILN_BLOCK_SIZE == b->row / KILN_BLOCK_SIZE;
    float first = is_same_block ? a->power : a->block_power;
    float second = is_same_block ? b->power : b->block_power;
    if (first != second)
        return first < second ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

static int by_value(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

static void mirror_upper_triangle(float *matrix, size_t depth)
{
    enum { TILE = 16 };
    for (size_t top = 0; top < depth; top += TILE)
        for (size_t j = top; j < depth; j++)
            for (size_t i = top; i < KILN_MIN(top + TILE, j); i++)
                matrix[i * depth + j] = matrix[j * depth + i];
}

kiln_hessian kiln_hessian_observed(const kiln_tensor_stats *input, size_t depth)
{
    if (!input || !input->hessian_row_count || input->hessian_width != depth)
        return (kiln_hessian){.depth = depth};
    int n = (int)depth, fault;
    float *sums = kiln_alloc(depth * depth, sizeof *sums);
    kiln_lapack.stfttr("N", "U", &n, input->hessian, sums, &n, &fault, 1, 1);
    mirror_upper_triangle(sums, depth);
    return (kiln_hessian){depth, (float)input->hessian_row_count / observed_rows_for_one,
                          .sums = sums};
}

kiln_hessian kiln_hessian_of_rows(const float *rows, size_t row_count, size_t depth)
{
    const int n = (int)depth, k = (int)row_count;
    const float one = 1, zero = 0;
    float *sums = kiln_alloc(depth * depth, sizeof *sums);
    kiln_lapack.ssyrk("U", "N", &n, &k, &one, rows, &n, &zero, sums, &n, 1, 1);
    mirror_upper_triangle(sums, depth);
    return (kiln_hessian){depth, (float)row_count, .sums = sums};
}

/* Brings the mean power to 1. A channel that was silent in the samples is damped as a typical one,
 * so that it is not given everyone's errors. `powers` is scratch. */
static bool damp(const kiln_hessian *h, float *powers)
{
    size_t depth = h->depth;
    double total = 0;
    for (size_t k = 0; k < depth; k++)
        total += powers[k] = h->sums[k * depth + k];
    float gain = (float)((double)depth / total);
    if (!isnormal(gain))
        return false;
    qsort(powers, depth, sizeof *powers, by_value);
    float typical = fmaxf(powers[depth / 2] * gain, 1e-4F);
    float share = fminf(least_damping + damping_per_channel * (float)depth / h->independent_rows,
                        most_damping);
    for (size_t i = 0; i < depth * depth; i++)
        h->sums[i] *= gain;
    for (size_t i = 0; i < depth * depth; i += depth + 1)
        h->sums[i] += share * (h->sums[i] + typical) / 2 + (h->stays_near ? near_damping : 0);
    return true;
}

static void rotate(const kiln_hessian *h)
{
    for (size_t first = 0; first < h->depth; first += h->rotation)
        kiln_hadamard(h->sums + first * h->depth, h->rotation, h->depth);
    for (size_t first = 0; first < h->depth * h->depth; first += h->rotation)
        kiln_hadamard(h->sums + first, h->rotation, 1);
}

static void choose_order(const kiln_hessian *h, size_t *order)
{
    size_t depth = h->depth;
    ranked *rows = kiln_alloc(depth, sizeof *rows);
    for (size_t first = 0; first < depth; first += KILN_BLOCK_SIZE) {
        size_t end = KILN_MIN(first + KILN_BLOCK_SIZE, depth);
        float most = 0;
        for (size_t k = first; k < end; k++)
            most = fmaxf(most, h->sums[k * depth + k]);
        for (size_t k = first; k < end; k++)
            rows[k] = (ranked){most, h->sums[k * depth + k], k};
    }
    qsort(rows, depth, sizeof *rows, by_importance);
    for (size_t k = 0; k < depth; k++)
        order[k] = rows[k].row;
    free(rows);
}

static bool factorise(const kiln_hessian *h, kiln_hessian_factor *f)
{
    size_t depth = h->depth;
    if (!damp(h, f->weights))
        return false;
    if (h->rotation)
        rotate(h);
    choose_order(h, f->order);
    f->gains = kiln_alloc(depth * depth, sizeof *f->gains);
    for (size_t k = 0; k < depth; k++)
        for (size_t j = k; j < depth; j++)
            f->gains[k * depth + j] = h->sums[f->order[k] * depth + f->order[j]];

    int n = (int)depth, fault;
    kiln_lapack.spotrf("L", &n, f->gains, &n, &fault, 1);
    for (size_t k = 0; !fault && k < depth; k++) {
        float *column = f->gains + k * depth, pivot = column[k];
        f->weights[k] = pivot * pivot;
        for (size_t j = k + 1; j < depth; j++)
            column[j] /= pivot;
    }
    return !fault;
}

kiln_hessian_factor kiln_hessian_factorise(kiln_hessian h)
{
    kiln_hessian_factor f = {h.depth, kiln_alloc(h.depth, sizeof *f.order),
                             kiln_alloc(h.depth, sizeof *f.weights), NULL};
    if (!h.sums || !factorise(&h, &f)) {
        free(f.gains);
        f.gains = NULL;
        for (size_t k = 0; k < h.depth; k++)
            f.order[k] = k, f.weights[k] = 1;
    }
    free(h.sums);
    return f;
}

void kiln_hessian_factor_free(kiln_hessian_factor *factor)
{
    free(factor->order);
    free(factor->weights);
    free(factor->gains);
}
