/* The measures: ways to compare an output with the reference's. Each is a file and a row of
 * kiln_measures. docs/architecture.md says how to add one. */
#ifndef KILN_VERIFY_MEASURES_MEASURE_H
#define KILN_VERIFY_MEASURES_MEASURE_H

#include "common/buffer.h"
#include "verify/measures/decision.h"
#include "verify/measures/detections.h"
#include "verify/measures/margins.h"

typedef struct kiln_measure kiln_measure;

/* A measure with its arguments, applied to one output. */
typedef struct {
    const kiln_measure *measure;
    const char *name; /* As --metric spells it. */
    double argument;
    const char *labels; /* The array of the samples that it compares with, or NULL. */
    bool has_axis;      /* Was it said where the rows lie? */
    int axis;

    /* Settled from the reference. */
    kiln_decision decision;       /* Behind an integer output. */
    double tie_margin;            /* Scores this close are a tie. */
    KILN_VECTOR(size_t) channels; /* Along `axis`: the only ones that it reads, if there are any. */
    kiln_link link;
    bool counts_elements; /* Integers that are found one by one, so that each is evidence. */
    kiln_detections_layout detections;
    KILN_VECTOR(const double *) corpus; /* Embeddings of unit length, each of `width`. */
    size_t width;
} kiln_check;

/* One tensor of the reference, with the candidate's. */
typedef struct {
    const kiln_tensor *want;
    const kiln_tensor *got;    /* Of the same type and shape, or NULL: that disagrees throughout. */
    kiln_l2_sums sums;         /* Of the two. */
    bool is_sample;            /* And not an input that was derived from one. */
    const kiln_tensor *labels; /* Only a sample has any. */
    const kiln_tensor *scores; /* Behind the reference's decision, or NULL. */
    const kiln_tensor *got_scores; /* Behind the candidate's, of the same shape; or NULL. */
    const kiln_feed *want_outputs, *got_outputs; /* All of the two runs'. */
} kiln_pair;

/* All that is kept of one sample under one check. */
typedef struct {
    kiln_ratio ratio;
    double count;    /* Of the elements or answers in it. */
    double excused;  /* Answers that changed at a near-tie, and are not in the ratio. */
    double correct;  /* The reference's answers that match their labels. */
    double forgiven; /* What the ratio's part lacks: near-ties, and losses that gains cancel. */
    double gained;   /* Those gains. */
    kiln_shifts shifts;
} kiln_tally;

typedef enum {
    KILN_READS_ELEMENTS,
    KILN_READS_STEPS,   /* Rows along the last axis. */
    KILN_READS_VECTORS, /* The same, unless the user names another. */
    KILN_READS_CLASSES, /* The same, but along axis 1 of a rank-4 map. */
} kiln_row_layout;

struct kiln_measure {
    const char *name, *alias;
    const char *syntax; /* For messages. NULL if --metric does not offer it. */

    /* NAME:NUMBER, unless `most` is 0. A count may also follow the name directly. */
    struct {
        double fallback, alias_fallback, least, most;
        bool is_whole, is_count;
    } argument;
    const char *labels; /* NAME:LABELS, and their default; or NULL. */

    kiln_row_layout layout;
    bool suits_floats, suits_integers;
    bool is_share;         /* Of answers or elements, each either right or wrong. */
    bool is_root;          /* The error is the root of the ratio. */
    bool is_relative;      /* To the reference's own size, so each sample is held to a limit too. */
    bool is_set;           /* It reads whole runs, whose outputs may differ in order and length. */
    bool is_quadratic;     /* The error grows as the square of the noise. */
    bool is_of_embeddings; /* Their nearest neighbours are held to a limit too. */
    double constant_error; /* Outputs that differ by no more are the same but for rounding. */

    /* Adds a pair to its sample's tally. */
    void (*tally)(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally);

    /* Continues "output 'y' ". */
    void (*describe)(const kiln_check *check, double error, kiln_buffer *text);

    /* The rest may be NULL. */

    const double *default_budgets; /* By precision, in place of the precisions' own. */

