#include "protocol/latch.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

kiln_latch kiln_latch_create(void)
{
    return (kiln_latch){eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
}

void kiln_latch_destroy(kiln_latch latch)
{
    if (latch.fd >= 0)
        close(latch.fd);
}

void kiln_latch_raise(kiln_latch latch)
{
    int interrupted_errno = errno;
    eventfd_write(latch.fd, 1);
    errno = interrupted_errno;
}

void kiln_latch_lower(kiln_latch latch)
{
    eventfd_t count;
    eventfd_read(latch.fd, &count);
}

bool kiln_latch_wait(kiln_latch latch, int timeout_ms)
{
    struct pollfd item = {latch.fd, POLLIN, 0};
    int ready;
    while ((ready = poll(&item, 1, timeout_ms)) < 0 && errno == EINTR)
        continue;
    return ready > 0;
}
