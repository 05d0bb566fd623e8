#include "clients/cli/service.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "broker/broker.h"
#include "clients/cli/custom_ops.h"
#include "clients/cli/signals.h"
#include "store/folder.h"
#include "verify/target.h"
#include "workers/host.h"
#include "workers/scratch.h"

enum { TAKE_OVER_EVERY_MS = 50, PARTING_PATIENCE_MS = 1000 };

const kiln_flag kiln_service_flags[] = {
    {"broker", "ENDPOINT", "The broker, as tcp://HOST:PORT or ipc://PATH (default: $KILN_BROKER)",
     0},
    {"store", "DIR", "A store on this machine, in place of a broker (default: $KILN_STORE)", 0},
    {"key", "FILE", "Your secret key (default: $KILN_KEY)", 0},
    {"broker-key", "FILE", "The broker's public key (default: $KILN_BROKER_KEY)", 0},
    {0},
};

typedef struct {
    kiln_service *service;
    kiln_id id;
    kiln_worker *worker;
    pthread_t thread;
} local_worker;

struct kiln_service {
    kiln_address address;
    kiln_connection *connection;
    kiln_latch interrupt;

    /* The rest is for a local service. */
    kiln_scratch temporary;
    char *temporary_store;
    kiln_local_endpoint endpoint;
    kiln_broker_config config;
    kiln_broker *broker;
    pthread_t broker_thread;
    bool has_broker_thread;
    kiln_latch stop_broker, stop_workers;
    local_worker workers[KILN_DEVICE_ANY];
    bool has_chosen_device;
    kiln_device chosen_device; /* For --device any. */
};

const char *kiln_argument_or_variable(const kiln_arguments *arguments, const char *flag,
                                      const char *variable)
{
    const char *value = kiln_argument(arguments, flag);
    value = value ? value : getenv(variable);
    return value && *value ? value : NULL;
}

kiln_address kiln_service_address(const kiln_arguments *arguments)
{
    return (kiln_address){
        .endpoint = kiln_argument_or_variable(arguments, "broker", "KILN_BROKER"),
        .key_path = kiln_argument_or_variable(arguments, "key", "KILN_KEY"),
        .broker_key_path = kiln_argument_or_variable(arguments, "broker-key", "KILN_BROKER_KEY"),
    };
}

/* A thread's failure is the command's: say so, and interrupt whatever waits for that thread. */
static void *give_up(kiln_service *service, const kiln_error *err)
{
    kiln_command_fail(err);
    kiln_latch_raise(service->interrupt);
    return NULL;
}

static kiln_status try_to_be_broker(kiln_service *service, kiln_error *err)
{
    kiln_status status = kiln_broker_create(&service->config, &service->broker, err);
    return status == KILN_ERR_UNAVAILABLE ? KILN_OK : status;
}

static void *run_broker(void *context)
{
    kiln_service *service = context;
    kiln_error err;
    while (!service->broker) {
        if (kiln_latch_wait(service->stop_broker, TAKE_OVER_EVERY_MS))
            return NULL;
        if (try_to_be_broker(service, &err) != KILN_OK)
            return give_up(service, &err);
    }
    if (kiln_broker_run(service->broker, service->stop_broker, &err) != KILN_OK)
        return give_up(service, &err);
    return NULL;
}

static void *run_worker(void *context)
{
    local_worker *local = context;
    kiln_latch stop = local->service->stop_workers;
    kiln_error err;
    if (kiln_worker_run(local->worker, stop, stop, &err) != KILN_OK)
        return give_up(local->service, &err);
    return NULL;
}

