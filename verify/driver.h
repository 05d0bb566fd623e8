/* A driver turns a sample into runs: one plain run, a probe or a stream.
 *
 * Runs are pulled one at a time, so a reference and a candidate can go through a sample side by
 * side, each on its own state, and be compared as their outputs arrive. */
#ifndef KILN_VERIFY_DRIVER_H
#define KILN_VERIFY_DRIVER_H

#include "verify/samples.h"

typedef struct kiln_driver kiln_driver;

/* One session's way through one sample. Start it with the first three fields. */
typedef struct {
    const kiln_driver *driver;
    kiln_session *session;
    size_t sample;

    size_t run_count;
    bool is_over;
    kiln_feed inputs; /* Of the last run, whose outputs the session holds. */
} kiln_drive;

struct kiln_driver {
    size_t (*count_runs)(const kiln_driver *driver, size_t sample);

    /* Makes the inputs of run `drive->run_count`. It may copy from the last run's outputs. */
    kiln_status (*make_inputs)(const kiln_drive *drive, kiln_feed *inputs, kiln_error *err);
    void *context;
};

/* Runs each sample once, as it is. */
kiln_driver kiln_plain_driver(kiln_samples *samples);

/* Makes the next run, and sets `is_over` if that was the last. */
kiln_status kiln_drive_step(kiln_drive *drive, kiln_error *err);
void kiln_drive_free(kiln_drive *drive);

#endif
