/* Columns are independent, so a panel of them is rounded at once, one to a lane. */
#include "passes/quant/blocked.h"

#include <math.h>

#include "common/numbers.h"
#include "kernels/ops/linear.h"
#include "passes/quant/hessian.h"
#include "passes/quant/int8.h"

enum { PANEL = 128, ESTIMATE_RUN = 16 };

typedef float lanes[PANEL];

/* The values that a block's largest weight may get. A negative one makes use of −8, and those past
 * the ends clip it for the sake of the others. */
static const float peak_values[] = {-8, -7, -7.4F, -7.7F, -8.3F, -8.6F, -9, -9.5F, -10, 7, 7.5F};

/* What a channel that is silent in the samples counts for, as a share of the typical power. */
static const float least_importance = 0.1F;

typedef struct {
    const kiln_blocked_setup *setup;
    float least, greatest;
    bool uses_gptq;
    kiln_hessian_factor factor; /* Without GPTQ: the rows in their own order, and no gains. */

    lanes *exact, *errors, *values; /* By position. */
    lanes *scales;                  /* By block; for int8, just one. */
} rounding;

static float storable(float scale)
{
    return kiln_fp16_to_float(
        kiln_fp16_from_float(fmaxf(fminf(scale, KILN_FP16_MAX), -KILN_FP16_MAX)));
}

/* Each candidate gives values, and least squares then the best scale for those. What counts is how
 * much of the block's power that leaves explained. All is in units of the block's peak. */
KILN_VECTORISED static void search_scales(lanes *block, const float *weights, size_t count,
                                          float *restrict scales)
{
    lanes peaks = {0}, best = {0}, units[KILN_BLOCK_SIZE];
    for (size_t k = 0; k < count; k++)
        for (size_t n = 0; n < PANEL; n++)
            peaks[n] = fabsf(block[k][n]) > fabsf(peaks[n]) ? block[k][n] : peaks[n];
    for (size_t k = 0; k < count; k++)
        for (size_t n = 0; n < PANEL; n++)
            units[k][n] = block[k][n] / (peaks[n] == 0 ? 1 : peaks[n]);
    for (size_t n = 0; n < PANEL; n++)
        scales[n] = 1 / peak_values[0];

    for (size_t i = 0; i < KILN_COUNT(peak_values); i++) {
        lanes products = {0}, squares = {0};
        for (size_t k = 0; k < count; k++)
            for (size_t n = 0; n < PANEL; n++) {
                float value = kiln_int8_nearest(units[k][n] * peak_values[i], -8, 7);
                products[n] += weights[k] * value * units[k][n];
                squares[n] += weights[k] * value * value;
            }
        for (size_t n = 0; n < PANEL; n++) {
            float scale = products[n] / squares[n], explained = scale * products[n];
            scales[n] = explained > best[n] ? scale : scales[n];
            best[n] = explained > best[n] ? explained : best[n];
        }
    }
    for (size_t n = 0; n < PANEL; n++)
        scales[n] = storable(scales[n] * peaks[n]);
}

/* sum += Σ factors[j] · rows[j] · sign */
KILN_VECTORISED static void add_rows(float *restrict sum, lanes *rows, const float *factors,
                                     size_t count, float sign)
{
    for (size_t j = 0; j < count; j++)
        for (size_t n = 0; n < PANEL; n++)
            sum[n] += sign * factors[j] * rows[j][n];
}

KILN_VECTORISED static void round_row(const rounding *r, size_t k, const float *restrict shift,
                                      const float *restrict scales)
{
    const float least = r->least, greatest = r->greatest, *restrict exact = r->exact[k];
    float *restrict values = r->values[k], *restrict errors = r->errors[k];
    for (size_t n = 0; n < PANEL; n++) {
        float steps = (exact[n] + shift[n]) / scales[n];
        values[n] = kiln_int8_nearest(steps == steps ? steps : 0, least, greatest);
        errors[n] = exact[n] - values[n] * scales[n];
    }
}