static kiln_status start_locally(kiln_service *service, const char *store, kiln_error *err)
{
    if (!store) {
        KILN_TRY(kiln_scratch_create(NULL, &service->temporary, err));
        service->temporary_store = kiln_format("%s/store", service->temporary.path);
    }
    service->config =
        (kiln_broker_config){.store = store ? store : service->temporary_store,
                             .mode = store ? KILN_STORE_DURABLE : KILN_STORE_TEMPORARY};
    KILN_TRY(try_to_be_broker(service, err));
    KILN_TRY(kiln_local_endpoint_open(service->config.store, &service->endpoint, err));
    service->address = (kiln_address){.endpoint = service->endpoint.text, .is_local_store = true};
    if (pthread_create(&service->broker_thread, NULL, run_broker, service) != 0)
        return kiln_fail(err, KILN_ERR_IO, "cannot start the broker's thread");
    service->has_broker_thread = true;
    return KILN_OK;
}

static bool is_store(const char *folder)
{
    char *path = kiln_format("%s/" KILN_STORE_FORMAT_FILE, folder);
    bool exists = access(path, F_OK) == 0;
    free(path);
    return exists;
}

static kiln_status start(kiln_service *service, const kiln_arguments *arguments,
                         kiln_service_need need, kiln_error *err)
{
    const char *store = kiln_argument_or_variable(arguments, "store", "KILN_STORE");
    if (kiln_argument(arguments, "store") && kiln_argument(arguments, "broker"))
        return kiln_fail(err, KILN_ERR_USAGE, "give --broker or --store, not both");
    for (const kiln_flag *flag = kiln_service_flags; flag->name; flag++)
        if (kiln_argument(arguments, flag->name) && !*kiln_argument(arguments, flag->name))
            return kiln_fail(err, KILN_ERR_USAGE, "--%s is empty", flag->name);
    service->address = kiln_service_address(arguments);
    if (!service->address.endpoint || kiln_argument(arguments, "store")) {
        if (kiln_argument(arguments, "key") || kiln_argument(arguments, "broker-key"))
            return kiln_fail(err, KILN_ERR_USAGE, "keys are for a broker: give --broker ENDPOINT");
        if (!store && need != KILN_SERVICE_ANY)
            return kiln_fail(err, KILN_ERR_USAGE,
                             "give --broker ENDPOINT or --store DIR, or set KILN_BROKER");
        if (need == KILN_SERVICE_EXISTING && !is_store(store)) {
            KILN_TRY(kiln_store_folder_check_whole(store, false, err));
            return kiln_fail(err, KILN_ERR_INPUT, "%s is not a Kiln store", store);
        }
        KILN_TRY(kiln_custom_ops_load(arguments, err));
        KILN_TRY(start_locally(service, store, err));
    } else if (kiln_argument(arguments, "custom-ops")) {
        return kiln_fail(err, KILN_ERR_USAGE,
                         "a library is never sent to a broker; give --custom-ops to its workers");
    }
    return kiln_connection_create(&service->address, service->interrupt, &service->connection, err);
}

kiln_status kiln_service_open(const kiln_arguments *arguments, kiln_service_need need,
                              kiln_service **service, kiln_error *err)
{
    *service = kiln_alloc(1, sizeof **service);
    **service = (kiln_service){.interrupt = kiln_signals_catch(0).stop,
                               .endpoint.folder_fd = -1,
                               .stop_broker = kiln_latch_create(),
                               .stop_workers = kiln_latch_create()};
    kiln_status status = start(*service, arguments, need, err);
    if (status != KILN_OK) {
        kiln_service_destroy(*service);
        *service = NULL;
    }
    return status;
}

void kiln_service_destroy(kiln_service *service)
{
    if (!service)
        return;
    kiln_latch_raise(service->stop_workers);
    for (size_t i = 0; i < KILN_COUNT(service->workers); i++) {
        if (service->workers[i].worker)
            pthread_join(service->workers[i].thread, NULL);
        kiln_worker_destroy(service->workers[i].worker);
    }
    kiln_connection_destroy(service->connection);
    kiln_latch_raise(service->stop_broker);
    if (service->has_broker_thread)
        pthread_join(service->broker_thread, NULL);
    kiln_broker_destroy(service->broker);
    kiln_local_endpoint_close(&service->endpoint);
    kiln_scratch_remove(&service->temporary);
    free(service->temporary_store);
    kiln_latch_destroy(service->stop_broker);
    kiln_latch_destroy(service->stop_workers);
    free(service);
}

