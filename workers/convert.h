/* One conversion, from files to files. A worker runs it in a child process. */
#ifndef KILN_WORKERS_CONVERT_H
#define KILN_WORKERS_CONVERT_H

#include "common/meter.h"
#include "protocol/options.h"

#define KILN_RESULT_REPORT "report.json"
#define KILN_RESULT_MODEL "model.onnx"
#define KILN_RESULT_RECIPE "recipe.json"
#define KILN_RESULT_TUNING "tuning.json"

typedef struct {
    kiln_job_options options;
    const char *name;         /* What the user calls the model. */
    const char *model_path;   /* With its external data beside it. */
    const char *encoder_path; /* Likewise, if the model is a decoder that follows one; or NULL. */
    const char *generation_path; /* The settings of a model that generates text, or NULL. */
    const char *samples_path;    /* A file or folder; NULL to generate inputs. */
    const char *recipe_path;     /* Or NULL. */
    const char *tuning_path;     /* The GPU choices known so far, or NULL. */
    const char *scratch;         /* An empty folder. */

    /* An empty folder, for the results. The report is always written, and last. The model and the
     * recipe are there only if one was made and not rejected. protocol/spec.h
     * names those of an encoder and a decoder. Any other file is external data, and must keep its
     * name. */
    const char *results;

    kiln_device device; /* The worker's: never ANY. */
    int device_index;
    int threads;

    /* `fraction` is of the whole job. `line` is for the job's log, and may be NULL. */
    void (*progress)(void *context, const char *stage, double fraction, const char *line);
    void *context;
    kiln_meter *meter; /* May be NULL. */

    const char *end_search_path; /* The search ends early once this file is there. May be NULL. */
} kiln_conversion;

/* KILN_OK means that there is a report, whatever its verdict. */
kiln_status kiln_convert(const kiln_conversion *conversion, kiln_error *err);

#endif
