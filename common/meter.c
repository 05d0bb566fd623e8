#include "common/meter.h"

#include <stdio.h>

#include "common/clock.h"

enum { PAUSE_MS = 250 };

kiln_meter_loop kiln_meter_begin(kiln_meter *meter, size_t count)
{
    uint64_t now_ms = kiln_monotonic_ms();
    if (!meter || !meter->listener || meter->is_in_use)
        return (kiln_meter_loop){.count = count};
    meter->is_in_use = true;
    return (kiln_meter_loop){meter, count, now_ms, now_ms};
}

void kiln_meter_end(kiln_meter_loop *loop)
{
    if (!loop->meter)
        return;
    loop->meter->is_in_use = false;
    if (loop->told_ms != loop->began_ms)
        loop->meter->listener(loop->meter->context, "", -1);
}

void kiln_meter_step(kiln_meter_loop *loop, size_t done, const char *format, ...)
{
    uint64_t now_ms = kiln_monotonic_ms();
    if (!loop->meter || now_ms - loop->told_ms < PAUSE_MS)
        return;
    loop->told_ms = now_ms;
    char step[128];
    va_list args;
    va_start(args, format);
    vsnprintf(step, sizeof step, format, args);
    va_end(args);
    double taken_s = (double)(now_ms - loop->began_ms) / 1000;
    loop->meter->listener(loop->meter->context, step,
                          done ? taken_s * (double)(loop->count - done) / (double)done : -1);
}
