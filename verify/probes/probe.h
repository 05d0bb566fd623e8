/* What a kind of probe is given, and what it gives. A new kind is a function here and a row in
 * verify/probes/derive.c. */
#ifndef KILN_VERIFY_PROBES_PROBE_H
#define KILN_VERIFY_PROBES_PROBE_H

#include "verify/driver.h"
#include "verify/probes.h"
#include "verify/probes/edit.h"
#include "verify/spool.h"

typedef struct kiln_probe kiln_probe;

struct kiln_probe {
    const char *name;
    const char *remedy; /* If it fails, such as "Add samples with padding". */
    const char *shows;  /* For the line on what is covered, unless sizes say it; or NULL. */

    /* Turns the feed of `drive->sample` into that of the next run. KILN_ERR_INPUT if it cannot. */
    kiln_status (*edit)(const kiln_probe *probe, const kiln_drive *drive, kiln_feed *feed,
                        kiln_error *err);

    /* For `edit`, as each kind needs. */
    const kiln_axis *axis;
    const kiln_surveyed_input *input;
    int64_t size;
    const void *details;

    /* Each may be left zero. */
    kiln_sample_set sources; /* By default, as many of the part's first samples as time allows. */
    size_t warm_up_runs;     /* Before those that are judged. */
    size_t judged_runs;      /* For each source. */
    size_t item_count;       /* Equal parts of the batch, to be judged apart. */

    /* Filled in when it is offered. */
    const kiln_probes *owner;
    size_t first_record;
    kiln_size_range sizes[KILN_MAX_PROBED_AXES];
};

struct kiln_probes {
    const kiln_survey *survey;
    kiln_sample_set part;
    kiln_judge *judge;
    double budget;
    KILN_VECTOR(kiln_probe) list;
    kiln_spool *reference;
    size_t record_count;
};

/* What the probes may cost. Work is in rough multiply-adds, from the graph and not from a clock, so
 * that a busy machine changes no plan and no verdict. */
typedef struct {
    double sample_work;
    double allowance;       /* The samples' worth of work that the largest probe may take. */
    size_t attention_count; /* Of layers whose work and memory grow with the square of a length. */
} kiln_probe_cost;

kiln_probe_cost kiln_probe_cost_estimate(const kiln_model *model, const kiln_survey *survey);

/* Is it safe to run the model on sizes under the samples'? */
bool kiln_probe_may_shrink(const kiln_model *model);

typedef struct {
    const kiln_probe_setup *setup;
    const kiln_survey *survey;
    kiln_probe_cost cost;
    kiln_probes *probes; /* That are being made. */

    kiln_session *original; /* Opened when first needed. */
    kiln_error *err;        /* After a failure, offers do nothing. */
    bool has_failed;
} kiln_probe_maker;

/* Runs the original on the probe, and keeps it. False if the original refuses it, so that the kind
 * may offer another. */
bool kiln_probe_offer(kiln_probe_maker *maker, kiln_probe probe);

/* The original's session, or NULL after a failure. */
kiln_session *kiln_probe_original(kiln_probe_maker *maker);

/* How many samples a probe that costs as much as one can afford. */
size_t kiln_probe_source_count(const kiln_probe_maker *maker);

kiln_driver kiln_probe_driver(const kiln_probe *probe);

typedef void kiln_probe_kind(kiln_probe_maker *maker);

kiln_probe_kind kiln_probe_batch, kiln_probe_alone;
kiln_probe_kind kiln_probe_shortest, kiln_probe_longer, kiln_probe_padding;
kiln_probe_kind kiln_probe_smaller_images, kiln_probe_larger_images;
kiln_probe_kind kiln_probe_flags;
kiln_probe_kind kiln_probe_louder, kiln_probe_silence;
kiln_probe_kind kiln_probe_stream;

#endif
