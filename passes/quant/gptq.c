/* Low-rank GPTQ: rounding in which later weights make up for the errors of earlier ones.
 *
 * This is GPTQ's rule, on a model of the input's covariance as diag(d) + U·Uᵀ with a thin U. For
 * one column, with δ the rounding errors, the output's error is Σ d_k·δ_k² + |Σ u_k·δ_k|². Let e be
 * that last sum over the rows before k. If the rows after k could take any value, the best δ_k is
 *
 *     −g_k·e,   where g_k = P_k·u_k / (d_k + u_k·P_k·u_k) and P_k = (I + Σ_{i>k} u_i·u_iᵀ/d_i)⁻¹.
 *
 * The full covariance would cost K³ and need far more samples than K; this costs K·N·RANK.
 * Each tap of a convolution's output channel is a column, and each pixel of its input a row. */
#include "common/random.h"
#include "passes/quant/int8.h"

enum { RANK = 128, MAX_ROWS = 2048, ROWS_PER_DIRECTION = 4, POWER_STEPS = 2 };

/* With fewer, or fewer than it has taps, a convolution's taps make up for each other better than
 * its channels do. */
enum { LEAST_CHANNELS = 8 };

/* The share of a channel's power that is taken to be its own, whatever the samples say. */
static const float damping = 0.05F;

typedef float vector[RANK];

/* For the two hot loops. */
typedef float lanes __attribute__((vector_size(32), aligned(4), may_alias));
enum { GROUPS = RANK / 8, HELD_GROUPS = 8 };

/* out = Σ factors[i·stride] · vectors[i] */
KILN_VECTORISED static void combine(vector out, const float *factors, size_t stride,
                                    vector *vectors, size_t count)
{
    for (size_t first = 0; first < GROUPS; first += HELD_GROUPS) {
        lanes sums[HELD_GROUPS] = {0};
        for (size_t i = 0; i < count; i++) {
#pragma GCC unroll 8
            for (size_t g = 0; g < HELD_GROUPS; g++)
                sums[g] += factors[i * stride] * ((const lanes *)vectors[i])[first + g];
        }
#pragma GCC unroll 8
        for (size_t g = 0; g < HELD_GROUPS; g++)
            ((lanes *)out)[first + g] = sums[g];
    }
}

/* vectors[i] += factors[i] · v */
KILN_VECTORISED static void spread(vector *vectors, size_t count, const float *factors,
                                   const vector v)
{
    for (size_t i = 0; i < count; i++) {
        float factor = factors[i];
#pragma GCC unroll 16
        for (size_t g = 0; g < GROUPS; g++)
            ((lanes *)vectors[i])[g] += factor * ((const lanes *)v)[g];
    }
}

static float dot(const vector a, const vector b)
{
    float sum = 0;
    for (size_t r = 0; r < RANK; r++)
        sum += a[r] * b[r];
    return sum;
}

/* Gram-Schmidt on the columns. One that has next to nothing left is dropped. */
static void orthonormalise(vector *basis, size_t count)
{
    vector before = {0}, overlaps;
    for (size_t i = 0; i < count; i++)
        for (size_t r = 0; r < RANK; r++)
            before[r] += basis[i][r] * basis[i][r];
    float *column = kiln_alloc(count, sizeof *column);
    for (size_t c = 0; c < RANK; c++) {
        combine(overlaps, &basis[0][c], RANK, basis, count);
        float gain = overlaps[c] > 1e-8F * before[c] ? 1 / sqrtf(overlaps[c]) : 0;
        for (size_t i = 0; i < count; i++)
            column[i] = basis[i][c] *= gain;
        for (size_t r = 0; r < RANK; r++)
            overlaps[r] = r > c ? -overlaps[r] * gain : 0;
        spread(basis, count, column, overlaps);
    }
    free(column);
}

/* The sampled rows of v. Free them. */
static float *transform_rows(const kiln_transform *t, size_t rows, bool centred)
{
    size_t depth = t->depth;
    float *x = kiln_alloc(rows * depth, sizeof *x);
    for (size_t i = 0; i < rows; i++) {
        float *row = x + i * depth;
        for (size_t k = 0; k < depth; k++)
            row[k] = t->input->rows[i * depth + k] - (centred ? t->input->channel_mean[k] : 0);
        kiln_transform_row(t, row, row);
    }
    return x;
}

