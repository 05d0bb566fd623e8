/* Overwrites what an environment has deleted. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "store/environment.h"
#include "store/pages.h"

enum {
    FREE_PAGES_TABLE = 0, /* LMDB's own. Each value is a count, and that many page numbers. */
    SLICE_MS = 20,
    LONGEST_RUN_PAGES = 4096,
};

typedef struct {
    uint8_t *bits;
    uint64_t page_count, page_bytes;
} page_set;

static bool holds(const page_set *set, uint64_t page)
{
    return page < set->page_count && set->bits[page / 8] >> page % 8 & 1;
}

static void add_listed(page_set *set, MDB_val list)
{
    uint64_t count = 0, page;
    memcpy(&count, list.mv_data, KILN_MIN(list.mv_size, sizeof count));
    for (uint64_t i = 1; i <= count && i < list.mv_size / sizeof page; i++) {
        memcpy(&page, (const uint8_t *)list.mv_data + i * sizeof page, sizeof page);
        if (page < set->page_count)
            set->bits[page / 8] |= 1 << page % 8;
    }
}

static int list_free_pages(kiln_environment *e, page_set *set)
{
    MDB_txn *reader;
    int code = kiln_environment_begin_reading(e, &reader);
    if (code)
        return code;
    MDB_envinfo info;
    MDB_stat sizes;
    mdb_env_info(e->env, &info);
    mdb_env_stat(e->env, &sizes);
    *set =
        (page_set){kiln_alloc(info.me_last_pgno / 8 + 1, 1), info.me_last_pgno + 1, sizes.ms_psize};

    MDB_cursor *cursor;
    if (!(code = mdb_cursor_open(reader, FREE_PAGES_TABLE, &cursor))) {
        for (MDB_val key, list; !(code = mdb_cursor_get(cursor, &key, &list, MDB_NEXT));)
            add_listed(set, list);
        mdb_cursor_close(cursor);
    }
    kiln_environment_end_reading(e, reader);
    return code == MDB_NOTFOUND ? 0 : code;
}

/* A commit that failed may have written past the last page. */
static int clear_tail(int fd, const page_set *set, bool gives_back)
{
    struct stat file;
    uint64_t end = set->page_count * set->page_bytes;
    if (fstat(fd, &file) != 0)
        return errno;
    return (uint64_t)file.st_size > end
               ? kiln_pages_clear(fd, end, (uint64_t)file.st_size - end, gives_back)
               : 0;
}

/* Clears free pages from `*next` on for a moment, and sets that to 0 after the last. */
static int clear_slice(kiln_environment *e, bool gives_back, uint64_t *next)
{
    /* A reader that began before the last commit may still be on a page that it freed. */
    pthread_rwlock_wrlock(&e->readers_lock);
    pthread_rwlock_unlock(&e->readers_lock);

    page_set set = {0};
    uint64_t began_ms = kiln_monotonic_ms();
    int code = list_free_pages(e, &set);
    uint64_t listed_ms = kiln_monotonic_ms();
    uint64_t end_ms = listed_ms + KILN_MAX(SLICE_MS, 4 * (listed_ms - began_ms));
    for (bool has_time = true; !code && has_time && *next < set.page_count;) {
        uint64_t count = 0;
        while (count < LONGEST_RUN_PAGES && holds(&set, *next + count))
            count++;
        if (count) {
            code =
                kiln_pages_clear(e->fd, *next * set.page_bytes, count * set.page_bytes, gives_back);
            has_time = kiln_monotonic_ms() < end_ms;
        }
        *next += KILN_MAX(count, 1);
    }
    if (!code && *next >= set.page_count) {
        *next = 0;
        code = clear_tail(e->fd, &set, gives_back);
    }
    free(set.bits);
    return code;
}

kiln_status kiln_environment_erase_deleted(kiln_environment *e, bool gives_back, kiln_error *err)
{
    MDB_txn *reader; /* It keeps the pages that are walked from being used again. */
    int code = kiln_environment_begin_reading(e, &reader);
    if (!code) {
        code = kiln_pages_clear_slack(e->fd);
        kiln_environment_end_reading(e, reader);
    }
    for (uint64_t next = 2; !code && next; usleep(1000)) { /* The pause is the writer's turn. */
        pthread_mutex_lock(&e->writer_lock);
        code = clear_slice(e, gives_back, &next);
        pthread_mutex_unlock(&e->writer_lock);
    }
    if (!code && fdatasync(e->fd) != 0)
        code = errno;
    return code ? kiln_environment_fail(e, "erase what was deleted from", code, err) : KILN_OK;
}
