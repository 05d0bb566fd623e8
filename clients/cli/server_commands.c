/* broker, worker and keygen: the commands that a deployment is made of. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "broker/broker.h"
#include "clients/cli/custom_ops.h"
#include "clients/cli/service.h"
#include "clients/cli/signals.h"
#include "protocol/keys.h"
#include "protocol/options.h"
#include "workers/job_folder.h"
#include "workers/worker.h"

enum { LOCK_TRIES = 30, LOCK_PAUSE_MS = 100 };

static kiln_status read_log_format(const kiln_arguments *arguments, kiln_log_format *format,
                                   kiln_error *err)
{
    static const char *const names[] = {"none", "text", "json", NULL};
    const char *name = kiln_argument(arguments, "log");
    int index = kiln_name_index(names, name ? name : "text");
    if (index < 0)
        return kiln_fail(err, KILN_ERR_USAGE, "--log is text, json or none, not '%s'", name);
    *format = (kiln_log_format)index;
    signal(SIGPIPE, SIG_IGN); /* Losing whoever reads the log must not end the service. */
    return KILN_OK;
}

static kiln_status read_broker_config(const kiln_arguments *arguments, kiln_broker_config *config,
                                      kiln_error *err)
{
    if (!(config->store = kiln_argument_or_variable(arguments, "store", "KILN_STORE")))
        return kiln_fail(err, KILN_ERR_USAGE, "broker needs --store DIR");
    config->key_path = kiln_argument(arguments, "key");
    config->client_keys_path = kiln_argument(arguments, "clients");
    config->worker_keys_path = kiln_argument(arguments, "workers");
    config->operator_keys_path = kiln_argument(arguments, "operators");
    config->http = kiln_argument(arguments, "http");
    config->page = kiln_argument(arguments, "page");
    config->page_certificate_path = kiln_argument(arguments, "page-cert");
    config->page_key_path = kiln_argument(arguments, "page-key");
    int lease_s = 0;
    KILN_TRY(kiln_argument_int(arguments, "lease", 1, 86400, &lease_s, err));
    config->lease_ms = 1000 * lease_s;
    KILN_TRY(kiln_argument_int(arguments, "attempts", 1, 100, &config->max_attempts, err));
    KILN_TRY(kiln_argument_size(arguments, "quota", &config->quota_bytes, err));
    return read_log_format(arguments, &config->log, err);
}

/* The store is checked when it is opened, but its mapped files can fail at any time. */
static void explain_bus_error(int number)
{
    static const char text[] = "kiln: a file of the store was cut short, or its disk cannot be "
                               "read; run 'kiln store check'\n";
    (void)number;
    (void)!write(STDERR_FILENO, text, sizeof text - 1);
    _exit(KILN_EXIT_FAILURE);
}

static kiln_status serve(const kiln_broker_config *config, kiln_error *err)
{
    struct rlimit files; /* Each worker takes two descriptors, and each client one. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    signal(SIGBUS, explain_bus_error);

    /* A passing command, or a broker on its way out, may have the store for a moment. */
    kiln_latch stop = kiln_signals_catch(0).stop;
    kiln_broker *broker;
    kiln_status status;
    for (int tries = 1; (status = kiln_broker_create(config, &broker, err)) != KILN_OK; tries++)
        if (status != KILN_ERR_UNAVAILABLE || tries == LOCK_TRIES ||
            kiln_latch_wait(stop, LOCK_PAUSE_MS))
            return status;
    status = kiln_broker_run(broker, stop, err);
    kiln_broker_destroy(broker);
    return status;
}

static int run_broker(const kiln_arguments *arguments)
{
    KILN_VECTOR(const char *) endpoints = {0};
    KILN_EACH (setting, arguments->settings)
        if (strcmp(setting->name, "listen") == 0)
            KILN_PUSH(endpoints, setting->value);
    KILN_PUSH(endpoints, NULL);

    kiln_error err;
    kiln_broker_config config = {.endpoints = endpoints.items};
    bool is_well =
        read_broker_config(arguments, &config, &err) == KILN_OK && serve(&config, &err) == KILN_OK;
    free(endpoints.items);
    return is_well ? KILN_EXIT_OK : kiln_command_fail(&err);
}

