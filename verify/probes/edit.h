/* Changes a sample's feed and keeps it valid: values are copied, so an index stays in its table,
 * and masks, positions and lengths follow. New data goes into the feed's arena. */
#ifndef KILN_VERIFY_PROBES_EDIT_H
#define KILN_VERIFY_PROBES_EDIT_H

#include "verify/probes/survey.h"

/* NULL for an input that the feed lacks. */
kiln_tensor *kiln_edit_tensor(kiln_feed *feed, const kiln_surveyed_input *input);
int64_t kiln_edit_size(const kiln_feed *feed, const kiln_axis *axis);

/* These keep the first items of the batch, if there is one: `count`, or as few as are allowed. */
void kiln_edit_keep_items(const kiln_survey *survey, kiln_feed *feed, int64_t count);
void kiln_edit_keep_fewest_items(const kiln_survey *survey, kiln_feed *feed);

/* Crops a side about its middle, or extends it with mirror images. */
void kiln_edit_side(const kiln_survey *survey, kiln_feed *feed, const kiln_axis *axis,
                    int64_t size);

/* The steps that the mask of the first item leaves. */
int64_t kiln_edit_real_length(const kiln_feed *feed, const kiln_axis *axis);

typedef struct {
    int64_t before, real, after; /* Padding needs a mask. */
} kiln_steps;

/* Cuts or repeats the real steps, keeping the first and the last, and pads them. */
void kiln_edit_length(const kiln_survey *survey, kiln_feed *feed, const kiln_axis *axis,
                      kiln_steps steps);

/* Appends `other` along the batch. False if their other sizes differ. */
bool kiln_edit_append(const kiln_survey *survey, kiln_feed *feed, const kiln_feed *other);

/* Sets the elements whose index along `axis` is in [from, to). */
void kiln_tensor_fill_span(kiln_tensor *tensor, int axis, int64_t from, int64_t to, double value);

#endif
