#include "passes/quant/blocked.h"

#include <math.h>
#include <string.h>

#include "kernels/ops/linear.h"
#include "kernels/quantise/hadamard.h"
#include "passes/quant/gptq.h"

enum { ESTIMATE_RUN = 16 };

/* What a channel that is silent in the samples counts for, as a share of the typical power. */
static const float least_importance = 0.1F;

static void choose_column_scales(const kiln_gptq *panel)
{
    float *scales = memset(panel->scales[0], 0, sizeof(kiln_lanes));
    for (size_t k = 0; k < panel->factor.depth; k++)
        for (size_t n = 0; n < KILN_PANEL; n++)
            scales[n] = KILN_MAX(fabsf(panel->exact[k][n]), scales[n]);
    for (size_t n = 0; n < KILN_PANEL; n++)
        scales[n] = fmaxf(scales[n], KILN_LEAST_RANGE) / INT8_MAX;
}

static void round_columns(const kiln_blocked_setup *s, const size_t columns[KILN_PANEL],
                          const kiln_gptq *panel)
{
    const float gain = s->is_rotated ? 1.0F / KILN_BLOCK_SIZE : 1;
    for (size_t k = 0; k < s->depth; k++)
        for (size_t n = 0; n < KILN_PANEL; n++)
            panel->exact[k][n] = gain * s->data[k * s->row_stride + columns[n] * s->column_stride];
    for (size_t k = 0; s->is_rotated && k < s->depth; k += KILN_BLOCK_SIZE)
        kiln_hadamard(panel->exact[k], KILN_BLOCK_SIZE, KILN_PANEL);
    if (s->dtype == KILN_INT8)
        choose_column_scales(panel);
    kiln_gptq_round(panel);
}

static const float *input_rms(const kiln_blocked_setup *s)
{
    bool fits = s->input && s->input->channel_axis == -1 && s->input->channel_count == s->depth;
    return fits ? s->input->channel_rms : NULL;
}

/* Of what row k is multiplied by, taking the input's channels to be independent. */
static double input_power(const kiln_blocked_setup *s, const float *rms, size_t k)
{
    size_t run = s->is_rotated ? KILN_BLOCK_SIZE : 1;
    double power = 0;
    for (size_t i = k - k % run; i < k - k % run + run; i++)
        power += (double)rms[i] * rms[i];
    return power;
}

/* Typical is the geometric mean, which a few massive channels do not move. */
static void weigh_by_power(const kiln_blocked_setup *s, const float *rms, float *weights)
{
    double logs = 0, count = 0;
    for (size_t k = 0; k < s->depth; k++)
        if (rms[k] > 0)
            logs += log(input_power(s, rms, k)), count++;
    for (size_t k = 0; count > 0 && k < s->depth; k++)
        weights[k] =
            least_importance + (float)fmin(input_power(s, rms, k) / exp(logs / count), 1e4);
}

static kiln_gptq start(const kiln_blocked_setup *s, bool gptq)
{
    kiln_hessian hessian = kiln_hessian_observed(gptq ? s->input : NULL, s->depth);
    hessian.rotation = s->is_rotated ? KILN_BLOCK_SIZE : 0;
    hessian.stays_near = s->stays_near;
    kiln_hessian_factor factor = kiln_hessian_factorise(hessian);
    if (!factor.gains && input_rms(s))
        weigh_by_power(s, input_rms(s), factor.weights);
    return s->dtype == KILN_INT4 ? kiln_gptq_create(factor, -8, 7, true)
                                 : kiln_gptq_create(factor, -INT8_MAX, INT8_MAX, false);
}

static void store_panel(const kiln_blocked_setup *s, const kiln_gptq *panel, size_t first,
                        kiln_blocked_weight *result)
{
    size_t count = KILN_MIN(s->width - first, (size_t)KILN_PANEL);
    uint8_t *bytes = result->values.data;
    for (size_t k = 0; k < s->depth; k++)
        for (size_t n = 0, at = k * s->width + first; n < count; n++, at++) {
            unsigned value = (unsigned)(int)panel->values[k][n];
            if (s->dtype == KILN_INT4)
                bytes[at / 2] |= (uint8_t)((value & 15) << at % 2 * 4);
            else
                bytes[at] = (uint8_t)value;
        }
    for (size_t block = 0; block < kiln_tensor_count(&result->scales) / s->width; block++)
        for (size_t n = 0; n < count; n++)
            kiln_tensor_set(&result->scales, block * s->width + first + n, panel->scales[block][n]);
}

kiln_blocked_weight kiln_blocked_quantise(const kiln_blocked_setup *s, kiln_arena *arena)
{
    kiln_gptq panel = start(s, s->gptq);
    int64_t depth = (int64_t)s->depth, width = (int64_t)s->width;
    kiln_blocked_weight result = {{s->dtype, 2, {depth, width}, NULL},
                                  {KILN_FLOAT32, 1, {width}, NULL},
                                  .used_gptq = panel.factor.gains != NULL,
                                  .is_rotated = s->is_rotated};
    if (s->dtype == KILN_INT4)
        result.scales =
            (kiln_tensor){KILN_FLOAT16, 2, {KILN_CEIL_DIV(depth, KILN_BLOCK_SIZE), width}, NULL};
    result.values.data = kiln_arena_alloc(arena, kiln_tensor_size_bytes(&result.values), 1);
    result.scales.data = kiln_arena_alloc(arena, kiln_tensor_size_bytes(&result.scales), 1);
    for (size_t first = 0; first < s->width; first += KILN_PANEL) {
        size_t columns[KILN_PANEL];
        for (size_t n = 0; n < KILN_PANEL; n++)
            columns[n] = KILN_MIN(first + n, s->width - 1);
        round_columns(s, columns, &panel);
        store_panel(s, &panel, first, &result);
    }
    kiln_gptq_free(&panel);
    return result;
}

kiln_blocked_error kiln_blocked_estimate(const kiln_blocked_setup *s)
{
    kiln_gptq panel = start(s, false);
    size_t columns[KILN_PANEL];
    for (size_t n = 0; n < KILN_PANEL; n++)
        columns[n] = ((n - n % ESTIMATE_RUN) * s->width / KILN_PANEL + n % ESTIMATE_RUN) % s->width;
    round_columns(s, columns, &panel);

    kiln_blocked_error error = {0};
    const float *rms = input_rms(s);
    for (size_t k = 0; k < s->depth; k++) {
        double power = 0, noise = 0;
        for (size_t n = 0; n < KILN_PANEL; n++) {
            power += (double)panel.exact[k][n] * panel.exact[k][n] / KILN_PANEL;
            noise += (double)panel.errors[k][n] * panel.errors[k][n] / KILN_PANEL;
        }
        error.power += power / (double)s->depth, error.noise += noise / (double)s->depth;
        error.output += rms ? noise * input_power(s, rms, k) : 0;
    }
    kiln_gptq_free(&panel);
    return error;
}
