#include "workers/scratch.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/files.h"

enum { GRACE_S = 60 }; /* Between creating a folder and locking it. */

static void remove_orphans(const char *parent, const char *prefix)
{
    DIR *folder = opendir(parent);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        if (strncmp(entry->d_name, prefix, strlen(prefix)) != 0)
            continue;
        char *path = kiln_format("%s/%s", parent, entry->d_name);
        int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        struct stat info;
        if (fd >= 0 && fstat(fd, &info) == 0 && info.st_uid == geteuid() &&
            info.st_mtime < time(NULL) - GRACE_S && flock(fd, LOCK_EX | LOCK_NB) == 0)
            kiln_folder_remove(path);
        if (fd >= 0)
            close(fd);
        free(path);
    }
    if (folder)
        closedir(folder);
}

kiln_status kiln_scratch_create(const char *parent, kiln_scratch *scratch, kiln_error *err)
{
    parent = parent ? parent : getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";

    /* A shared file system may not show one machine the locks of another. */
    char host[64] = "";
    gethostname(host, sizeof host - 1);
    char *prefix = kiln_format("kiln-scratch-%s.", host);
    char *pattern = kiln_format("%s/%sXXXXXX", parent, prefix);
    remove_orphans(parent, prefix);

    kiln_status status = KILN_OK;
    if (mkdtemp(pattern) && (scratch->path = realpath(pattern, NULL))) {
        scratch->lock = open(pattern, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        flock(scratch->lock, LOCK_EX | LOCK_NB);
    } else {
        status = kiln_fail_errno(err, KILN_ERR_IO, "cannot create a folder in %s", parent);
    }
    free(pattern);
    free(prefix);
    return status;
}

void kiln_scratch_remove(kiln_scratch *scratch)
{
    if (!scratch->path)
        return;
    kiln_folder_remove(scratch->path);
    close(scratch->lock);
    free(scratch->path);
    *scratch = (kiln_scratch){0};
}
