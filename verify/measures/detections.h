/* Where a detector's outputs keep their boxes, scores and classes. */
#ifndef KILN_VERIFY_MEASURES_DETECTIONS_H
#define KILN_VERIFY_MEASURES_DETECTIONS_H

#include "verify/measures/profile.h"
#include "verify/session.h"

/* A column of an output's rows. `output` is NULL if there is none. */
typedef struct {
    const char *output;
    size_t column, width;
} kiln_field;

typedef enum {
    KILN_DETECTIONS_ROWS,    /* A row for each, as after NMS. */
    KILN_DETECTIONS_INDICES, /* NMS's own result: an image, a class and a box's index. */
    KILN_DETECTIONS_QUERIES, /* Class logits and a box for each query, as in DETR. */
} kiln_detections_form;

typedef struct {
    kiln_detections_form form;
    kiln_field box;   /* The first of four columns; or the index. */
    size_t row_count; /* Over all the samples. */
    kiln_field score, label, image, count;
    size_t first_extra; /* Rows go on with other values from this column; or 0. */
    bool is_centred;    /* A centre and a size, and not two corners. */
    bool has_no_object; /* Queries: a softmax whose last class is none. Otherwise sigmoids. */
    double least_score, most_score; /* Of the reference's detections. */
} kiln_detections_layout;

/* False if the outputs hold no detections that it can read. */
bool kiln_detections_find(const kiln_profiles *outputs, kiln_detections_layout *layout);

/* Is the output a part of them? One of further integers for each detection becomes their class. */
bool kiln_detections_include(kiln_detections_layout *layout, const kiln_profile *output);

typedef struct {
    double low[2], high[2]; /* An index stands as a box of its own that overlaps no other's. */
    double score, label, image;
    size_t row;
} kiln_detection;

typedef KILN_VECTOR(kiln_detection) kiln_detections;

/* Appends all in a run's outputs but padding; and for queries, every one, whatever its score. */
void kiln_detections_read(const kiln_detections_layout *layout, const kiln_feed *outputs,
                          kiln_detections *found);

#endif
