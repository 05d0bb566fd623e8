#include "broker/monitor.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#include "broker/http.h"
#include "common/clock.h"

enum { STUCK_MS = 15000 };

struct kiln_monitor {
    kiln_http *http;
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

kiln_status kiln_monitor_create(const char *address, const kiln_queue *queue,
                                const kiln_broker_figures *figures, kiln_monitor **monitor,
                                kiln_error *err)
{
    kiln_monitor *m = *monitor = kiln_alloc(1, sizeof *m);
    pthread_mutex_init(&m->lock, NULL);
    kiln_monitor_publish(m, queue, figures);
    kiln_http_config http = {.flag = "http", .address = address, .answer = answer, .context = m};
    kiln_status status = kiln_http_create(&http, &m->http, err);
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
    kiln_http_destroy(monitor->http);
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
