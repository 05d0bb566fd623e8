#include "workers/health.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/files.h"
#include "workers/host.h"
#include "workers/process.h"
#include "workers/scratch.h"

enum { TRIAL_BYTES = 1 << 20, AMPLE_ROOM_BYTES = 1 << 30 };

kiln_status kiln_health_check_folder(const char *folder, kiln_error *err)
{
    char *path = kiln_format("%s/trial", folder);
    void *zeros = kiln_alloc(TRIAL_BYTES, 1);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    kiln_status status =
        fd >= 0 && kiln_write_all(fd, zeros, TRIAL_BYTES) && fsync(fd) == 0
            ? KILN_OK
            : kiln_fail_errno(err, KILN_ERR_IO, "cannot write to the scratch disk");
    if (fd >= 0)
        close(fd);
    unlink(path);
    free(zeros);
    free(path);
    return status;
}

static kiln_status check_room(const char *folder, kiln_error *err)
{
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur < AMPLE_ROOM_BYTES)
        return kiln_fail(err, KILN_ERR_FULL, "'ulimit -f' allows files of only %.1f MiB",
                         (double)file_size.rlim_cur / 0x1p20);
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0)
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot query the scratch disk");
    uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    uint64_t wanted_bytes = KILN_MIN((uint64_t)disk.f_blocks * disk.f_frsize / 2, AMPLE_ROOM_BYTES);
    if (free_bytes < wanted_bytes)
        return kiln_fail(err, KILN_ERR_FULL,
                         "the scratch disk is full: it has %" PRIu64
                         " MiB free, and needs %" PRIu64,
                         free_bytes >> 20, wanted_bytes >> 20);
    return KILN_OK;
}

static kiln_status check_scratch(const kiln_worker_config *config, bool needs_room, kiln_error *err)
{
    kiln_scratch scratch = {0};
    kiln_status status = kiln_scratch_create(config->scratch, &scratch, err);
    if (status == KILN_OK && needs_room)
        status = check_room(scratch.path, err);
    if (status == KILN_OK)
        status = kiln_health_check_folder(scratch.path, err);
    kiln_scratch_remove(&scratch);
    return status;
}

static kiln_status check_programs(const kiln_worker_config *config, kiln_error *err)
{
    if (config->runner && access(config->runner, X_OK) != 0)
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot run %s", config->runner);
    kiln_process trial = {.name = "a job", .argv = (char *[]){"/proc/self/exe", "--version", NULL}};
    kiln_process_end end;
    KILN_TRY(kiln_process_run(&trial, &end, err));
    return end.exit_status == 0
               ? KILN_OK
               : kiln_fail(err, KILN_ERR_IO, "kiln no longer starts (status %d)", end.exit_status);
}

kiln_status kiln_health_check(const kiln_worker_config *config, bool needs_room, kiln_error *err)
{
    KILN_TRY(check_scratch(config, needs_room, err));
    KILN_TRY(check_programs(config, err));
    return kiln_host_check_device(config, err);
}
