/* Tells how far a long loop has come, and how long it has left. */
#ifndef KILN_COMMON_METER_H
#define KILN_COMMON_METER_H

#include <stdbool.h>

#include "common/buffer.h"

typedef struct {
    /* `step` is empty once the loop has ended. `left_s` is negative while it is not known. */
    void (*listener)(void *context, const char *step, double left_s);
    void *context;
    bool is_in_use;
} kiln_meter;

typedef struct {
    kiln_meter *meter;
    size_t count;
    uint64_t began_ms, told_ms;
} kiln_meter_loop;

/* With a NULL meter, or within another loop, it tells nothing. Nor does a brief one. */
kiln_meter_loop kiln_meter_begin(kiln_meter *meter, size_t count);
void kiln_meter_end(kiln_meter_loop *loop);

/* Names the step that follows `done` others. */
void kiln_meter_step(kiln_meter_loop *loop, size_t done, const char *format, ...) KILN_PRINTF(3);

/* As "rounding layer 3 of 8", for `doing` "rounding layer". */
static inline void kiln_meter_count(kiln_meter_loop *loop, size_t done, const char *doing)
{
    kiln_meter_step(loop, done, "%s %zu of %zu", doing, done + 1, loop->count);
}

#endif
