/* What the user asks to have done to one model: a job for each precision. */
#ifndef KILN_CLIENTS_CLI_ORDER_H
#define KILN_CLIENTS_CLI_ORDER_H

#include "clients/cli/progress.h"
#include "clients/outputs.h"
#include "workers/scratch.h"

/* --samples, --recipe, --name and what the queue takes. */
extern const kiln_flag kiln_order_flags[];

typedef struct {
    kiln_job_options options; /* Its precision is that of no job in particular. */
    kiln_precision_list precisions;
    json_t *fields; /* Of the submit requests. A "job" in them is the id of the next job only. */
    kiln_parcel parcel;
    kiln_scratch scratch; /* For a model that had to be fetched or translated. */
    json_t *prepared;     /* By the front end, or NULL. */
    char *place;          /* As in kiln_origin. */
    kiln_digest_hex source_hash;
} kiln_order;

/* Reads the options, which borrow from the arguments, and what a recipe settles. Free the order
 * even if this fails. */
kiln_status kiln_order_read(const kiln_arguments *arguments, kiln_order *order, kiln_error *err);
void kiln_order_free(kiln_order *order);

/* Gets the model, checks it, and packs it with its samples and recipe. */
kiln_status kiln_order_pack(kiln_order *order, const kiln_arguments *arguments, const char *source,
                            kiln_error *err);

/* As in kiln_origin: where a command's MODEL lies. Free it. */
char *kiln_source_place(const char *source);

/* Tells the outputs of a packed order what they are made from. They borrow from it. */
void kiln_order_describe(const kiln_order *order, kiln_outputs *outputs);

kiln_status kiln_order_submit(kiln_order *order, kiln_connection *connection,
                              kiln_precision precision, json_t **view, kiln_error *err);

/* Submits a job that lasts only as long as this command, and waits until it is finished. */
kiln_status kiln_order_run(kiln_order *order, kiln_service *service, kiln_precision precision,
                           kiln_progress *progress, json_t **view, kiln_error *err);

#endif