static kiln_status read_device(const char *text, kiln_worker_config *config, kiln_error *err)
{
    if (!text || strcmp(text, "cpu") == 0)
        return KILN_OK;
    config->device = KILN_DEVICE_CUDA;
    if (strcmp(text, "cuda") == 0)
        return KILN_OK;
    char *end = NULL;
    long index = strncmp(text, "cuda:", 5) == 0 ? strtol(text + 5, &end, 10) : -1;
    if (index < 0 || index > 1023 || end == text + 5 || *end)
        return kiln_fail(err, KILN_ERR_USAGE, "--device is cpu, cuda or cuda:N, not '%s'", text);
    config->device_index = (int)index;
    return KILN_OK;
}

static kiln_status read_worker_config(const kiln_arguments *arguments, kiln_worker_config *config,
                                      int *drain_s, kiln_error *err)
{
    config->address = kiln_service_address(arguments);
    if (!config->address.endpoint)
        return kiln_fail(err, KILN_ERR_USAGE, "worker needs --broker ENDPOINT");
    config->scratch = kiln_argument(arguments, "scratch");
    if (config->scratch && access(config->scratch, W_OK | X_OK) != 0)
        return kiln_fail_errno(err, KILN_ERR_USAGE, "cannot write in %s", config->scratch);
    config->runner = kiln_argument(arguments, "runner");
    if (config->runner && (config->runner[0] != '/' || access(config->runner, X_OK) != 0))
        return kiln_fail(err, KILN_ERR_USAGE, "--runner takes the absolute path of a program");

    const char *precisions = kiln_argument(arguments, "precision");
    kiln_precision_list list = {0};
    KILN_TRY(precisions ? kiln_precision_list_parse(precisions, &list, err) : KILN_OK);
    KILN_EACH (precision, list)
        config->precisions |= 1U << *precision;
    KILN_TRY(read_device(kiln_argument(arguments, "device"), config, err));
    KILN_TRY(kiln_argument_int(arguments, "threads", 1, 4096, &config->threads, err));
    KILN_TRY(kiln_argument_size(arguments, "memory", &config->memory_bytes, err));
    KILN_TRY(kiln_argument_int(arguments, "idle-exit", 1, INT_MAX, &config->idle_exit_s, err));
    KILN_TRY(kiln_argument_int(arguments, "drain", 0, INT_MAX, drain_s, err));
    KILN_TRY(kiln_custom_ops_load(arguments, err));
    return read_log_format(arguments, &config->log, err);
}

static int run_worker(const kiln_arguments *arguments)
{
    kiln_error err;
    kiln_worker_config config = {.id = kiln_id_random()};
    kiln_worker *worker;
    int drain_s = -1;
    if (read_worker_config(arguments, &config, &drain_s, &err) != KILN_OK ||
        kiln_worker_create(&config, &worker, &err) != KILN_OK)
        return kiln_command_fail(&err);
    kiln_signals signals = kiln_signals_catch(drain_s);
    kiln_status status = kiln_worker_run(worker, signals.drain, signals.stop, &err);
    kiln_worker_destroy(worker);
    return status == KILN_OK ? KILN_EXIT_OK : kiln_command_fail(&err);
}

static int run_job(const kiln_arguments *arguments)
{
    kiln_error err = {0}; /* The worker has been told of it. */
    return kiln_job_folder_run(arguments->operands.items[0], &err) == KILN_OK ? KILN_EXIT_OK
                                                                              : KILN_EXIT_FAILURE;
}

static int run_keygen(const kiln_arguments *arguments)
{
    kiln_error err;
    const char *name = arguments->operands.items[0];
    if (kiln_keys_generate(name, &err) != KILN_OK)
        return kiln_command_fail(&err);
    printf("%s.key is secret. %s.pub is for the other side.\n", name, name);
    return KILN_EXIT_OK;
}

