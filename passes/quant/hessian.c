#include "passes/quant/hessian.h"

#include <math.h>

#include "kernels/ops/linear.h"
#include "passes/quant/lapack.h"

/* Correlations seen in few rows are partly chance, so the diagonal gains a share that grows with
 * the channels for each row. On SmolLM2's layers, 0.3 to 1 served unseen text about equally. */
static const float least_damping = 0.01F, damping_per_channel = 0.7F, most_damping = 3;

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

/* Of an upper triangle that is packed column by column. */
static float element(const float *packed, size_t i, size_t j)
{
    size_t column = KILN_MAX(i, j);
    return packed[column * (column + 1) / 2 + KILN_MIN(i, j)];
}

static void choose_order(const float *packed, size_t depth, size_t *order)
{
    ranked *rows = kiln_alloc(depth, sizeof *rows);
    for (size_t first = 0; first < depth; first += KILN_BLOCK_SIZE) {
        size_t end = KILN_MIN(first + KILN_BLOCK_SIZE, depth);
        float most = 0;
        for (size_t k = first; k < end; k++)
            most = fmaxf(most, element(packed, k, k));
        for (size_t k = first; k < end; k++)
            rows[k] = (ranked){most, element(packed, k, k), k};
    }
    qsort(rows, depth, sizeof *rows, by_importance);
    for (size_t k = 0; k < depth; k++)
        order[k] = rows[k].row;
    free(rows);
}

/* Fills `gains` with the damped Hessian in order, at a mean power of 1. A channel that was silent
 * in the samples is damped as a typical one, so that it is not given everyone's errors. */
static bool arrange(const float *packed, size_t rows, bool stays_near, kiln_hessian_factor *f)
{
    size_t depth = f->depth;
    double total = 0;
    for (size_t k = 0; k < depth; k++)
        total += f->weights[k] = element(packed, k, k);
    float gain = (float)((double)depth / total);
    if (!isnormal(gain))
        return false;
    qsort(f->weights, depth, sizeof *f->weights, by_value);
    float typical = fmaxf(f->weights[depth / 2] * gain, 1e-4F);
    float share =
        fminf(least_damping + damping_per_channel * (float)depth / (float)rows, most_damping);

    choose_order(packed, depth, f->order);
    for (size_t k = 0; k < depth; k++) {
        float *column = f->gains + k * depth;
        for (size_t j = k; j < depth; j++)
            column[j] = element(packed, f->order[k], f->order[j]) * gain;
        column[k] += share * (column[k] + typical) / 2 + (stays_near ? near_damping : 0);
    }
    return true;
}

bool kiln_hessian_factorise(const kiln_tensor_stats *input, size_t depth, bool stays_near,
                            kiln_hessian_factor *f)
{
    *f = (kiln_hessian_factor){.depth = depth};
    if (!input || !input->hessian_row_count || input->hessian_width != depth)
        return false;
    f->order = kiln_alloc(depth, sizeof *f->order);
    f->weights = kiln_alloc(depth, sizeof *f->weights);
    f->gains = kiln_alloc(depth * depth, sizeof *f->gains);

    int n = (int)depth, fault;
    float *packed = kiln_alloc(depth * (depth + 1) / 2, sizeof *packed);
    kiln_lapack.stfttp("N", "U", &n, input->hessian, packed, &fault, 1, 1);
    bool is_sound = !fault && arrange(packed, input->hessian_row_count, stays_near, f);
    free(packed);
    if (is_sound)
        kiln_lapack.spotrf("L", &n, f->gains, &n, &fault, 1);
    if (!is_sound || fault)
        return false;
    for (size_t k = 0; k < depth; k++) {
        float *column = f->gains + k * depth, pivot = column[k];
        f->weights[k] = pivot * pivot;
        for (size_t j = k + 1; j < depth; j++)
            column[j] /= pivot;
    }
    return true;
}

void kiln_hessian_factor_free(kiln_hessian_factor *factor)
{
    free(factor->order);
    free(factor->weights);
    free(factor->gains);
}

void kiln_hessian_shifts(const kiln_hessian_factor *f, const float *errors, size_t width,
                         size_t begin, size_t end, float *shifts)
{
    const int m = (int)width, n = (int)(end - begin), k = (int)(f->depth - end);
    const int stride = (int)f->depth;
    const float one = 1, zero = 0;
    kiln_lapack.sgemm("N", "N", &m, &n, &k, &one, errors + end * width, &m,
                      f->gains + begin * f->depth + end, &stride, &zero, shifts, &m, 1, 1);
}
