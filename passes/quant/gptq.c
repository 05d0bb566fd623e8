/* For one block of rows, let G be its gains, with 1 on the diagonal, and a = G·exact plus what the
 * blocks before have passed on. Values q on a scale s then cost Σ weights_k · (a_k − s · (G·q)_k)².
 * So each scale that is tried gives its own values, row by row, and least squares gives the best
 * scale for those. */
#include "passes/quant/gptq.h"

#include <math.h>
#include <string.h>

#include "common/numbers.h"
#include "kernels/ops/linear.h"
#include "passes/quant/int8.h"
#include "passes/quant/lapack.h"

/* The values that a block's largest weight may get. A negative one makes use of −8, and those past
 * the ends clip it for the sake of the others. */
static const float peak_values[] = {-8,     -7,    -7.15F, -7.3F,  -7.45F, -7.6F,
                                    -7.75F, -7.9F, -8.1F,  -8.25F, -8.4F,  -8.6F,
                                    -8.8F,  -9.1F, -9.5F,  -10,    7,      7.4F};

typedef struct {
    const kiln_gptq *panel;
    size_t begin, count; /* Its positions. */
    kiln_lanes aims[KILN_BLOCK_SIZE];
} block;

typedef struct {
    kiln_lanes values[KILN_BLOCK_SIZE];
    kiln_lanes products, squares; /* The weighted sums of a · G·q, and of (G·q)². */
} rounding;

/* Σ G_ij · rows[j], over the block's rows j after i. */
KILN_VECTORISED static void sum_later_rows(const block *b, size_t i, kiln_lanes *rows, float *sum)
{
    typedef float eight __attribute__((vector_size(32), aligned(4), may_alias));
    enum { HELD = 8 };
    const kiln_hessian_factor *f = &b->panel->factor;
    for (size_t first = 0; first < KILN_PANEL / 8; first += HELD) {
        eight sums[HELD] = {0};
        for (size_t j = i + 1; f->gains && j < b->count; j++) {
            float gain = f->gains[(b->begin + i) * f->depth + b->begin + j];
#pragma GCC unroll 8
            for (size_t g = 0; g < HELD; g++)
                sums[g] += gain * ((const eight *)rows[j])[first + g];
        }
#pragma GCC unroll 8
        for (size_t g = 0; g < HELD; g++)
            ((eight *)sum)[first + g] = sums[g];
    }
}

/* `steps` is 1 over the scale. */
KILN_VECTORISED static void round_block(const block *b, const float *restrict steps,
                                        rounding *restrict r)
{
    const float least = b->panel->least, greatest = b->panel->greatest;
    for (size_t n = 0; n < KILN_PANEL; n++)
        r->products[n] = r->squares[n] = 0;
    for (size_t i = b->count; i--;) {
        const float weight = b->panel->factor.weights[b->begin + i];
        kiln_lanes later;
        sum_later_rows(b, i, r->values, later);
        for (size_t n = 0; n < KILN_PANEL; n++) {
            float wanted = b->aims[i][n] * steps[n] - later[n];
            r->values[i][n] = kiln_int8_nearest(wanted == wanted ? wanted : 0, least, greatest);
            float reached = r->values[i][n] + later[n];
            r->products[n] += weight * reached * b->aims[i][n];
            r->squares[n] += weight * reached * reached;
        }
    }
}

/* On the given scales, or on the best for each. What counts is the power that is explained. */
KILN_VECTORISED static void keep_better(const block *b, const rounding *restrict tried,
                                        const float *scales, rounding *restrict best)
{
    int wins[KILN_PANEL];
    for (size_t n = 0; n < KILN_PANEL; n++) {
        float products = tried->products[n], squares = tried->squares[n];
        wins[n] = scales ? scales[n] * (2 * (products - best->products[n]) -
                                        scales[n] * (squares - best->squares[n])) >
                               0
                         : products * products * best->squares[n] >
                               best->products[n] * best->products[n] * squares;
        best->products[n] = wins[n] ? products : best->products[n];
        best->squares[n] = wins[n] ? squares : best->squares[n];
    }
    for (size_t i = 0; i < b->count; i++)
        for (size_t n = 0; n < KILN_PANEL; n++)
            best->values[i][n] = wins[n] ? tried->values[i][n] : best->values[i][n];
}

