/* A job's options. They travel and are stored as pairs of strings, named as the flags are. */
#ifndef KILN_PROTOCOL_OPTIONS_H
#define KILN_PROTOCOL_OPTIONS_H

#include <stdbool.h>

#include "common/buffer.h"
#include "common/error.h"
#include "common/precision.h"
#include "common/target.h"

typedef enum { KILN_GOAL_DEFAULT, KILN_GOAL_SPEED, KILN_GOAL_SIZE } kiln_goal;
typedef enum { KILN_FORMAT_UNSET, KILN_FORMAT_FUSED, KILN_FORMAT_QDQ } kiln_output_format;
typedef enum { KILN_SWITCH_AUTO, KILN_SWITCH_ON, KILN_SWITCH_OFF } kiln_switch;

/* Start from kiln_job_options_default. Strings are borrowed, and NULL when not given. Samples and
 * recipe are files, so they travel as blobs and are not here. */
typedef struct {
    kiln_precision precision; /* Default int8. */
    kiln_device device;       /* Default any. */
    kiln_goal goal;
    kiln_target target;
    bool has_target;           /* --target itself was given. */
    kiln_output_format format; /* Only as given: it sets the target, and does not travel. */
    double max_error;          /* Negative for the precision's default. */
    double max_bytes;          /* Of the result; 0 for no limit. */
    const char *metric, *keep_ops, *keep_nodes, *input_shapes;
    bool allow_unproven;
    int threads;         /* 0 for the worker's own number. */
    int seed;            /* Of the split of the samples. */
    double time_limit_s; /* Of the search; 0 for none. */
    int autotune;        /* Timed repeats of each cuBLASLt candidate. */

    /* Overrides of what the search would choose. */
    const char *calibration;  /* minmax, percentile, entropy or mse */
    const char *scaling;      /* row, row-affine, static, tensor or block */
    const char *rounding;     /* even or away */
    const char *quant_bounds; /* MIN,MAX of static int8 activations */
    const char *activations;  /* fp32 or fp16, between int8 and fp8 layers */
    kiln_switch smooth, rotate, correct_bias, compensate;
} kiln_job_options;

kiln_job_options kiln_job_options_default(void);

/* Sets one option from its flag's name, without dashes. Fails with KILN_ERR_USAGE. */
kiln_status kiln_job_options_set(kiln_job_options *options, const char *name, const char *value,
                                 kiln_error *err);

/* Reads the value of --quant-bounds. It cannot fail on one that kiln_job_options_set took. */
kiln_status kiln_quant_bounds_parse(const char *text, int *least, int *most, kiln_error *err);

typedef struct {
    kiln_precision items[KILN_PRECISION_COUNT];
    size_t count;
} kiln_precision_list;

/* Reads distinct names, separated by commas. */
kiln_status kiln_precision_list_parse(const char *text, kiln_precision_list *list, kiln_error *err);

/* The options' table, for --help and for telling a job's flags from a command's own. */
typedef struct {
    const char *name, *value_name, *help; /* An option that is on or off has no value_name. */
} kiln_job_option;

/* Row `index`, or NULL past the end. */
const kiln_job_option *kiln_job_option_at(size_t index);

/* The values that option `name` takes, ending with NULL; or NULL if they are not a list. */
const char *const *kiln_job_option_choices(const char *name);

/* Appends the one spelling of option `index` that all equal settings share, which is what the cache
 * key is made of. Returns false, and appends nothing, if the option has its default. */
bool kiln_job_option_print(const kiln_job_options *options, size_t index, kiln_buffer *text);

#endif
