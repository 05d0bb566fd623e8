/* A scheme is one way to lower a layer. Each is a file here and a row of table.c. The targets that
 * allow it list it, and docs/architecture.md says how to add one. */
#ifndef KILN_PASSES_SCHEMES_SCHEME_H
#define KILN_PASSES_SCHEMES_SCHEME_H

#include "passes/lower.h"
#include "passes/schemes/policy.h"

enum { KILN_MAX_CANDIDATES = 8, KILN_MAX_ALTERNATIVES = 4 };

/* Each level adds methods that cost more: the second in every run, such as rotation, and the third
 * in the conversion, such as GPTQ. */
typedef enum {
    KILN_EFFORT_PLAIN,
    KILN_EFFORT_COSTLY,
    KILN_EFFORT_FITTED,
    KILN_EFFORT_COUNT
} kiln_effort;

/* When a scheme should serve a model. */
typedef enum {
    KILN_USE_NEVER,
    KILN_USE_IN_RESERVE, /* If the others lose too much. */
    KILN_USE_IF_BETTER,  /* Unless the others are within budget and about as fast. */
    KILN_USE_ALWAYS,
} kiln_scheme_use;

typedef struct kiln_scheme kiln_scheme;
typedef unsigned kiln_scheme_set; /* A bit for each row of the table. */

/* What a scheme is asked about one layer. */
typedef struct {
    const kiln_policy *policy;
    const kiln_stats *stats;
    size_t sample_count; /* Behind the statistics. */
    kiln_precision precision;
    kiln_effort effort;
    kiln_layer layer;
    double macs;

    /* The table fills these in, and adds to `forbidden` every method that the scheme lacks. */
    const kiln_scheme *scheme;
    unsigned forced, forbidden;
} kiln_query;

typedef struct {
    kiln_choice choice;
    double noise;       /* The square of the relative error expected at the layer's own output. */
    double weight_bits; /* For each element. */
    double time_saved;  /* As a share of the most that the precision saves; 0 in fp32 arithmetic. */
    bool is_fallback;   /* It is of the policy's fallback precision. */
    const kiln_scheme *scheme;
} kiln_candidate;

typedef struct {
    size_t count;
    kiln_candidate items[KILN_MAX_CANDIDATES];
} kiln_candidates;

struct kiln_scheme {
    const char *name;
    unsigned precisions, layer_kinds; /* Where it applies, as bits. */
    unsigned methods;                 /* The overrides that it can obey. */
    kiln_effort max_effort;           /* More effort changes none of its candidates. */

    /* The relative L2 error that a choice is expected to add at the layer's own output, with no
     * run; infinite if the layer cannot be lowered so. */
    double (*estimate)(const kiln_layer *, const kiln_choice *, const kiln_stats *);

    /* Adds its choices for the layer, with kiln_candidates_add. */
    void (*candidates)(const kiln_query *, kiln_candidates *);

    /* Rewrites the layers whose choice is its own, keeps their nodes' names, records the methods
     * that took effect, and notes the layers that it must leave. A weight that several share is
     * lowered once. Neighbours in the table may share one function, which then runs once. */
    void (*lower)(const kiln_lowering *);

    /* The rest may be NULL. */
    void (*request_stats)(const kiln_model *, kiln_stats *);

    /* Without it, every job's. Otherwise a job neither tries it nor gathers its statistics. */
    bool (*is_for)(const kiln_policy *);

    /* By device and model. Without it, always. */
    kiln_scheme_use (*use)(const kiln_policy *, const kiln_model *);

    /* Must no other scheme have this layer? */
    bool (*reserves)(const kiln_layer *);

    /* Returns how many choices cost what `choice` does. They are measured where estimates fail. */
    size_t (*alternatives)(const kiln_query *, const kiln_choice *choice, kiln_choice *others);

    /* Makes its second candidate from its first, if the two must share their methods. */
    void (*make_safer)(kiln_choice *);
};

/* For schemes. */

/* Is the method forced, or left open with an effort of at least `from`? */
bool kiln_query_wants(const kiln_query *query, unsigned method, kiln_effort from);
kiln_scaling kiln_query_scaling(const kiln_query *query, kiln_scaling unless_forced);
double kiln_query_noise(const kiln_query *query, const kiln_choice *choice);
void kiln_candidates_add(kiln_candidates *candidates, const kiln_query *query,
                         kiln_candidate candidate);

/* For the search. */

/* Asks for all that the schemes which the policy allows can need. */
void kiln_schemes_request_stats(const kiln_policy *policy, const kiln_model *model,
                                kiln_stats *stats);

/* The overrides that some scheme of `precision` can obey. */
unsigned kiln_schemes_methods(const kiln_policy *policy, kiln_precision precision);

kiln_scheme_set kiln_schemes_select(const kiln_policy *policy, kiln_precision precision,
                                    const kiln_model *model, kiln_scheme_use least);

/* The name of the first. */
const char *kiln_schemes_name(kiln_scheme_set set);

/* Every candidate of those schemes for the layer, and of the fallback precision, in no order. */
void kiln_schemes_candidates(kiln_scheme_set set, const kiln_query *query,
                             kiln_candidates *candidates);

/* `others` has room for KILN_MAX_ALTERNATIVES. */
size_t kiln_candidate_alternatives(const kiln_candidate *candidate, const kiln_query *query,
                                   kiln_choice *others);

/* The overrides that the candidate obeys, if they are given. */
unsigned kiln_candidate_methods(const kiln_candidate *candidate);

/* Every layer and what lies between in fp16, but for the nodes that `blank` keeps: what a GPU's
 * user would run without Kiln. On a GPU, kiln_schemes_request_stats asks for what it needs. */
kiln_plan *kiln_plan_of_half_baseline(const kiln_model *model, const kiln_plan *blank);

/* Would a CPU, which computes 16-bit floats in fp32, hide rounding that the plan asks for? */
bool kiln_plan_needs_rounded_run(const kiln_plan *plan, kiln_device device);

#endif
