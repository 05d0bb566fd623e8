/* The flags that say where a job's results go, and what is printed about them. */
#ifndef KILN_CLIENTS_CLI_DELIVERY_H
#define KILN_CLIENTS_CLI_DELIVERY_H

#include "clients/cli/command.h"
#include "clients/outputs.h"

/* -o and --tuning; and --report, --html and --save-recipe. */
extern const kiln_flag kiln_model_output_flags[], kiln_report_output_flags[];

/* For the lists of the commands that take no job options. */
#define KILN_ALLOW_UNPROVEN_FLAG {"allow-unproven", NULL, "Accept an unproven model", 0}

/* With a `variant`, OUT.onnx becomes OUT.VARIANT.onnx, DIR/ becomes DIR/VARIANT/, and so on. */
kiln_outputs kiln_outputs_read(const kiln_arguments *arguments, const char *variant);

/* Gives a part its name of NAME.PRECISION.SUFFIX, in `folder` unless that is NULL. Nothing in the
 * name can lead to another folder. */
void kiln_outputs_set_default(kiln_outputs *outputs, kiln_output_part part, const char *folder,
                              const char *name, const char *precision);

/* Checks the outputs of a command that reads its operands, which are ONNX models, and --samples
 * where they lie. */
kiln_status kiln_delivery_check_in_place(const kiln_arguments *arguments, kiln_error *err);

/* Prints the summary, and where the files went. `view` may be NULL. */
void kiln_delivery_print(const kiln_outputs *outputs, const json_t *view, const kiln_saved *saved);

/* Says on stderr why an unproven model was held back, and where an earlier one went. `view` may be
 * NULL. */
void kiln_delivery_explain(const json_t *view, const kiln_saved *saved);

/* Saves, prints and explains, and gives the exit status of the verdict. */
kiln_status kiln_deliver_aloud(kiln_connection *connection, const json_t *view,
                               const kiln_outputs *outputs, int *exit_status, kiln_error *err);

#endif
