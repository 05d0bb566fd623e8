#include "protocol/endpoint.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/files.h"

#define IPC "ipc://"

const char *kiln_endpoint_path(const kiln_endpoint *endpoint)
{
    return strncmp(endpoint->text, IPC, strlen(IPC)) == 0 ? endpoint->text + strlen(IPC) : NULL;
}

kiln_endpoint kiln_endpoint_open(const char *text)
{
    kiln_endpoint endpoint = {kiln_strdup(text), -1};
    const char *path = kiln_endpoint_path(&endpoint);
    if (!path || *path == '@' || strlen(path) < sizeof((struct sockaddr_un){0}).sun_path)
        return endpoint;

    /* A folder that is not there yet gives a path that is not there either. */
    char *folder = kiln_path_parent(path);
    endpoint.folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    free(folder);
    free(endpoint.text);
    endpoint.text =
        kiln_format(IPC "/proc/self/fd/%d/%s", endpoint.folder_fd, kiln_path_name(text));
    return endpoint;
}

static bool read_host(const char *text, char host[256])
{
    return sscanf(text, "tcp://%255[^:]", host) == 1;
}

kiln_endpoint kiln_endpoint_open_to_listen(const char *text)
{
    char host[256], address[INET_ADDRSTRLEN];
    struct addrinfo hints = {.ai_family = AF_INET}, *found;
    if (!read_host(text, host) || strchr("*[", host[0]) || if_nametoindex(host) ||
        getaddrinfo(host, NULL, &hints, &found) != 0)
        return kiln_endpoint_open(text);
    inet_ntop(AF_INET, &((struct sockaddr_in *)found->ai_addr)->sin_addr, address, sizeof address);
    freeaddrinfo(found);
    const char *port = text + strlen("tcp://") + strlen(host);
    return (kiln_endpoint){kiln_format("tcp://%s%s", address, port), -1};
}

void kiln_endpoint_close(kiln_endpoint *endpoint)
{
    if (endpoint->text && endpoint->folder_fd >= 0)
        close(endpoint->folder_fd);
    free(endpoint->text);
    *endpoint = (kiln_endpoint){0};
}

bool kiln_endpoint_is_local(const kiln_endpoint *endpoint)
{
    char host[256];
    struct in_addr address;
    if (kiln_endpoint_path(endpoint) || strncmp(endpoint->text, "tcp://[::1]:", 12) == 0)
        return true;
    return read_host(endpoint->text, host) &&
           (strcmp(host, "lo") == 0 || (inet_pton(AF_INET, host, &address) == 1 &&
                                        ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET));
}
