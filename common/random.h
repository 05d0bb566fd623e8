/* A small seeded generator (SplitMix64). Not for keys or identifiers. */
#ifndef KILN_COMMON_RANDOM_H
#define KILN_COMMON_RANDOM_H

#include <math.h>
#include <stdint.h>

/* Any state is a valid seed. */
typedef struct {
    uint64_t state;
} kiln_random;

static inline uint64_t kiln_random_next(kiln_random *random)
{
    uint64_t z = random->state += 0x9E3779B97F4A7C15U;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9U;
    z = (z ^ z >> 27) * 0x94D049BB133111EBU;
    return z ^ z >> 31;
}

/* In [0, bound). */
static inline uint64_t kiln_random_below(kiln_random *random, uint64_t bound)
{
    return kiln_random_next(random) % bound;
}

/* In [0, 1). */
static inline double kiln_random_uniform(kiln_random *random)
{
    return (double)(kiln_random_next(random) >> 11) * 0x1p-53;
}

static inline double kiln_random_normal(kiln_random *random)
{
    double radius = sqrt(-2 * log(1 - kiln_random_uniform(random)));
    return radius * cos(2 * M_PI * kiln_random_uniform(random));
}

#endif
