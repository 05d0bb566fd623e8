/* The broker that a command talks to: one that runs elsewhere, or one in threads of this process.
 *
 * Commands that share a store each try to be its broker. One wins, the others connect to it, and
 * one of them takes over when it ends. Leases are durable, so running jobs do not notice. */
#ifndef KILN_CLIENTS_CLI_SERVICE_H
#define KILN_CLIENTS_CLI_SERVICE_H

#include "clients/cli/command.h"
#include "protocol/connection.h"
#include "protocol/options.h"

/* --broker, --store, --key and --broker-key. */
extern const kiln_flag kiln_service_flags[];

/* The flag's value, or else the variable's, or NULL. */
const char *kiln_argument_or_variable(const kiln_arguments *arguments, const char *flag,
                                      const char *variable);

/* Its endpoint is NULL if no broker is named. */
kiln_address kiln_service_address(const kiln_arguments *arguments);

typedef enum {
    KILN_SERVICE_EXISTING, /* A broker or a store must be named, and be there. */
    KILN_SERVICE_NAMED,    /* A store is created if need be. */
    KILN_SERVICE_ANY,      /* If none is named, a temporary store is made. */
} kiln_service_need;

typedef struct kiln_service kiln_service;

kiln_status kiln_service_open(const kiln_arguments *arguments, kiln_service_need need,
                              kiln_service **service, kiln_error *err);
void kiln_service_destroy(kiln_service *service);

kiln_connection *kiln_service_connection(const kiln_service *service);
bool kiln_service_is_local(const kiln_service *service);

/* Sees to it that someone runs a job for `device` while this command lasts, and no longer, by
 * adding to the fields of its submit request. A local service starts a worker for that. */
kiln_status kiln_service_attach(kiln_service *service, const kiln_job_options *options,
                                json_t *fields, kiln_error *err);

/* After an interruption: will the job's search end with what it has found? */
bool kiln_service_end_search(kiln_service *service, const char *job);

/* Gives up an attached job after an interruption. */
void kiln_service_detach(kiln_service *service, const char *job);

/* The whole of a command that only talks to the broker. `talk` may set the exit status. */
typedef kiln_status (*kiln_conversation)(kiln_connection *connection,
                                         const kiln_arguments *arguments, int *exit_status,
                                         kiln_error *err);
int kiln_service_converse(const kiln_arguments *arguments, kiln_conversation talk);

#endif
