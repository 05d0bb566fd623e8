#include "verify/driver.h"

static size_t count_one(const kiln_driver *driver, size_t sample)
{
    (void)driver, (void)sample;
    return 1;
}

static kiln_status read_sample(const kiln_drive *drive, kiln_feed *inputs, kiln_error *err)
{
    return kiln_samples_read(drive->driver->context, drive->sample, inputs, err);
}

kiln_driver kiln_plain_driver(kiln_samples *samples)
{
    return (kiln_driver){count_one, read_sample, samples};
}

kiln_status kiln_drive_step(kiln_drive *drive, kiln_error *err)
{
    const kiln_driver *driver = drive->driver;
    kiln_feed inputs = {0};
    kiln_status status = driver->make_inputs(drive, &inputs, err);
    kiln_feed_free(&drive->inputs); /* Only now: the last outputs may point into it. */
    drive->inputs = inputs;
    KILN_TRY(status);
    KILN_TRY(kiln_session_run(drive->session, &drive->inputs, err));
    drive->is_over = ++drive->run_count >= driver->count_runs(driver, drive->sample);
    return KILN_OK;
}

void kiln_drive_free(kiln_drive *drive)
{
    kiln_feed_free(&drive->inputs);
}
