#include "broker/page.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "broker/http.h"
#include "broker/page_views.h"
#include "common/clock.h"
#include "common/precision.h"
#include "common/sha256.h"
#include "common/text.h"

enum { SECRET_LENGTH = 32, MAX_LINKS = 10000, PATIENCE_MS = 10000 };

typedef struct {
    kiln_digest digest; /* Of its secret, so that the time of a comparison tells nothing. */
    uint64_t expires_ms;
} grant;

struct kiln_page {
    kiln_http *http;
    char *origin, *certificate, *key;
    kiln_local_endpoint broker;
    kiln_latch stop;
    kiln_connection *connection; /* The HTTP thread's. */
    pthread_mutex_t lock;        /* Guards the grants. */
    KILN_VECTOR(grant) grants;
};

kiln_status kiln_page_grant(kiln_page *page, uint64_t lifetime_ms, char **link, kiln_error *err)
{
    char secret[SECRET_LENGTH + 1];
    snprintf(secret, sizeof secret, "%s%s", kiln_id_random().text, kiln_id_random().text);
    uint64_t now_ms = kiln_monotonic_ms();
    pthread_mutex_lock(&page->lock);
    for (size_t i = page->grants.count; i-- > 0;)
        if (page->grants.items[i].expires_ms <= now_ms)
            page->grants.items[i] = page->grants.items[--page->grants.count];
    bool has_room = page->grants.count < MAX_LINKS;
    if (has_room)
        KILN_PUSH(page->grants,
                  (grant){kiln_sha256_bytes(secret, SECRET_LENGTH), now_ms + lifetime_ms});
    pthread_mutex_unlock(&page->lock);
    if (!has_room)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "%d links are in use; wait for some to expire, or restart the broker",
                         MAX_LINKS);
    *link = kiln_format("%s/%s/", page->origin, secret);
    return KILN_OK;
}

/* What follows /SECRET/ in a path, or NULL unless that secret is good. */
static const char *admit(kiln_page *page, const char *path)
{
    if (strlen(path) < SECRET_LENGTH + 2 || path[0] != '/' || path[SECRET_LENGTH + 1] != '/')
        return NULL;
    kiln_digest digest = kiln_sha256_bytes(path + 1, SECRET_LENGTH);
    uint64_t now_ms = kiln_monotonic_ms();
    bool is_granted = false;
    pthread_mutex_lock(&page->lock);
    KILN_EACH (each, page->grants)
        is_granted |= each->expires_ms > now_ms && !memcmp(&each->digest, &digest, sizeof digest);
    pthread_mutex_unlock(&page->lock);
    return is_granted ? path + SECRET_LENGTH + 2 : NULL;
}

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned code, const char *type,
                               const char *body)
{
    static const char *const headers[][2] = {
        {"Content-Security-Policy",
         "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"},
        {"Referrer-Policy", "no-referrer"},
        {"X-Content-Type-Options", "nosniff"},
        {"Cache-Control", "no-store"},
        {"Allow", "GET, HEAD"},
    };
    struct MHD_Response *response = MHD_create_response_from_buffer_copy(strlen(body), body);
    MHD_add_response_header(response, "Content-Type", type);
    for (size_t i = 0; i < KILN_COUNT(headers); i++)
        MHD_add_response_header(response, headers[i][0], headers[i][1]);
    enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned code, const char *why)
{
    return respond(connection, code, "text/plain; charset=utf-8", why);
}

static const char *argument(struct MHD_Connection *connection, const char *name)
{
    const char *value = MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, name);
    return value ? value : "";
}

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_bytes, void **request)
{
    (void)version, (void)upload, (void)upload_bytes, (void)request;
    kiln_page *page = context;
    const char *view = admit(page, url);
    if (!view)
        return refuse(connection, MHD_HTTP_FORBIDDEN,
                      "This page needs a link that has not expired. 'kiln page' prints one.\n");
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return refuse(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "This page is read-only.\n");

    kiln_page_query query = {view, argument(connection, "name"), argument(connection, "job"),
                             strtoll(argument(connection, "before"), NULL, 10)};
    kiln_buffer html = {0};
    kiln_error err;
    kiln_status status = kiln_page_render(page->connection, &query, &html, &err);
    unsigned failure =
        kiln_status_blames_input(status) ? MHD_HTTP_NOT_FOUND : MHD_HTTP_SERVICE_UNAVAILABLE;
    enum MHD_Result result =
        status == KILN_OK
            ? respond(connection, MHD_HTTP_OK, "text/html; charset=utf-8", kiln_buffer_text(&html))
            : refuse(connection, failure, err.message);
    kiln_buffer_free(&html);
    return result;
}

/* Where a browser finds the page. One that listens everywhere goes by the machine's name. */
static char *origin_of(const char *address, bool has_tls)
{
    static const char *const everywhere[] = {"*", "0.0.0.0", "[::]", NULL};
    const char *colon = strrchr(address, ':');
    char host[256] = "127.0.0.1";
    if (colon)
        snprintf(host, sizeof host, "%.*s", (int)(colon - address), address);
    if (kiln_name_index(everywhere, host) >= 0)
        gethostname(host, sizeof host - 1);
    return kiln_format("%s://%s:%s", has_tls ? "https" : "http", host, colon ? colon + 1 : address);
}

static kiln_status start(kiln_page *page, const kiln_broker_config *config, kiln_error *err)
{
    if (!config->page || !config->page_key_path != !config->page_certificate_path)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "--page-cert and --page-key go together, with --page");
    if (config->page_key_path) {
        KILN_TRY(kiln_text_read(config->page_certificate_path, &page->certificate, err));
        KILN_TRY(kiln_text_read(config->page_key_path, &page->key, err));
    }
    KILN_TRY(kiln_local_endpoint_open(config->store, &page->broker, err));
    kiln_address address = {.endpoint = page->broker.text, .is_local_store = true};
    KILN_TRY(kiln_connection_create(&address, page->stop, &page->connection, err));
    kiln_connection_set_limits(page->connection, page->stop, PATIENCE_MS);

    kiln_http_config http = {.flag = "page",
                             .address = config->page,
                             .answer = answer,
                             .context = page,
                             .certificate = page->certificate,
                             .key = page->key,
                             .is_private = true};
    page->origin = origin_of(config->page, page->key);
    return kiln_http_create(&http, &page->http, err);
}

kiln_status kiln_page_create(const kiln_broker_config *config, kiln_page **page, kiln_error *err)
{
    *page = kiln_alloc(1, sizeof **page);
    **page = (kiln_page){
        .broker.folder_fd = -1, .stop = kiln_latch_create(), .lock = PTHREAD_MUTEX_INITIALIZER};
    kiln_status status = start(*page, config, err);
    if (status != KILN_OK) {
        kiln_page_destroy(*page);
        *page = NULL;
    }
    return status;
}

void kiln_page_destroy(kiln_page *page)
{
    if (!page)
        return;
    kiln_latch_raise(page->stop); /* The broker answers no more, so a request must not wait. */
    kiln_http_destroy(page->http);
    kiln_connection_destroy(page->connection);
    kiln_local_endpoint_close(&page->broker);
    kiln_latch_destroy(page->stop);
    free(page->grants.items);
    free(page->origin);
    free(page->certificate);
    free(page->key);
    free(page);
}
