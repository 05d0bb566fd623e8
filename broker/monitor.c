#include "broker/monitor.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <netdb.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"

enum { STUCK_MS = 15000, OPEN_CONNECTIONS = 128 };

struct kiln_monitor {
    struct MHD_Daemon *daemon;
    int connections[OPEN_CONNECTIONS]; /* Their descriptors, oldest first. */
    size_t connection_count;

    pthread_mutex_t lock; /* Guards the rest. */
    kiln_buffer metrics;
    uint64_t published_ms;
    bool is_failing;
};

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_bytes, void **request)
{
    (void)method, (void)version, (void)upload, (void)upload_bytes, (void)request;
    kiln_monitor *monitor = context;
    pthread_mutex_lock(&monitor->lock);
    const char *trouble = monitor->is_failing ? "the store cannot be written\n"
                          : kiln_monotonic_ms() > monitor->published_ms + STUCK_MS
                              ? "the broker is not serving\n"
                              : NULL;
    unsigned code = MHD_HTTP_OK;
    const char *body = kiln_buffer_text(&monitor->metrics);
    if (strcmp(url, "/health") == 0) {
        code = trouble ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK;
        body = trouble ? trouble : "ok\n";
    } else if (strcmp(url, "/metrics") != 0) {
        code = MHD_HTTP_NOT_FOUND;
        body = "there are /metrics and /health\n";
    }
    struct MHD_Response *response = MHD_create_response_from_buffer_copy(strlen(body), body);
    pthread_mutex_unlock(&monitor->lock);

    MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

static void forget_connection(kiln_monitor *m, size_t index)
{
    memmove(m->connections + index, m->connections + index + 1,
            (--m->connection_count - index) * sizeof *m->connections);
}

/* A new connection takes the place of the oldest, so that idle ones never keep a probe out. */
static void follow_connection(void *context, struct MHD_Connection *connection, void **unused,
                              enum MHD_ConnectionNotificationCode event)
{
    (void)unused;
    kiln_monitor *m = context;
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    for (size_t i = m->connection_count; i-- > 0;)
        if (m->connections[i] == fd)
            forget_connection(m, i);
    if (event != MHD_CONNECTION_NOTIFY_STARTED)
        return;
    if (m->connection_count == OPEN_CONNECTIONS) {
        shutdown(m->connections[0], SHUT_RDWR);
        forget_connection(m, 0);
    }
    m->connections[m->connection_count++] = fd;
}

static bool has_ipv6(void)
{
    int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return fd >= 0 && close(fd) == 0;
}

/* A name with addresses of both kinds, such as localhost, gives its IPv4 one. */
static struct addrinfo *resolve(const char *address)
{
    const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : address;
    int bracket = address[0] == '[' && colon && colon - address >= 2;
    char *host = colon
                     ? kiln_format("%.*s", (int)(colon - address) - 2 * bracket, address + bracket)
                     : kiln_strdup("127.0.0.1");
    const char *name = strcmp(host, "*") != 0 ? host : has_ipv6() ? "::" : "0.0.0.0";
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM}, *found = NULL;
    long number = strtol(port, NULL, 10);
    static const int families[] = {AF_INET, AF_INET6};
    for (size_t i = 0; !found && number > 0 && number <= UINT16_MAX && i < KILN_COUNT(families);
         i++) {
        hints.ai_family = families[i];
        if (getaddrinfo(name, port, &hints, &found) != 0)
            found = NULL;
    }
    free(host);
    return found;
}