/* Brings each channel to about unit power, scaled so that xᵀ·x is the covariance. */
static void standardise(float *x, size_t rows, size_t depth, float *powers)
{
    float *gains = kiln_alloc(depth, sizeof *gains), mean_power = KILN_LEAST_RANGE;
    for (size_t i = 0; i < rows; i++)
        for (size_t k = 0; k < depth; k++)
            powers[k] += x[i * depth + k] * x[i * depth + k] / (float)rows;
    for (size_t k = 0; k < depth; k++)
        mean_power += powers[k] / (float)depth;
    /* A channel that was silent in the samples is not free to take everyone's errors. */
    for (size_t k = 0; k < depth; k++)
        gains[k] = 1 / sqrtf((powers[k] += damping * mean_power) * (float)rows);
    for (size_t i = 0; i < rows; i++)
        for (size_t k = 0; k < depth; k++)
            x[i * depth + k] *= gains[k];
    free(gains);
}

/* Finds U by subspace iteration, and gives each channel's d in `powers`. */
static void factor_covariance(const kiln_transform *t, bool centred, vector *u, float *powers)
{
    size_t depth = t->depth, rows = KILN_MIN(t->input->row_count, MAX_ROWS);
    size_t directions = KILN_MIN(KILN_MIN(rows / ROWS_PER_DIRECTION, depth), RANK);
    float *x = transform_rows(t, rows, centred);
    standardise(x, rows, depth, powers);
    vector *basis = kiln_alloc(rows, sizeof *basis);
    kiln_random random = {0};
    for (size_t k = 0; k < depth; k++)
        for (size_t r = 0; r < directions; r++)
            u[k][r] = (float)kiln_random_uniform(&random) - 0.5F;

    for (int step = 0; step < POWER_STEPS; step++) {
        for (size_t i = 0; i < rows; i++)
            combine(basis[i], x + i * depth, 1, u, depth);
        orthonormalise(basis, rows);
        for (size_t k = 0; k < depth; k++)
            combine(u[k], x + k, depth, basis, rows);
    }
    for (size_t k = 0; k < depth; k++) {
        float own = fmaxf(1 - dot(u[k], u[k]), 0) + damping, size = sqrtf(powers[k]);
        for (size_t r = 0; r < RANK; r++)
            u[k][r] *= size;
        powers[k] *= own;
    }
    free(basis);
    free(x);
}

static void find_gains(size_t depth, vector *u, const float *d, vector *gains)
{
    vector *p = kiln_alloc(RANK, sizeof *p), pulled;
    for (size_t r = 0; r < RANK; r++)
        p[r][r] = 1;
    for (size_t k = depth; k--;) {
        combine(pulled, u[k], 1, p, RANK);
        float weight = -1 / (d[k] + fmaxf(dot(u[k], pulled), 0));
        for (size_t r = 0; r < RANK; r++)
            gains[k][r] = weight * pulled[r];
        spread(p, RANK, gains[k], pulled);
    }
    free(p);
}

bool kiln_gptq_suits(const kiln_matrix *w)
{
    return !w->spatial_rank || (w->groups == 1 && !w->by_input &&
                                w->inputs >= KILN_MAX(w->taps, (size_t)LEAST_CHANNELS));
}

bool kiln_gptq_has_rows(const kiln_transform *t)
{
    return t->input && t->input->row_width == t->depth && t->input->row_count >= ROWS_PER_DIRECTION;
}

/* Rounds RANK columns at a time, one to a lane. Errors are counted in steps. */
static void round_columns(const kiln_int8 *q, size_t first, vector *u, vector *gains,
                          int8_t *values)
{
    size_t width = kiln_matrix_width(&q->weight), count = KILN_MIN(RANK, width - first);
    vector *errors = kiln_alloc(RANK, sizeof *errors), shift, missed = {0};
    for (size_t k = 0; k < q->transform.depth; k++) {
        combine(shift, gains[k], 1, errors, RANK);
        for (size_t j = 0; j < count; j++) {
            size_t at = k * width + first + j;
            float exact = q->weight.data[at] / q->column_scales[first + j];
            float value = kiln_int8_nearest(exact + (isfinite(shift[j]) ? shift[j] : 0), q->least,
                                            q->greatest);
            values[at] = (int8_t)value;
            missed[j] = value - exact;
        }
        spread(errors, RANK, u[k], missed);
    }
    free(errors);
}

void kiln_gptq_round(const kiln_int8 *q, int8_t *values)
{
    size_t depth = q->transform.depth;
    vector *u = kiln_arena_alloc(q->arena, depth, sizeof *u);
    vector *gains = kiln_arena_alloc(q->arena, depth, sizeof *gains);
    float *powers = kiln_arena_alloc(q->arena, depth, sizeof *powers);
    factor_covariance(&q->transform, q->applied.correct_bias, u, powers);
    find_gains(depth, u, powers, gains);
    for (size_t first = 0; first < kiln_matrix_width(&q->weight); first += RANK)
        round_columns(q, first, u, gains, values);
}
