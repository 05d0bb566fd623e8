/* Writes what a finished job made to where the user wants it. */
#ifndef KILN_CLIENTS_CLI_DELIVERY_H
#define KILN_CLIENTS_CLI_DELIVERY_H

#include "clients/cli/command.h"
#include "clients/jobs.h"

/* -o and --tuning; and --report, --html and --save-recipe. */
extern const kiln_flag kiln_model_output_flags[], kiln_report_output_flags[];

typedef enum {
    KILN_OUTPUT_MODEL,
    KILN_OUTPUT_RECIPE,
    KILN_OUTPUT_TUNING,
    KILN_OUTPUT_HTML,
    KILN_OUTPUT_REPORT,
    KILN_OUTPUT_COUNT
} kiln_delivery_part;

/* Owned paths, NULL for what is not wanted. */
typedef struct {
    char *paths[KILN_OUTPUT_COUNT];
} kiln_delivery;

/* With a `variant`, OUT.onnx becomes OUT.VARIANT.onnx, and so on. */
kiln_delivery kiln_delivery_read(const kiln_arguments *arguments, const char *variant);
void kiln_delivery_free(kiln_delivery *delivery);

/* NAME.PRECISION.SUFFIX, with nothing in it that could lead to another folder. Free it. */
char *kiln_delivery_file_name(const char *name, const char *precision, const char *suffix);

/* Can every path be written, without touching another or, if given, one of `inputs`? */
kiln_status kiln_delivery_check(const kiln_delivery *delivery, const kiln_parcel *inputs,
                                kiln_error *err);

/* A rejected job has only its report written. Release the report. */
kiln_status kiln_deliver(kiln_connection *connection, const json_t *view,
                         const kiln_delivery *delivery, json_t **report, kiln_error *err);

/* Writes the report and its page, as far as they are wanted. */
kiln_status kiln_deliver_report(const kiln_delivery *delivery, kiln_bytes text, json_t **report,
                                kiln_error *err);

/* Prints the summary, and where the files went. `view` may be NULL. */
void kiln_delivery_print(const kiln_delivery *delivery, const json_t *view, const json_t *report);

/* Delivers and prints, and gives the exit status of the verdict. */
kiln_status kiln_deliver_aloud(kiln_connection *connection, const json_t *view,
                               const kiln_delivery *delivery, int *exit_status, kiln_error *err);

#endif