static const kiln_flag log_flags[] = {
    {"log", "FORMAT", "Of the events on stderr: text (default), json or none", 0},
    {0},
};

static const kiln_flag broker_flags[] = {
    {"store", "DIR", "Where jobs and files are kept, on a local disk (default: $KILN_STORE)", 0},
    {"listen", "ENDPOINT", "Listen here too, besides ipc://DIR/run/broker. May be repeated", 0},
    {"key", "FILE", "The broker's secret key. Listening beyond loopback needs it", 0},
    {"clients", "FILE", "The public keys of clients, one a line", 0},
    {"workers", "FILE", "The public keys of workers, one a line", 0},
    {"operators", "FILE", "The public keys of clients who may change anyone's jobs and aliases", 0},
    {"quota", "SIZE", "Refuse uploads that would take the store past this, such as 500G", 0},
    {"lease", "SECONDS", "How long a silent worker keeps its job (default: 30)", 0},
    {"attempts", "N", "How often a job is tried before it fails (default: 3)", 0},
    {"http", "[HOST:]PORT", "Serve /metrics and /health (default host: 127.0.0.1)", 0},
    {"page", "[HOST:]PORT", "Serve a read-only page to those with a link from 'kiln page'", 0},
    {"page-cert", "FILE", "The page's TLS certificate, in PEM. It needs one beyond loopback", 0},
    {"page-key", "FILE", "That certificate's key, in PEM", 0},
    {0},
};

static const kiln_flag worker_flags[] = {
    {"broker", "ENDPOINT", "The broker (default: $KILN_BROKER)", 0},
    {"key", "FILE", "The worker's secret key (default: $KILN_KEY)", 0},
    {"broker-key", "FILE", "The broker's public key (default: $KILN_BROKER_KEY)", 0},
    {"device", "NAME", "cpu (default), cuda or cuda:N", 0},
    {"precision", "LIST", "Take only jobs of these precisions", 0},
    {"threads", "N", "For running models (default: every processor)", 0},
    {"memory", "SIZE", "What a job may use (default: 80% of what is available)", 0},
    {"scratch", "DIR", "For jobs' files (default: $TMPDIR)", 0},
    {"idle-exit", "SECONDS", "Exit after this long without a job", 0},
    {"drain", "SECONDS", "After SIGTERM, hand the job back after this long (default: finish it)",
     0},
    {"runner", "PROGRAM", "Run this on each job's folder, in place of 'kiln run-job'", 0},
    {0},
};

const kiln_command kiln_broker_command = {
    .name = "broker",
    .summary = "Keep the queue and the store",
    .examples = "kiln broker --store store --listen tcp://127.0.0.1:7410\n"
                "kiln broker --store store --listen tcp://*:7410 --key broker.key \\\n"
                "    --clients clients.pub --workers workers.pub --http 9410\n",
    .flags = {broker_flags, log_flags},
    .run = run_broker,
};

const kiln_command kiln_worker_command = {
    .name = "worker",
    .summary = "Take jobs from a broker",
    .examples = "kiln worker --broker tcp://127.0.0.1:7410 --threads 4\n"
                "kiln worker --device cuda:1 --idle-exit 300\n",
    .flags = {worker_flags, kiln_custom_ops_flags, log_flags},
    .run = run_worker,
};

const kiln_command kiln_run_job_command = {
    .name = KILN_RUN_JOB_COMMAND,
    .operands = "FOLDER",
    .least_operands = 1,
    .most_operands = 1,
    .run = run_job,
};

const kiln_command kiln_keygen_command = {
    .name = "keygen",
    .operands = "NAME",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Make the key pair NAME.key and NAME.pub",
    .examples = "kiln keygen broker\nkiln keygen laptop && cat laptop.pub >> clients.pub\n",
    .run = run_keygen,
};
