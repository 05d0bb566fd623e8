/* The narrow floating-point formats, as bit patterns. Conversions round ties to even. */
#ifndef KILN_COMMON_NUMBERS_H
#define KILN_COMMON_NUMBERS_H

#include <stdint.h>
#include <string.h>

#define KILN_FP16_MAX 65504.0F
#define KILN_E4M3_MAX 448.0F

static inline uint32_t kiln_float_to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float kiln_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Drops the low `count` bits of `bits`, rounding ties to even. */
static inline uint32_t kiln_round_off_bits(uint32_t bits, int count)
{
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

/* Encodes a finite magnitude with `digits` mantissa bits and an exponent biased by `bias`. */
static inline uint32_t kiln_narrow_magnitude(uint32_t bits, int digits, uint32_t bias)
{
    uint32_t least_normal = (128 - bias) << 23;
    if (bits >= least_normal)
        return kiln_round_off_bits(bits - ((127 - bias) << 23), 23 - digits);
    /* Adding a power of two whose last place is the subnormal step lets the hardware round. */
    uint32_t anchor = least_normal + ((uint32_t)(23 - digits) << 23);
    return kiln_float_to_bits(kiln_float_from_bits(bits) + kiln_float_from_bits(anchor)) - anchor;
}

static inline float kiln_widen_magnitude(uint32_t code, int digits, uint32_t bias)
{
    if (code >> digits)
        return kiln_float_from_bits((code << (23 - digits)) + ((127 - bias) << 23));
    return (float)code * kiln_float_from_bits((128 - bias - (uint32_t)digits) << 23);
}

/* Overflows to infinity. */
static inline uint16_t kiln_fp16_from_float(float value)
{
    uint32_t bits = kiln_float_to_bits(value), magnitude = bits & 0x7FFFFFFF;
    uint32_t code = magnitude > 0x7F800000    ? 0x7E00
                    : magnitude >= 0x47800000 ? 0x7C00
                                              : kiln_narrow_magnitude(magnitude, 10, 15);
    return (uint16_t)((bits >> 16 & 0x8000) | code);
}

static inline float kiln_fp16_to_float(uint16_t code)
{
    uint32_t magnitude = code & 0x7FFFU;
    uint32_t bits = magnitude >= 0x7C00
                        ? 0x7F800000 | (magnitude & 0x3FF) << 13
                        : kiln_float_to_bits(kiln_widen_magnitude(magnitude, 10, 15));
    return kiln_float_from_bits((code & 0x8000U) << 16 | bits);
}

static inline uint16_t kiln_bf16_from_float(float value)
{
    uint32_t bits = kiln_float_to_bits(value);
    if ((bits & 0x7FFFFFFF) > 0x7F800000)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)kiln_round_off_bits(bits, 16);
}

static inline float kiln_bf16_to_float(uint16_t code)
{
    return kiln_float_from_bits((uint32_t)code << 16);
}

/* float8_e4m3fn. Saturates at ±448, infinities included, as ONNX's Cast does. */
static inline uint8_t kiln_e4m3_from_float(float value)
{
    uint32_t bits = kiln_float_to_bits(value), magnitude = bits & 0x7FFFFFFF;
    uint32_t code = magnitude > 0x7F800000    ? 0x7F
                    : magnitude >= 0x43E00000 ? 0x7E
                                              : kiln_narrow_magnitude(magnitude, 3, 7);
    return (uint8_t)((bits >> 24 & 0x80) | code);
}

static inline float kiln_e4m3_to_float(uint8_t code)
{
    uint32_t magnitude = code & 0x7FU;
    uint32_t bits =
        magnitude == 0x7F ? 0x7FC00000 : kiln_float_to_bits(kiln_widen_magnitude(magnitude, 3, 7));
    return kiln_float_from_bits((code & 0x80U) << 24 | bits);
}

#endif
