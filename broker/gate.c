#include "broker/gate.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/files.h"
#include "protocol/endpoint.h"
#include "protocol/socket_events.h"

enum {
    ZAP_ENFORCE_DOMAIN = 93, /* A draft option: without a handler, refuse everyone. */
    MESSAGES_A_PEER = 128,
};

kiln_status kiln_local_endpoint_open(const char *store, kiln_local_endpoint *local, kiln_error *err)
{
    char *folder = kiln_format("%s/run", store);
    local->folder_fd = -1;
    kiln_status status = kiln_folder_create(folder, 0700, err);
    if (status == KILN_OK && (local->folder_fd = open(folder, O_PATH | O_CLOEXEC)) < 0)
        status = kiln_fail_errno(err, KILN_ERR_IO, "cannot open %s", folder);
    free(folder);
    snprintf(local->text, sizeof local->text, "ipc:///proc/self/fd/%d/broker", local->folder_fd);
    return status;
}

void kiln_local_endpoint_close(kiln_local_endpoint *local)
{
    if (local->folder_fd >= 0)
        close(local->folder_fd);
    local->folder_fd = -1;
}

/* ZeroMQ deletes whatever is at an ipc path, be it a document or another broker's socket. */
static kiln_status check_ipc_path(const char *path, const char *name, kiln_error *err)
{
    struct stat info;
    if (lstat(path, &info) != 0)
        return KILN_OK;
    if (!S_ISSOCK(info.st_mode))
        return kiln_fail(err, KILN_ERR_USAGE, "cannot listen at %s: a file is there", name);

    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot create a socket");
    bool is_live = connect(fd, (struct sockaddr *)&address, sizeof address) == 0 || errno == EAGAIN;
    close(fd);
    return is_live ? kiln_fail(err, KILN_ERR_USAGE, "something is listening at %s already", name)
                   : KILN_OK;
}

static void set_int(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof value);
}

static kiln_status listen_at(kiln_gate *gate, const char *endpoint, const char *name,
                             kiln_error *err)
{
    set_int(gate->socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    if (zmq_bind(gate->socket, endpoint) != 0)
        return kiln_fail(err, errno == EADDRINUSE ? KILN_ERR_IO : KILN_ERR_USAGE,
                         "cannot listen at %s: %s", name, zmq_strerror(errno));
    return KILN_OK;
}

static kiln_status listen_as_configured(kiln_gate *gate, const kiln_endpoint *endpoint,
                                        const char *name, kiln_error *err)
{
    if (!gate->has_keys && strstr(name, "://") && !kiln_endpoint_is_local(endpoint))
        return kiln_fail(err, KILN_ERR_USAGE,
                         "%s is beyond this machine, so it needs --key, --clients and "
                         "--workers; see 'kiln keygen --help', or listen at tcp://127.0.0.1",
                         name);
    if (kiln_endpoint_path(endpoint))
        KILN_TRY(check_ipc_path(kiln_endpoint_path(endpoint), name, err));
    return listen_at(gate, endpoint->text, name, err);
}

static kiln_status require_curve(kiln_gate *gate, const kiln_broker_config *config, kiln_error *err)
{
    if (!config->key_path || !config->client_keys_path || !config->worker_keys_path)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "--key, --clients and --workers go together, and --operators needs them");
    kiln_key secret, public_key;
    KILN_TRY(kiln_keys_read_secret(config->key_path, &secret, &public_key, err));
    KILN_TRY(kiln_keys_read_public(config->client_keys_path, &gate->client_keys, err));
    KILN_TRY(kiln_keys_read_public(config->worker_keys_path, &gate->worker_keys, err));
    if (config->operator_keys_path)
        KILN_TRY(kiln_keys_read_public(config->operator_keys_path, &gate->operator_keys, err));

    if (zmq_setsockopt(gate->socket, ZMQ_CURVE_SERVER, &(int){1}, sizeof(int)) != 0 ||
        zmq_setsockopt(gate->socket, ZMQ_CURVE_SECRETKEY, &secret, sizeof secret) != 0)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "cannot set up CURVE: %s", zmq_strerror(errno));
    return KILN_OK;
}

/* Applies to the endpoints that are bound after it. */
static kiln_status require_authentication(kiln_gate *gate, const kiln_broker_config *config,
                                          kiln_error *err)
{
    if (!(gate->authenticator = zmq_socket(gate->context, ZMQ_REP)))
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot create a socket");
    set_int(gate->authenticator, ZMQ_LINGER, 0);
    set_int(gate->socket, ZAP_ENFORCE_DOMAIN, 1);
    if (zmq_bind(gate->authenticator, "inproc://zeromq.zap.01") != 0 ||
        zmq_setsockopt(gate->socket, ZMQ_ZAP_DOMAIN, "kiln", 4) != 0)
        return kiln_fail(err, KILN_ERR_IO, "cannot set up ZAP: %s", zmq_strerror(errno));

    gate->has_keys = config->key_path || config->client_keys_path || config->worker_keys_path ||
                     config->operator_keys_path;
    if (gate->has_keys)
        return require_curve(gate, config, err);
    if (config->endpoints && *config->endpoints &&
        !(gate->keyless.endings =
              kiln_socket_events_open(gate->context, gate->socket, ZMQ_EVENT_DISCONNECTED)))
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot create a socket");
    return KILN_OK;
}

