#include "broker/http.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/buffer.h"

enum { OPEN_CONNECTIONS = 128 };

struct kiln_http {
    struct MHD_Daemon *daemon;
    int connections[OPEN_CONNECTIONS]; /* Their descriptors, oldest first. */
    size_t connection_count;
};

static void forget_connection(kiln_http *http, size_t index)
{
    memmove(http->connections + index, http->connections + index + 1,
            (--http->connection_count - index) * sizeof *http->connections);
}

/* A new connection takes the place of the oldest, so that idle ones never keep a probe out. */
static void follow_connection(void *context, struct MHD_Connection *connection, void **unused,
                              enum MHD_ConnectionNotificationCode event)
{
    (void)unused;
    kiln_http *http = context;
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    for (size_t i = http->connection_count; i-- > 0;)
        if (http->connections[i] == fd)
            forget_connection(http, i);
    if (event != MHD_CONNECTION_NOTIFY_STARTED)
        return;
    if (http->connection_count == OPEN_CONNECTIONS) {
        shutdown(http->connections[0], SHUT_RDWR);
        forget_connection(http, 0);
    }
    http->connections[http->connection_count++] = fd;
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

static bool is_loopback(const struct sockaddr *where)
{
    if (where->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)where)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)where)->sin_addr.s_addr) >> 24 == 127;
}

static kiln_status start_at(const kiln_http_config *config, struct sockaddr *where, kiln_http *http,
                            kiln_error *err)
{
    if (config->is_private && !config->key && !is_loopback(where))
        return kiln_fail(err, KILN_ERR_USAGE,
                         "--%s %s is beyond this machine, so it needs --%s-cert and --%s-key",
                         config->flag, config->address, config->flag, config->flag);
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_SOCK_ADDR, 0, where},
        {MHD_OPTION_CONNECTION_LIMIT, 2 * OPEN_CONNECTIONS, NULL},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)follow_connection, http},
        {MHD_OPTION_CONNECTION_TIMEOUT, 10, NULL},
        {config->key ? MHD_OPTION_HTTPS_MEM_KEY : MHD_OPTION_END, 0, (void *)config->key},
        {MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)config->certificate},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_AUTO_INTERNAL_THREAD | (config->key ? MHD_USE_TLS : 0);
    if (where->sa_family == AF_INET6)
        flags |= config->address[0] == '*' ? MHD_USE_DUAL_STACK : MHD_USE_IPv6;
    errno = 0;
    http->daemon = MHD_start_daemon(flags, 0, NULL, NULL, config->answer, config->context,
                                    MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (http->daemon)
        return KILN_OK;
    if (config->key && errno != EADDRINUSE && errno != EADDRNOTAVAIL && errno != EACCES)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "--%s-cert and --%s-key must be a certificate and its key, in PEM",
                         config->flag, config->flag);
    return kiln_fail_errno(err, KILN_ERR_IO, "cannot serve HTTP at %s", config->address);
}

kiln_status kiln_http_create(const kiln_http_config *config, kiln_http **http, kiln_error *err)
{
    struct addrinfo *where = resolve(config->address);
    if (!where)
        return kiln_fail(err, KILN_ERR_USAGE, "--%s takes PORT or HOST:PORT, not '%s'",
                         config->flag, config->address);
    *http = kiln_alloc(1, sizeof **http);
    kiln_status status = start_at(config, where->ai_addr, *http, err);
    freeaddrinfo(where);
    if (status != KILN_OK) {
        free(*http);
        *http = NULL;
    }
    return status;
}

void kiln_http_destroy(kiln_http *http)
{
    if (http)
        MHD_stop_daemon(http->daemon);
    free(http);
}
