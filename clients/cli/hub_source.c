/* Downloads from the Hugging Face hub, configured by the variables that its own client reads. */
#include <curl/curl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/signals.h"
#include "clients/cli/sources.h"
#include "common/arena.h"
#include "common/buffer.h"
#include "common/files.h"
#include "passes/onnx.h"

#define SCHEME "hf://"

enum { TRIES = 4, FIRST_PAUSE_MS = 250, CONNECT_TIMEOUT_S = 15, STALL_S = 60 };

typedef struct {
    kiln_arena *arena;
    CURL *curl;
    kiln_latch interrupt;
    const char *url_base, *local_base; /* Of the repository. */
    const char *shown_base;            /* The URL without a user and password. */
} hub;

bool kiln_hub_names(const char *source)
{
    return strncmp(source, SCHEME, strlen(SCHEME)) == 0;
}

static const char *variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static const char *find_token(kiln_arena *arena)
{
    const char *token = variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN", NULL));
    if (token)
        return token;
    const char *cache =
        variable("XDG_CACHE_HOME", kiln_arena_format(arena, "%s/.cache", variable("HOME", "")));
    const char *home = variable("HF_HOME", kiln_arena_format(arena, "%s/huggingface", cache));
    FILE *file = fopen(variable("HF_TOKEN_PATH", kiln_arena_format(arena, "%s/token", home)), "re");
    char saved[1024];
    if (file && fscanf(file, "%1023s", saved) == 1)
        token = kiln_arena_strdup(arena, saved);
    if (file)
        fclose(file);
    return token;
}

static int is_interrupted(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    return kiln_latch_is_raised(((const hub *)context)->interrupt);
}

/* libcurl's own default is a file of the machine that built it, which an installed Kiln lacks. */
static const char *system_certificates(void)
{
    static const char *const bundles[] = {
        "/etc/ssl/certs/ca-certificates.crt", /* Debian, Ubuntu, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",   /* Fedora, RHEL */
        "/etc/ssl/ca-bundle.pem",             /* SUSE */
        "/etc/ssl/cert.pem",
    };
    for (size_t i = 0; i < KILN_COUNT(bundles); i++)
        if (access(bundles[i], R_OK) == 0)
            return bundles[i];
    return NULL;
}

/* libcurl reads the proxy variables itself, and keeps the token from any host that it is sent to.
 */