/* The gains of position k, from k + 1 on. */
static const float *gains_after(const rounding *r, size_t k)
{
    return r->factor.gains + k * r->factor.depth + k + 1;
}

/* The scales suit the values that would best make up for the blocks already rounded. */
static void choose_block_scales(const rounding *r, size_t begin, size_t end, lanes *shifts,
                                float *scales)
{
    lanes wanted[KILN_BLOCK_SIZE];
    size_t count = end - begin;
    memcpy(wanted, shifts, count * sizeof(lanes));
    for (size_t i = count; r->uses_gptq && i--;)
        add_rows(wanted[i], wanted + i + 1, gains_after(r, begin + i), count - i - 1, -1);
    for (size_t i = 0; i < count; i++)
        for (size_t n = 0; n < PANEL; n++)
            wanted[i][n] += r->exact[begin + i][n];
    search_scales(wanted, r->factor.weights + begin, count, scales);
}

static void round_block(const rounding *r, size_t begin, size_t end)
{
    lanes shifts[KILN_BLOCK_SIZE] = {0};
    float *scales = r->scales[0];
    if (r->uses_gptq)
        kiln_hessian_shifts(&r->factor, r->errors[0], PANEL, begin, end, shifts[0]);
    if (r->setup->dtype == KILN_INT4) {
        scales = r->scales[r->factor.order[begin] / KILN_BLOCK_SIZE];
        choose_block_scales(r, begin, end, shifts, scales);
    }
    for (size_t k = end; k-- > begin;) {
        if (r->uses_gptq)
            add_rows(shifts[k - begin], r->errors + k + 1, gains_after(r, k), end - k - 1, 1);
        round_row(r, k, shifts[k - begin], scales);
    }
}

static void choose_column_scales(const rounding *r)
{
    float *scales = memset(r->scales[0], 0, sizeof(lanes));
    for (size_t k = 0; k < r->setup->depth; k++)
        for (size_t n = 0; n < PANEL; n++)
            scales[n] = KILN_MAX(fabsf(r->exact[k][n]), scales[n]);
    for (size_t n = 0; n < PANEL; n++)
        scales[n] = fmaxf(scales[n], KILN_LEAST_RANGE) / INT8_MAX;
}

static void round_panel(const rounding *r, const size_t columns[PANEL])
{
    const kiln_blocked_setup *s = r->setup;
    const size_t *order = r->factor.order;
    for (size_t k = 0; k < s->depth; k++)
        for (size_t n = 0; n < PANEL; n++)
            r->exact[k][n] = s->data[order[k] * s->row_stride + columns[n] * s->column_stride];
    if (s->dtype == KILN_INT8)
        choose_column_scales(r);
    for (size_t end = s->depth, count; end; end -= count) {
        size_t first_row = order[end - 1] / KILN_BLOCK_SIZE * KILN_BLOCK_SIZE;
        count = KILN_MIN(s->depth - first_row, (size_t)KILN_BLOCK_SIZE);
        round_block(r, end - count, end);
    }
}

static const float *input_rms(const kiln_blocked_setup *s)
{
    bool fits = s->input && s->input->channel_axis == -1 && s->input->channel_count == s->depth;
    return fits ? s->input->channel_rms : NULL;
}

/* Typical is the geometric mean, which a few massive channels do not move. */
static kiln_hessian_factor diagonal_factor(const kiln_blocked_setup *s)
{
    kiln_hessian_factor f = {s->depth, kiln_alloc(s->depth, sizeof *f.order),
                             kiln_alloc(s->depth, sizeof *f.weights), NULL};
    const float *rms = input_rms(s);
    double logs = 0, count = 0;
    for (size_t k = 0; rms && k < s->depth; k++)
        if (rms[k] > 0)
            logs += logf(rms[k]), count++;
    for (size_t k = 0; k < s->depth; k++) {
        f.order[k] = k;
        f.weights[k] = least_importance;
        if (count > 0)
            f.weights[k] += (float)fmin(pow(rms[k] / exp(logs / count), 2), 1e4);
    }
    return f;
}