    /* Fills in what depends on the outputs as a whole. False if it cannot read this one. */
    bool (*settle)(kiln_check *check, const kiln_profile *profile, const kiln_profiles *outputs);

    /* Once settled: should it judge this output where --metric names nothing? */
    bool (*is_default)(const kiln_check *check, const kiln_profile *profile, bool has_own_budget);

    /* Keeps what it needs of each of the reference's tensors, before any tally. */
    void (*gather)(kiln_check *check, const kiln_tensor *tensor, kiln_arena *arena);

    /* Lists the decisions behind its figure, from which a rare error is bounded. Without it, a
     * share is bounded by counting, and any other figure as a mean. `pair->got` is not NULL unless
     * the measure reads sets. */
    void (*margins)(const kiln_check *check, const kiln_pair *pair, const kiln_margin_sink *sink);

    /* Of a set: cuts another output, with a row for each member, to the rows of the members that
     * both sides have, in one order. The new data is in `arena`. */
    void (*align)(const kiln_check *check, const kiln_pair *pair, kiln_tensor *want,
                  kiln_tensor *got, kiln_arena *arena);

    /* Fails if it cannot judge this tensor of the reference. */
    kiln_status (*accept)(const kiln_check *check, const char *output, const kiln_pair *pair,
                          kiln_error *err);

    /* How far the winning scores typically lead, for excusing near-ties; NaN if there are none. */
    double (*typical_lead)(const kiln_check *check, const kiln_pair *pair);

    /* Why a broken model could pass, continuing "output 'y' "; or NULL. `own` is the reference's
     * tally against itself, over all the samples. */
    const char *(*doubt)(const kiln_check *check, const kiln_profile *profile,
                         const kiln_tally *own);
};

/* It ends with NULL. */
extern const kiln_measure *const kiln_measures[];

extern const kiln_measure kiln_measure_l2, kiln_measure_agreement, kiln_measure_top_k,
    kiln_measure_cosine, kiln_measure_iou, kiln_measure_psnr, kiln_measure_accuracy,
    kiln_measure_ctc, kiln_measure_boxes, kiln_measure_threshold, kiln_measure_order,
    kiln_measure_neighbours, kiln_measure_pooled_mean, kiln_measure_pooled_cls,
    kiln_measure_pooled_last, kiln_measure_pooled_max, kiln_measure_kl;

/* A measure with its default arguments. */
kiln_check kiln_check_default(const kiln_measure *measure);

/* Parses one item of --metric, such as "top5", "iou:0.3" or "top1@-1". */
kiln_status kiln_check_parse(const char *text, kiln_arena *arena, kiln_check *check,
                             kiln_error *err);

/* Where its rows lie, counted from 0. */
int kiln_check_axis(const kiln_check *check, const kiln_tensor *tensor);
kiln_rows kiln_check_rows(const kiln_check *check, const kiln_tensor *tensor);

/* What several measures share. */

/* Fails unless the rows are wider than `width`: with fewer values, any candidate would agree. */
kiln_status kiln_check_wider_than(const kiln_check *check, const char *output,
                                  const kiln_tensor *tensor, double width, kiln_error *err);

/* "has an error of 0.02 by top1 (98.0% agree)". */
void kiln_describe_share(const kiln_check *check, double error, kiln_buffer *text);

/* The median lead of a row's best class over its second. */
double kiln_typical_class_lead(const kiln_check *check, const kiln_pair *pair);

/* Lists the lead of one of a row's columns over another. */
void kiln_class_margin(const kiln_check *check, const kiln_pair *pair, kiln_rows rows, size_t row,
                       const size_t columns[2], double weight, const kiln_margin_sink *sink);

/* Lists every element's distance from the check's argument. */
void kiln_threshold_margins(const kiln_check *check, const kiln_pair *pair,
                            const kiln_margin_sink *sink);

/* The candidate's class for a row; or `wanted`, if the reference all but ties the two. */
size_t kiln_forgiven_class(const kiln_check *check, const kiln_pair *pair, kiln_rows rows,
                           size_t row, size_t wanted, kiln_tally *tally);

#endif