kiln_status kiln_monitor_create(const char *address, const kiln_queue *queue,
                                const kiln_broker_figures *figures, kiln_monitor **monitor,
                                kiln_error *err)
{
    struct addrinfo *where = resolve(address);
    if (!where)
        return kiln_fail(err, KILN_ERR_USAGE, "--http takes PORT or HOST:PORT, not '%s'", address);
    kiln_monitor *m = *monitor = kiln_alloc(1, sizeof *m);
    pthread_mutex_init(&m->lock, NULL);
    kiln_monitor_publish(m, queue, figures);
    unsigned flags = MHD_USE_AUTO_INTERNAL_THREAD;
    if (where->ai_family == AF_INET6)
        flags |= address[0] == '*' ? MHD_USE_DUAL_STACK : MHD_USE_IPv6;
    m->daemon = MHD_start_daemon(flags, 0, NULL, NULL, answer, m, MHD_OPTION_SOCK_ADDR,
                                 where->ai_addr, MHD_OPTION_CONNECTION_LIMIT, 2U * OPEN_CONNECTIONS,
                                 MHD_OPTION_NOTIFY_CONNECTION, follow_connection, m,
                                 MHD_OPTION_CONNECTION_TIMEOUT, 10U, MHD_OPTION_END);
    kiln_status status =
        m->daemon ? KILN_OK : kiln_fail_errno(err, KILN_ERR_IO, "cannot serve HTTP at %s", address);
    freeaddrinfo(where);
    if (status != KILN_OK) {
        kiln_monitor_destroy(m);
        *monitor = NULL;
    }
    return status;
}

void kiln_monitor_destroy(kiln_monitor *monitor)
{
    if (!monitor)
        return;
    if (monitor->daemon)
        MHD_stop_daemon(monitor->daemon);
    kiln_buffer_free(&monitor->metrics);
    free(monitor);
}

static void introduce(kiln_buffer *text, const char *name, const char *help)
{
    kiln_buffer_printf(text, "# HELP kiln_%s %s\n# TYPE kiln_%s %s\n", name, help, name,
                       strstr(name, "_total") ? "counter" : "gauge");
}

static void print_one(kiln_buffer *text, const char *name, const char *help, uint64_t value)
{
    introduce(text, name, help);
    kiln_buffer_printf(text, "kiln_%s %" PRIu64 "\n", name, value);
}

static void print_queue(kiln_buffer *text, const kiln_queue *queue)
{
    introduce(text, "jobs", "Jobs in the store, by state.");
    for (int state = 0; state < KILN_JOB_STATE_COUNT; state++)
        kiln_buffer_printf(text, "kiln_jobs{state=\"%s\"} %zu\n", kiln_job_state_names[state],
                           queue->counts[state]);

    introduce(text, "queued_jobs", "Waiting jobs, by the device that they ask for.");
    for (kiln_device device = 0; kiln_device_names[device]; device++)
        kiln_buffer_printf(text, "kiln_queued_jobs{device=\"%s\"} %zu\n", kiln_device_names[device],
                           kiln_lanes_count(&queue->lanes, device));

    static const char *const states[] = {"idle", "busy", "sick"};
    size_t workers[KILN_DEVICE_ANY][KILN_COUNT(states)] = {0};
    KILN_EACH (worker, queue->workers)
        workers[(*worker)->profile.device][*(*worker)->sickness ? 2 : (*worker)->job != NULL]++;
    introduce(text, "workers", "Connected workers.");
    for (kiln_device device = 0; device < KILN_DEVICE_ANY; device++)
        for (size_t state = 0; state < KILN_COUNT(states); state++)
            kiln_buffer_printf(text, "kiln_workers{device=\"%s\",state=\"%s\"} %zu\n",
                               kiln_device_names[device], states[state], workers[device][state]);
}

void kiln_monitor_publish(kiln_monitor *monitor, const kiln_queue *queue,
                          const kiln_broker_figures *figures)
{
    pthread_mutex_lock(&monitor->lock);
    kiln_buffer *text = &monitor->metrics;
    text->size_bytes = 0;
    print_queue(text, queue);
    print_one(text, "store_bytes", "Size of the stored blobs.", figures->store_bytes);
    print_one(text, "store_quota_bytes", "The quota, or 0.", figures->quota_bytes);
    print_one(text, "requests_total", "Requests received.", figures->requests);
    print_one(text, "submitted_total", "Jobs submitted.", figures->submitted);
    print_one(text, "attempts_total", "Attempts begun.", figures->attempts);
    print_one(text, "cache_hits_total", "Jobs answered from the cache.", figures->cache_hits);
    print_one(text, "failed_commits_total", "Failed writes to the queue.", figures->failed_commits);
    monitor->published_ms = kiln_monotonic_ms();
    monitor->is_failing = figures->is_failing;
    pthread_mutex_unlock(&monitor->lock);
}
