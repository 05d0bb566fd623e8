#include "kernels/quantise/qparams.h"

#include <float.h>
#include <math.h>

#include "common/memory.h"
#include "common/numbers.h"
#include "common/random.h"

#define LARGEST_WEIGHT 0x1p127F
#define FP16_LEAST_NORMAL 0x1p-14F

enum { ERROR_SAMPLE = 1 << 15 };

/* Magnitudes order as their bits do, with NaN above them all. */
static void find_absmax(const kiln_tensor *weight, kiln_qparams *qparams)
{
    const float *w = weight->data, *end = w + kiln_tensor_count(weight);
    while (w < end)
        for (size_t channel = 0; channel < qparams->channel_count; channel++) {
            uint32_t most = kiln_float_to_bits(qparams->scales[channel]);
            for (size_t i = 0; i < qparams->run; i++, w++)
                most = KILN_MAX(most, kiln_float_to_bits(*w) & 0x7FFFFFFF);
            qparams->scales[channel] = kiln_float_from_bits(most);
        }
}

static float quant_max(kiln_dtype dtype)
{
    switch (dtype) {
    case KILN_INT8:
        return INT8_MAX;
    case KILN_INT16:
        return INT16_MAX;
    case KILN_FLOAT16:
        return KILN_FP16_MAX;
    case KILN_BFLOAT16:
        return LARGEST_WEIGHT;
    default:
        return KILN_E4M3_MAX;
    }
}

static float scale_for(kiln_dtype dtype, float absmax)
{
    if (absmax == 0 || dtype == KILN_BFLOAT16)
        return 1;
    if (dtype == KILN_FLOAT16) {
        bool fits = absmax >= FP16_LEAST_NORMAL && absmax <= KILN_FP16_MAX;
        return fits ? 1 : fmaxf(ldexpf(1, ilogbf(absmax) - 14), FLT_MIN);
    }
    return fmaxf(absmax / quant_max(dtype), FLT_MIN);
}

bool kiln_qparams_choose(const kiln_tensor *weight, kiln_dtype dtype, int axis,
                         kiln_qparams *qparams)
{
    if (kiln_tensor_count(weight) == 0)
        return false;
    *qparams = (kiln_qparams){.dtype = dtype, .axis = axis, .channel_count = 1, .run = 1};
    if (axis != KILN_WHOLE_TENSOR)
        qparams->channel_count = (size_t)weight->dims[axis];
    for (int i = axis + 1; i < weight->rank; i++)
        qparams->run *= (size_t)weight->dims[i];
    qparams->scales = kiln_alloc(qparams->channel_count, sizeof(float));
    find_absmax(weight, qparams);

    for (float *scale = qparams->scales; scale < qparams->scales + qparams->channel_count;
         scale++) {
        if (!(*scale <= LARGEST_WEIGHT)) {
            free(qparams->scales);
            return false;
        }
        *scale = scale_for(dtype, *scale);
        qparams->is_scaled |= *scale != 1;
    }
    return true;
}

/* For magnitudes under 2^22. Unlike nearbyintf, it needs no call on baseline x86-64. */
static float round_to_even(float value)
{
    return value + 0x1.8p23F - 0x1.8p23F;
}

static inline void set_quant(kiln_dtype dtype, void *quants, size_t index, float scaled)
{
    switch (dtype) {
    case KILN_INT8:
        ((int8_t *)quants)[index] = (int8_t)round_to_even(scaled);
        break;
    case KILN_INT16:
        ((int16_t *)quants)[index] = (int16_t)round_to_even(scaled);
        break;
    case KILN_FLOAT16:
        ((uint16_t *)quants)[index] = kiln_fp16_from_float(scaled);
        break;
    case KILN_BFLOAT16:
        ((uint16_t *)quants)[index] = kiln_bf16_from_float(scaled);
        break;
    default:
        ((uint8_t *)quants)[index] = kiln_e4m3_from_float(scaled);
    }
}

void kiln_qparams_apply(const kiln_qparams *qparams, const kiln_tensor *weight, void *quants)
{
    const kiln_qparams c = *qparams; /* A copy, which stores to `quants` cannot alias. */
    const float *w = weight->data;
    size_t count = kiln_tensor_count(weight);
    for (size_t at = 0; at < count;)
        for (size_t channel = 0; channel < c.channel_count; channel++)
            for (size_t end = at + c.run; at < end; at++)
                set_quant(c.dtype, quants, at, w[at] / c.scales[channel]);
}

/* The grid's value that is `steps` further from zero than the one nearest to `scaled`. */
static float grid_value(kiln_dtype dtype, float scaled, int steps)
{
    switch (dtype) {
    case KILN_FLOAT16:
        return kiln_fp16_to_float((uint16_t)(kiln_fp16_from_float(scaled) + steps));
    case KILN_BFLOAT16:
        return kiln_bf16_to_float((uint16_t)(kiln_bf16_from_float(scaled) + steps));
    case KILN_FLOAT8_E4M3:
        return kiln_e4m3_to_float((uint8_t)(kiln_e4m3_from_float(scaled) + steps));
    default:
        return round_to_even(scaled) + (float)(scaled < 0 ? -steps : steps);
    }
}

kiln_neighbours kiln_qparams_neighbours(kiln_dtype dtype, float scale, float weight)
{
    float scaled = weight / scale, nearest = grid_value(dtype, scaled, 0), other = nearest;
    if (nearest != scaled && fabsf(nearest) < quant_max(dtype))
        other = grid_value(dtype, scaled, fabsf(scaled) > fabsf(nearest) ? 1 : -1);
    return (kiln_neighbours){nearest * scale, other * scale};
}

double kiln_qparams_error(const kiln_qparams *qparams, const kiln_tensor *weight)
{
    const float *w = weight->data;
    size_t count = kiln_tensor_count(weight);
    uint16_t storage = 0;
    kiln_tensor quant = {.dtype = qparams->dtype, .data = &storage};
    kiln_random random = {0};
    double noise = 0, signal = 0;
    for (size_t i = 0; i < KILN_MIN(count, ERROR_SAMPLE); i++) {
        size_t at = count <= ERROR_SAMPLE ? i : kiln_random_below(&random, count);
        float scale = qparams->scales[at / qparams->run % qparams->channel_count];
        set_quant(qparams->dtype, &storage, 0, w[at] / scale);
        double miss = kiln_tensor_get(&quant, 0) * scale - w[at];
        noise += miss * miss;
        signal += (double)w[at] * w[at];
    }
    return signal > 0 ? sqrt(noise / signal) : 0;
}