static rounding start(const kiln_blocked_setup *s, bool gptq)
{
    bool is_int4 = s->dtype == KILN_INT4;
    rounding r = {s, is_int4 ? -8 : -INT8_MAX, .greatest = is_int4 ? 7 : INT8_MAX};
    r.uses_gptq = gptq && kiln_hessian_factorise(s->input, s->depth, s->stays_near, &r.factor);
    if (!r.uses_gptq) {
        kiln_hessian_factor_free(&r.factor);
        r.factor = diagonal_factor(s);
    }
    r.exact = kiln_alloc(3 * s->depth + KILN_CEIL_DIV(s->depth, KILN_BLOCK_SIZE), sizeof(lanes));
    r.errors = r.exact + s->depth, r.values = r.errors + s->depth, r.scales = r.values + s->depth;
    return r;
}

static void finish(rounding *r)
{
    kiln_hessian_factor_free(&r->factor);
    free(r->exact);
}

static void store_panel(const rounding *r, size_t first, kiln_blocked_weight *result)
{
    const kiln_blocked_setup *s = r->setup;
    size_t count = KILN_MIN(s->width - first, (size_t)PANEL);
    uint8_t *bytes = result->values.data;
    for (size_t k = 0; k < s->depth; k++)
        for (size_t n = 0, at = r->factor.order[k] * s->width + first; n < count; n++, at++) {
            unsigned value = (unsigned)(int)r->values[k][n];
            if (s->dtype == KILN_INT4)
                bytes[at / 2] |= (uint8_t)((value & 15) << at % 2 * 4);
            else
                bytes[at] = (uint8_t)value;
        }
    for (size_t block = 0; block < kiln_tensor_count(&result->scales) / s->width; block++)
        for (size_t n = 0; n < count; n++)
            kiln_tensor_set(&result->scales, block * s->width + first + n, r->scales[block][n]);
}

kiln_blocked_weight kiln_blocked_quantise(const kiln_blocked_setup *s, kiln_arena *arena)
{
    rounding r = start(s, s->gptq);
    int64_t depth = (int64_t)s->depth, width = (int64_t)s->width;
    kiln_blocked_weight result = {
        {s->dtype, 2, {depth, width}, NULL}, {KILN_FLOAT32, 1, {width}, NULL}, r.uses_gptq};
    if (s->dtype == KILN_INT4)
        result.scales =
            (kiln_tensor){KILN_FLOAT16, 2, {KILN_CEIL_DIV(depth, KILN_BLOCK_SIZE), width}, NULL};
    result.values.data = kiln_arena_alloc(arena, kiln_tensor_size_bytes(&result.values), 1);
    result.scales.data = kiln_arena_alloc(arena, kiln_tensor_size_bytes(&result.scales), 1);
    for (size_t first = 0; first < s->width; first += PANEL) {
        size_t columns[PANEL];
        for (size_t n = 0; n < PANEL; n++)
            columns[n] = KILN_MIN(first + n, s->width - 1);
        round_panel(&r, columns);
        store_panel(&r, first, &result);
    }
    finish(&r);
    return result;
}

kiln_blocked_error kiln_blocked_estimate(const kiln_blocked_setup *s)
{
    rounding r = start(s, false);
    size_t columns[PANEL];
    for (size_t n = 0; n < PANEL; n++)
        columns[n] = ((n - n % ESTIMATE_RUN) * s->width / PANEL + n % ESTIMATE_RUN) % s->width;
    round_panel(&r, columns);

    kiln_blocked_error error = {0};
    const float *rms = input_rms(s);
    for (size_t k = 0; k < s->depth; k++) {
        double power = 0, noise = 0;
        for (size_t n = 0; n < PANEL; n++) {
            power += (double)r.exact[k][n] * r.exact[k][n] / PANEL;
            noise += (double)r.errors[k][n] * r.errors[k][n] / PANEL;
        }
        error.power += power / (double)s->depth, error.noise += noise / (double)s->depth;
        error.output += rms ? noise * rms[k] * rms[k] : 0;
    }
    finish(&r);
    return error;
}
