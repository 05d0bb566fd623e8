#include "workers/heartbeat.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <unistd.h>

#include "common/clock.h"

enum {
    SHORTEST_PAUSE_MS = 100,
    LONGEST_PAUSE_MS = 1000, /* It bounds how long a cancelled job runs on. */
    LOG_MARGIN_BYTES = 128 << 10,
};

struct kiln_heartbeat {
    kiln_connection *connection;
    uint64_t pause_ms;
    kiln_latch is_over, is_revoked;
    pthread_t thread;

    pthread_mutex_t lock; /* Guards the rest. */
    json_t *fields;
    kiln_buffer log;
    size_t sent_bytes;
    bool has_news;
    const char *end_search_path;
};

static kiln_status beat(kiln_heartbeat *h, kiln_connection *connection, kiln_error *err)
{
    pthread_mutex_lock(&h->lock);
    size_t start = h->sent_bytes, end = KILN_MIN(h->log.size_bytes, start + KILN_CHUNK_BYTES);
    json_t *fields = json_deep_copy(h->fields), *reply;
    json_object_set_new(fields, "log_offset", json_integer((json_int_t)start));
    kiln_connection_send(connection, "heartbeat", fields,
                         (kiln_bytes){kiln_buffer_bytes(&h->log).data + start, end - start});
    h->has_news = end < h->log.size_bytes;
    pthread_mutex_unlock(&h->lock);

    KILN_TRY(kiln_connection_receive(connection, &reply, NULL, err));
    if (!kiln_field_flag(reply, "current"))
        kiln_latch_raise(h->is_revoked);
    pthread_mutex_lock(&h->lock);
    h->sent_bytes = KILN_MAX(h->sent_bytes, end);
    if (kiln_field_flag(reply, "end_search") && h->end_search_path)
        close(open(h->end_search_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    pthread_mutex_unlock(&h->lock);
    json_decref(reply);
    return KILN_OK;
}

static void *run(void *context)
{
    kiln_heartbeat *h = context;
    for (uint64_t beat_ms = kiln_monotonic_ms(); !kiln_latch_wait(h->is_over, SHORTEST_PAUSE_MS);) {
        pthread_mutex_lock(&h->lock);
        bool is_due = h->has_news || kiln_monotonic_ms() - beat_ms >= h->pause_ms;
        pthread_mutex_unlock(&h->lock);
        if (!is_due)
            continue;
        kiln_error unheard; /* The job goes on: the broker may be back before the lease ends. */
        beat_ms = kiln_monotonic_ms();
        beat(h, h->connection, &unheard);
    }
    return NULL;
}

kiln_heartbeat *kiln_heartbeat_create(kiln_connection *connection, const json_t *fields,
                                      uint64_t lease_ms)
{
    kiln_heartbeat *h = kiln_alloc(1, sizeof *h);
    *h = (kiln_heartbeat){.connection = connection,
                          .pause_ms = KILN_MIN(lease_ms / 4, LONGEST_PAUSE_MS),
                          .is_over = kiln_latch_create(),
                          .is_revoked = kiln_latch_create(),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .fields = json_deep_copy(fields)};
    kiln_connection_set_limits(connection, h->is_over, INT_MAX);
    if (pthread_create(&h->thread, NULL, run, h) != 0)
        abort(); /* Out of memory, as in kiln_alloc. */
    return h;
}

void kiln_heartbeat_destroy(kiln_heartbeat *h)
{
    if (!h)
        return;
    kiln_latch_raise(h->is_over);
    pthread_join(h->thread, NULL);
    kiln_latch_destroy(h->is_over);
    kiln_latch_destroy(h->is_revoked);
    kiln_buffer_free(&h->log);
    json_decref(h->fields);
    free(h);
}

kiln_latch kiln_heartbeat_revoked(const kiln_heartbeat *h)
{
    return h->is_revoked;
}

void kiln_heartbeat_set_progress(kiln_heartbeat *h, const char *stage, double fraction)
{
    pthread_mutex_lock(&h->lock);
    json_object_set_new(h->fields, "stage", kiln_printable_string(stage));
    json_object_set_new(h->fields, "fraction", json_real(fraction));
    h->has_news = true;
    pthread_mutex_unlock(&h->lock);
}

void kiln_heartbeat_set_step(kiln_heartbeat *h, const char *step, double left_s)
{
    pthread_mutex_lock(&h->lock);
    json_object_set_new(h->fields, "step", kiln_printable_string(step));
    json_object_set_new(h->fields, "step_left_s", json_real(left_s));
    pthread_mutex_unlock(&h->lock);
}

void kiln_heartbeat_set_end_search_path(kiln_heartbeat *h, const char *path)
{
    pthread_mutex_lock(&h->lock);
    h->end_search_path = path;
    pthread_mutex_unlock(&h->lock);
}

void kiln_heartbeat_log(kiln_heartbeat *h, const char *line)
{
    size_t limit_bytes = KILN_MAX_LOG_BYTES - LOG_MARGIN_BYTES;
    pthread_mutex_lock(&h->lock);
    if (h->log.size_bytes < limit_bytes) {
        kiln_buffer_append_printable(&h->log, line);
        kiln_buffer_printf(&h->log, "\n");
        if (h->log.size_bytes >= limit_bytes)
            kiln_buffer_printf(&h->log, "(the log is cut here, at its limit of 16 MiB)\n");
        h->has_news = true;
    }
    pthread_mutex_unlock(&h->lock);
}

kiln_status kiln_heartbeat_flush(kiln_heartbeat *h, kiln_connection *connection, kiln_error *err)
{
    for (;;) {
        pthread_mutex_lock(&h->lock);
        bool is_sent = h->sent_bytes == h->log.size_bytes;
        pthread_mutex_unlock(&h->lock);
        if (is_sent)
            return KILN_OK;
        KILN_TRY(beat(h, connection, err));
    }
}
