#include "verify/timing_lock.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/clock.h"

enum { POLL_MS = 20, UUID_BYTES = 16 };

/* A scheduler shows each job its own card as number 0, so a card goes by its UUID. The provider has
 * loaded and started the driver by now. */
static void append_card(kiln_buffer *path, int index)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int (*get_device)(int *, int) = driver ? dlsym(driver, "cuDeviceGet") : NULL;
    int (*get_uuid)(uint8_t *, int) = driver ? dlsym(driver, "cuDeviceGetUuid_v2") : NULL;
    uint8_t uuid[UUID_BYTES] = {0};
    int device;
    if (get_device && get_uuid && get_device(&device, index) == 0)
        get_uuid(uuid, device);
    kiln_buffer_printf(path, "-");
    for (int i = 0; i < UUID_BYTES; i++)
        kiln_buffer_printf(path, "%02x", uuid[i]);
    if (driver)
        dlclose(driver);
}

/* The folder is fixed because every job has a $TMPDIR of its own. */
static int open_lock_file(const kiln_machine *machine)
{
    kiln_buffer path = {0};
    kiln_buffer_printf(&path, "/tmp/kiln-timing-%u-%s", (unsigned)geteuid(),
                       kiln_device_names[machine->device]);
    if (machine->device == KILN_DEVICE_CUDA)
        append_card(&path, machine->device_index);
    kiln_buffer_printf(&path, ".lock");
    int fd = open(path.data, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    kiln_buffer_free(&path);

    struct stat info; /* Someone else may have made the file first. */
    if (fd < 0 || (fstat(fd, &info) == 0 && info.st_uid == geteuid() && !(info.st_mode & 077)))
        return fd;
    close(fd);
    return -1;
}

static bool set_lock(int fd, short kind, int start, int count)
{
    struct flock range = {.l_type = kind, .l_start = start, .l_len = count};
    return fcntl(fd, F_OFD_SETLK, &range) == 0 || (errno != EAGAIN && errno != EACCES);
}

/* Each byte of the CPU's file stands for a core. It takes all that this process may use, or none.
 */
static bool try_lock(int fd, kiln_device device)
{
    cpu_set_t cores;
    if (device != KILN_DEVICE_CPU || sched_getaffinity(0, sizeof cores, &cores) != 0)
        return set_lock(fd, F_WRLCK, 0, 0);
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores) && !set_lock(fd, F_WRLCK, core, 1)) {
            set_lock(fd, F_UNLCK, 0, 0);
            return false;
        }
    return true;
}

kiln_timing_lock kiln_timing_lock_take(const kiln_machine *machine, int patience_ms)
{
    static bool waited_in_vain;
    kiln_timing_lock lock = {.fd = open_lock_file(machine)};
    uint64_t end_ms = kiln_monotonic_ms() + (waited_in_vain ? 0 : (uint64_t)patience_ms);
    while (lock.fd >= 0 && !try_lock(lock.fd, machine->device) &&
           !(lock.is_contended = kiln_monotonic_ms() >= end_ms))
        usleep(POLL_MS * 1000);
    waited_in_vain = lock.is_contended;
    return lock;
}

void kiln_timing_lock_release(kiln_timing_lock lock)
{
    if (lock.fd >= 0)
        close(lock.fd);
}