static void configure(hub *h)
{
    const char *token = find_token(h->arena);
    const char *certificates =
        variable("REQUESTS_CA_BUNDLE",
                 variable("CURL_CA_BUNDLE", variable("SSL_CERT_FILE", system_certificates())));
    if (token) {
        curl_easy_setopt(h->curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(h->curl, CURLOPT_XOAUTH2_BEARER, token);
    }
    if (certificates) {
        curl_easy_setopt(h->curl, CURLOPT_CAINFO, certificates);
        curl_easy_setopt(h->curl, CURLOPT_PROXY_CAINFO, certificates);
    }
    curl_easy_setopt(h->curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(h->curl, CURLOPT_USERAGENT, "kiln/" KILN_VERSION);
    curl_easy_setopt(h->curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(h->curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(h->curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(h->curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(h->curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_S);
    curl_easy_setopt(h->curl, CURLOPT_XFERINFOFUNCTION, is_interrupted);
    curl_easy_setopt(h->curl, CURLOPT_XFERINFODATA, h);
    curl_easy_setopt(h->curl, CURLOPT_NOPROGRESS, 0L);
}

static const char *escape(const hub *h, const char *text, const char *kept)
{
    kiln_buffer escaped = {0};
    kiln_buffer_append_url_escaped(&escaped, text, kept);
    const char *result = kiln_arena_strdup(h->arena, kiln_buffer_text(&escaped));
    kiln_buffer_free(&escaped);
    return result;
}

static long http_status(const hub *h)
{
    long status = 0;
    curl_easy_getinfo(h->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static bool may_pass(const hub *h, CURLcode code)
{
    if (code == CURLE_HTTP_RETURNED_ERROR)
        return http_status(h) == 429 || http_status(h) >= 500;
    return code == CURLE_PARTIAL_FILE || code == CURLE_RECV_ERROR || code == CURLE_GOT_NOTHING ||
           code == CURLE_HTTP2_STREAM || code == CURLE_RANGE_ERROR;
}

/* Goes on from where a broken transfer stopped, or from the start if the server cannot do that. */
static CURLcode transfer(const hub *h, FILE *file)
{
    for (int tries = 1;; tries++) {
        curl_easy_setopt(h->curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)ftello(file));
        CURLcode code = curl_easy_perform(h->curl);
        if (tries == TRIES || !may_pass(h, code) ||
            kiln_latch_wait(h->interrupt, FIRST_PAUSE_MS << (tries - 1)))
            return code;
        if (code == CURLE_RANGE_ERROR &&
            (fseeko(file, 0, SEEK_SET) != 0 || ftruncate(fileno(file), 0) != 0))
            return CURLE_WRITE_ERROR;
    }
}

static kiln_status explain(const hub *h, CURLcode code, const char *url, kiln_error *err)
{
    long http = http_status(h);
    if (kiln_latch_is_raised(h->interrupt))
        return kiln_fail(err, KILN_ERR_CANCELLED, "interrupted");
    if (code == CURLE_HTTP_RETURNED_ERROR && (http == 401 || http == 403 || http == 404))
        return kiln_fail(err, KILN_ERR_INPUT, "the hub answers %ld for %s; check the name%s", http,
                         url, http == 404 ? "" : ", and set HF_TOKEN if the model is private");
    if (code == CURLE_HTTP_RETURNED_ERROR)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "the hub answers %ld for %s", http, url);
    bool is_untrusted = code == CURLE_SSL_CACERT_BADFILE || code == CURLE_PEER_FAILED_VERIFICATION;
    return kiln_fail(err, KILN_ERR_UNAVAILABLE, "cannot download %s: %s%s", url,
                     curl_easy_strerror(code),
                     is_untrusted ? "; install ca-certificates, or set SSL_CERT_FILE" : "");
}

static kiln_status download(const hub *h, const char *path, char **local_path, kiln_error *err)
{
    if (!kiln_path_stays_inside(path))
        return kiln_fail(err, KILN_ERR_INPUT, "'%s' is outside the repository", path);
    *local_path = kiln_arena_format(h->arena, "%s/%s", h->local_base, path);
    char *parent = kiln_path_parent(*local_path);
    kiln_status status = kiln_folder_create(parent, 0700, err);
    free(parent);
    KILN_TRY(status);

    FILE *file = fopen(*local_path, "wbe");
    if (!file)
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", *local_path);
    const char *escaped = escape(h, path, "/");
    const char *shown_url = kiln_arena_format(h->arena, "%s/%s", h->shown_base, escaped);
    curl_easy_setopt(h->curl, CURLOPT_URL,
                     kiln_arena_format(h->arena, "%s/%s", h->url_base, escaped));
    curl_easy_setopt(h->curl, CURLOPT_WRITEDATA, file);
    CURLcode code = transfer(h, file);
    if (fclose(file) != 0 || code == CURLE_WRITE_ERROR)
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", *local_path);
    return code == CURLE_OK ? KILN_OK : explain(h, code, shown_url, err);
}

static kiln_status download_model(const hub *h, const char *path, char **local_path,
                                  kiln_error *err)
{
    KILN_TRY(download(h, path, local_path, err));
    kiln_paths files = {0};
    kiln_status status = kiln_model_name_external_files(*local_path, &files, err);
    int folder_length = (int)(kiln_path_name(path) - path);
    KILN_EACH (file, files) {
        char *beside = kiln_arena_format(h->arena, "%.*s%s", folder_length, path, *file), *unused;
        if (status == KILN_OK)
            status = download(h, beside, &unused, err);
        free(*file);
    }
    free(files.items);
    return status;
}

/* Not by parsing it: a URL that libcurl refuses, for a stray character in its password, is shown
 * too. */
static const char *without_credentials(kiln_arena *arena, const char *url)
{
    const char *at = strrchr(url, '@');
    size_t scheme = strspn(url, "htpsHTPS");
    scheme = strncmp(url + scheme, "://", 3) == 0 ? scheme + 3 : 0;
    return at ? kiln_arena_format(arena, "%.*s%s", (int)scheme, url, at + 1) : url;
}

static kiln_status fetch(hub *h, const char *source, const char *folder, char **path,
                         kiln_error *err)
{
    char *rest = kiln_arena_strdup(h->arena, source + strlen(SCHEME));
    const char *owner = strsep(&rest, "/");
    char *revision = strsep(&rest, "/");
    const char *repository = strsep(&revision, "@");
    if (!rest || !kiln_path_stays_inside(owner) || !kiln_path_stays_inside(repository))
        return kiln_fail(err, KILN_ERR_USAGE, "'%s' should be hf://OWNER/REPO[@REVISION]/PATH",
                         source);
    if (strchr("1tTyY", variable("HF_HUB_OFFLINE", "0")[0]))
        return kiln_fail(err, KILN_ERR_USAGE, "cannot fetch %s while HF_HUB_OFFLINE is set",
                         source);

    const char *endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
    h->url_base =
        kiln_arena_format(h->arena, "%s%s%s/%s/resolve/%s", endpoint,
                          kiln_path_has_suffix(endpoint, "/") ? "" : "/", escape(h, owner, ""),
                          escape(h, repository, ""), escape(h, revision ? revision : "main", ""));
    h->shown_base = without_credentials(h->arena, h->url_base);
    h->local_base = kiln_arena_format(h->arena, "%s/%s", folder, repository);
    configure(h);
    char *local_path = NULL;
    KILN_TRY(download_model(h, rest, &local_path, err));
    *path = kiln_strdup(local_path);
    return KILN_OK;
}

kiln_status kiln_hub_fetch(const char *source, const char *folder, char **path, kiln_error *err)
{
    hub h = {.arena = kiln_arena_create(),
             .curl = curl_easy_init(),
             .interrupt = kiln_signals_catch(0).stop};
    kiln_status status = h.curl ? fetch(&h, source, folder, path, err)
                                : kiln_fail(err, KILN_ERR_IO, "cannot start libcurl");
    curl_easy_cleanup(h.curl);
    kiln_arena_destroy(h.arena);
    return status;
}
