/* The vector types of an instruction set that has defined LANES.
 *
 * The headers of this folder are written once, in GCC's vector extensions, and compiled by each
 * file of isa/ over that file's primitives:
 *
 *     multiply_add(a, b, c)        a · b + c
 *     larger(a, b), smaller(a, b)  b where either is NaN
 *     load_first, store_first      fewer than LANES floats; the other lanes load as zero
 *     widen(bytes), narrow(ints)   between int8 and int32 lanes
 *     add_products                 see gemm.h
 *     fraction_of, times_power_of_floor    only with HAS_EXPONENT_OPS; see isa/avx512.h */
#ifndef KILN_KERNELS_CPU_LOOPS_TYPES_H
#define KILN_KERNELS_CPU_LOOPS_TYPES_H

#include <stdint.h>
#include <string.h>

#include "kernels/cpu/isa.h"

/* Loops over rows and vectors must unroll, so that their arrays become registers. */
#define INLINE static inline __attribute__((always_inline))
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNROLLED_FOR for /* GCC cannot unroll a loop whose condition is instrumented. */
#else
#define UNROLLED_FOR _Pragma("GCC unroll 16") for
#endif

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef int16_t shorts __attribute__((vector_size(4 * LANES)));
typedef int8_t bytes __attribute__((vector_size(LANES)));

#endif