/* Puts the aims in units of the largest of the weights that would meet them exactly. */
KILN_VECTORISED static void divide_by_peaks(block *b, kiln_lanes *wanted, float *restrict peaks)
{
    memset(peaks, 0, sizeof(kiln_lanes));
    for (size_t i = b->count; i--;) {
        sum_later_rows(b, i, wanted, wanted[i]);
        for (size_t n = 0; n < KILN_PANEL; n++) {
            wanted[i][n] = b->aims[i][n] - wanted[i][n];
            peaks[n] = fabsf(wanted[i][n]) > fabsf(peaks[n]) ? wanted[i][n] : peaks[n];
        }
    }
    for (size_t n = 0; n < KILN_PANEL; n++)
        peaks[n] = peaks[n] == 0 ? 1 : peaks[n];
    for (size_t i = 0; i < b->count; i++)
        for (size_t n = 0; n < KILN_PANEL; n++)
            b->aims[i][n] /= peaks[n];
}

static float storable(float scale)
{
    return kiln_fp16_to_float(
        kiln_fp16_from_float(fmaxf(fminf(scale, KILN_FP16_MAX), -KILN_FP16_MAX)));
}

static void search_scales(block *b, rounding *best, float *scales)
{
    rounding tried;
    kiln_lanes peaks, steps, units;
    divide_by_peaks(b, tried.values, peaks);
    for (size_t i = 0; i < KILN_COUNT(peak_values); i++) {
        for (size_t n = 0; n < KILN_PANEL; n++)
            steps[n] = peak_values[i];
        round_block(b, steps, i ? &tried : best);
        if (i)
            keep_better(b, &tried, NULL, best);
    }
    /* Other values may suit the scale as fp16 holds it. */
    for (size_t n = 0; n < KILN_PANEL; n++) {
        float unit = best->squares[n] > 0 ? best->products[n] / best->squares[n] : 0;
        scales[n] = storable(unit * peaks[n]);
        units[n] = scales[n] / peaks[n];
        steps[n] = units[n] == 0 ? 0 : 1 / units[n];
    }
    round_block(b, steps, &tried);
    keep_better(b, &tried, units, best);
}

KILN_VECTORISED static void find_aims(block *b)
{
    const kiln_gptq *p = b->panel;
    const kiln_hessian_factor *f = &p->factor;
    kiln_lanes *own = p->errors + b->begin;
    for (size_t i = b->count; i--;) {
        memcpy(own[i], p->exact[f->order[b->begin + i]], sizeof(kiln_lanes));
        sum_later_rows(b, i, own, b->aims[i]);
        for (size_t n = 0; n < KILN_PANEL; n++)
            b->aims[i][n] += own[i][n];
    }
    const size_t end = b->begin + b->count;
    const int m = KILN_PANEL, n = (int)b->count, k = (int)(f->depth - end), stride = (int)f->depth;
    const float one = 1;
    if (f->gains && k)
        kiln_lapack.sgemm("N", "N", &m, &n, &k, &one, p->errors[end], &m,
                          f->gains + b->begin * f->depth + end, &stride, &one, b->aims[0], &m, 1,
                          1);
}

void kiln_gptq_round(const kiln_gptq *p)
{
    const size_t depth = p->factor.depth, *order = p->factor.order;
    kiln_lanes steps;
    for (size_t n = 0; !p->searches_scales && n < KILN_PANEL; n++)
        steps[n] = 1 / p->scales[0][n];
    block b = {.panel = p, .begin = depth};
    rounding best;
    while (b.begin) {
        size_t index = order[b.begin - 1] / KILN_BLOCK_SIZE;
        float *scales = p->scales[p->searches_scales ? index : 0];
        b.count = KILN_MIN(depth - index * KILN_BLOCK_SIZE, (size_t)KILN_BLOCK_SIZE);
        b.begin -= b.count;
        find_aims(&b);
        if (p->searches_scales)
            search_scales(&b, &best, scales);
        else
            round_block(&b, steps, &best);
        for (size_t i = 0; i < b.count; i++) {
            memcpy(p->values[order[b.begin + i]], best.values[i], sizeof(kiln_lanes));
            for (size_t n = 0; n < KILN_PANEL; n++)
                p->errors[b.begin + i][n] -= best.values[i][n] * scales[n];
        }
    }
}

kiln_gptq kiln_gptq_create(kiln_hessian_factor factor, float least, float greatest,
                           bool searches_scales)
{
    size_t depth = factor.depth;
    kiln_lanes *room = kiln_alloc(3 * depth + KILN_CEIL_DIV(depth, KILN_BLOCK_SIZE), sizeof *room);
    return (kiln_gptq){factor,
                       least,
                       greatest,
                       searches_scales,
                       .exact = room,
                       .values = room + depth,
                       .errors = room + 2 * depth,
                       .scales = room + 3 * depth};
}

void kiln_gptq_free(kiln_gptq *panel)
{
    kiln_hessian_factor_free(&panel->factor);
    free(panel->exact);
}