kiln_status kiln_gate_open(kiln_gate *gate, const kiln_broker_config *config, kiln_error *err)
{
    gate->context = zmq_ctx_new();
    if (!(gate->socket = zmq_socket(gate->context, ZMQ_ROUTER)))
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot create a socket");
    int64_t frame_bytes = KILN_MAX_FRAME_BYTES + 64; /* CURVE's own bytes count too. */
    zmq_setsockopt(gate->socket, ZMQ_MAXMSGSIZE, &frame_bytes, sizeof frame_bytes);
    set_int(gate->socket, ZMQ_ROUTER_MANDATORY, 1);
    set_int(gate->socket, ZMQ_LINGER, 200);
    set_int(gate->socket, ZMQ_BACKLOG, 1024);
    set_int(gate->socket, ZMQ_TCP_KEEPALIVE, 1);
    set_int(gate->socket, ZMQ_SNDHWM, MESSAGES_A_PEER);
    set_int(gate->socket, ZMQ_RCVHWM, MESSAGES_A_PEER);

    kiln_local_endpoint local;
    kiln_status status = kiln_local_endpoint_open(config->store, &local, err);
    if (status == KILN_OK)
        status = listen_at(gate, local.text, "the store's own socket", err);
    kiln_local_endpoint_close(&local);
    KILN_TRY(status);

    status = require_authentication(gate, config, err);
    for (const char *const *name = config->endpoints; status == KILN_OK && name && *name; name++) {
        kiln_endpoint endpoint = kiln_endpoint_open_to_listen(*name);
        status = listen_as_configured(gate, &endpoint, *name, err);
        kiln_endpoint_close(&endpoint);
    }
    return status;
}

void kiln_gate_close(kiln_gate *gate)
{
    kiln_socket_events_close(gate->socket, gate->keyless.endings);
    free(gate->keyless.descriptors.items);
    if (gate->socket)
        zmq_close(gate->socket);
    if (gate->authenticator)
        zmq_close(gate->authenticator);
    while (gate->context && zmq_ctx_term(gate->context) != 0 && errno == EINTR)
        continue;
    free(gate->client_keys.items);
    free(gate->worker_keys.items);
    free(gate->operator_keys.items);
    *gate = (kiln_gate){0};
}

/* Gives `roles` if the list has the peer's key, and names the peer if the list does. */
static unsigned look_up(const kiln_keys *keys, unsigned roles, kiln_identity *peer)
{
    KILN_EACH (listed, *keys)
        if (strcmp(listed->key.text, peer->key.text) == 0) {
            if (listed->name[0])
                *peer = *listed;
            return roles;
        }
    return 0;
}

static void answer_handshake(kiln_gate *gate, const char *request_id, bool admits, const char *user)
{
    const char *reply[] = {"1.0", request_id, admits ? "200" : "400", "", user, ""};
    for (size_t i = 0; i < KILN_COUNT(reply); i++)
        while (zmq_send(gate->authenticator, reply[i], strlen(reply[i]),
                        i + 1 < KILN_COUNT(reply) ? ZMQ_SNDMORE : 0) < 0 &&
               errno == EINTR)
            continue;
}

/* ZAP, which is ZeroMQ's RFC 27. The user that it gives a connection is what kiln_request_receive
 * reads: a digit of roles, then a key and a name. Without keys it is no role, and a serial number.
 */
void kiln_gate_authenticate(kiln_gate *gate, kiln_log_format log)
{
    enum { VERSION, REQUEST_ID, DOMAIN, ADDRESS, IDENTITY, MECHANISM, KEY, FRAMES };
    char frames[FRAMES][256] = {0};
    int sizes[FRAMES] = {0}, more = 1;
    size_t more_bytes = sizeof more;
    for (int i = 0; more; i = KILN_MIN(i + 1, KEY)) {
        while ((sizes[i] = zmq_recv(gate->authenticator, frames[i], sizeof frames[i] - 1,
                                    ZMQ_DONTWAIT)) < 0)
            if (errno != EINTR)
                return;
        zmq_getsockopt(gate->authenticator, ZMQ_RCVMORE, &more, &more_bytes);
    }

    kiln_identity peer = {0};
    char user[1 + sizeof peer];
    if (!gate->has_keys) {
        snprintf(user, sizeof user, "0%" PRIu64, kiln_keyless_number(&gate->keyless));
        answer_handshake(gate, frames[REQUEST_ID], true, user);
        return;
    }
    if (strcmp(frames[MECHANISM], "CURVE") == 0 && sizes[KEY] == 32)
        zmq_z85_encode(peer.key.text, (const uint8_t *)frames[KEY], 32);
    unsigned roles = look_up(&gate->worker_keys, KILN_ROLE_WORKER, &peer);
    roles |= look_up(&gate->operator_keys, KILN_ROLE_CLIENT | KILN_ROLE_OPERATOR, &peer);
    roles |= look_up(&gate->client_keys, KILN_ROLE_CLIENT, &peer);
    if (!roles)
        kiln_log(log, "key_refused",
                 json_pack("{ss so}", "key", peer.key.text, "address",
                           kiln_printable_string(frames[ADDRESS])));

    snprintf(user, sizeof user, "%c%s%s", '0' + roles, peer.key.text, peer.name);
    answer_handshake(gate, frames[REQUEST_ID], roles, user);
}

kiln_request *kiln_gate_receive(kiln_gate *gate)
{
    kiln_request *request = kiln_request_receive(gate->socket);
    if (!request || request->roles)
        return request;

    kiln_error err;
    uint64_t serial = strtoull(request->sender.key.text, NULL, 10);
    request->sender = (kiln_identity){0};
    if (kiln_keyless_check(&gate->keyless, serial, zmq_msg_get(&request->peer, ZMQ_SRCFD), &err))
        kiln_request_refuse(request, &err);
    else
        request->roles = KILN_ROLE_ANY;
    return request;
}