kiln_connection *kiln_service_connection(const kiln_service *service)
{
    return service->connection;
}

bool kiln_service_is_local(const kiln_service *service)
{
    return service->has_broker_thread;
}

static kiln_status start_worker(kiln_service *service, kiln_device device, kiln_error *err)
{
    local_worker *local = &service->workers[device];
    *local = (local_worker){.service = service, .id = kiln_id_random()};
    kiln_worker_config config = {.address = service->address,
                                 .id = local->id,
                                 .device = device,
                                 .is_private = true,
                                 .is_fleeting = service->temporary.path != NULL};
    KILN_TRY(kiln_worker_create(&config, &local->worker, err));
    if (pthread_create(&local->thread, NULL, run_worker, local) == 0)
        return KILN_OK;
    kiln_worker_destroy(local->worker);
    local->worker = NULL;
    return kiln_fail(err, KILN_ERR_IO, "cannot start the worker's thread");
}

static kiln_device choose_device(kiln_service *service)
{
    kiln_error reason;
    if (!service->has_chosen_device &&
        kiln_host_choose_device(&service->chosen_device, &reason) != KILN_OK)
        kiln_command_tell("using the CPU: %s", reason.message);
    service->has_chosen_device = true;
    return service->chosen_device;
}

kiln_status kiln_service_attach(kiln_service *service, const kiln_job_options *options,
                                json_t *fields, kiln_error *err)
{
    json_object_set_new(fields, "attached", json_true());
    if (!kiln_service_is_local(service))
        return KILN_OK;
    kiln_machine machine = {.device = options->device};
    KILN_TRY(kiln_machine_aim(&machine, options->target, options->device, err));
    kiln_device device = machine.device;
    if (device == KILN_DEVICE_ANY)
        device = choose_device(service);
    if (!service->workers[device].worker)
        KILN_TRY(start_worker(service, device, err));
    json_object_set_new(fields, "owner", json_string(service->workers[device].id.text));
    return KILN_OK;
}

/* NULL if the broker does not answer soon, or refuses. */
static json_t *call_though_interrupted(kiln_service *service, const char *op, const char *job)
{
    kiln_error unheard;
    json_t *reply = NULL;
    kiln_connection_set_limits(service->connection, KILN_NO_LATCH, PARTING_PATIENCE_MS);
    kiln_call(service->connection, op, json_pack("{ss}", "job", job), &reply, &unheard);
    kiln_connection_set_limits(service->connection, service->interrupt, KILN_DEFAULT_PATIENCE_MS);
    return reply;
}

bool kiln_service_end_search(kiln_service *service, const char *job)
{
    json_t *reply = call_though_interrupted(service, "end_search", job);
    bool is_ending = kiln_field_flag(reply, "ending");
    json_decref(reply);
    return is_ending;
}

void kiln_service_detach(kiln_service *service, const char *job)
{
    /* Only our own worker may run a local job, so that cannot go on for anyone else. */
    json_decref(call_though_interrupted(
        service, kiln_service_is_local(service) ? "cancel" : "release", job));
}

int kiln_service_converse(const kiln_arguments *arguments, kiln_conversation talk)
{
    kiln_error err;
    kiln_service *service;
    int exit_status = KILN_EXIT_OK;
    if (kiln_service_open(arguments, KILN_SERVICE_EXISTING, &service, &err) != KILN_OK ||
        talk(service->connection, arguments, &exit_status, &err) != KILN_OK)
        exit_status = kiln_command_fail(&err);
    kiln_service_destroy(service);
    kiln_signals_pass_on();
    return exit_status;
}
