#ifndef KILN_COMMON_CLOCK_H
#define KILN_COMMON_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline uint64_t kiln_clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

static inline uint64_t kiln_monotonic_ns(void)
{
    return kiln_clock_ns(CLOCK_MONOTONIC);
}

static inline uint64_t kiln_monotonic_ms(void)
{
    return kiln_monotonic_ns() / 1000000U;
}

/* For people to read. It can step, so no deadline may depend on it. */
static inline uint64_t kiln_unix_ms(void)
{
    return kiln_clock_ns(CLOCK_REALTIME) / 1000000U;
}

#endif
