/* The layouts are those of LMDB's data format 1, on a 64-bit little-endian machine. */
#include "store/pages.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/memory.h"

enum { BRANCH_PAGE = 1, LEAF_PAGE = 2 };
enum { OVERFLOWS = 1, IS_TABLE = 2 };
enum { FORMAT_VERSION = 1, META_PAGES = 2, MAX_DEPTH = 40, HOLE_BYTES = 64 << 10 };

#define MAGIC 0xBEEFC0DE
#define NO_PAGE UINT64_MAX

/* The offsets of a page's nodes follow it up to `lower`; the nodes lie from `upper` on. */
typedef struct {
    uint64_t number;
    uint16_t unused, flags, lower, upper;
} page_header;

/* A key follows, and in a leaf its value. In a branch, the first three fields are a page number. */
typedef struct {
    uint16_t low, high, flags, key_bytes;
} node_header;

typedef struct {
    uint32_t page_bytes; /* In the table of free pages only. */
    uint16_t flags, depth;
    uint64_t counts[4], root;
} table;

typedef struct {
    page_header header;
    uint32_t magic, version;
    uint64_t address, map_bytes;
    table free_pages, tables;
    uint64_t last_page, commit;
} meta_page;

typedef struct {
    int fd;
    bool clears_slack;
    uint64_t page_bytes, page_count, file_pages, visits;
} walk;

static int read_exactly(int fd, void *data, size_t size_bytes, uint64_t offset)
{
    ssize_t got = pread(fd, data, size_bytes, (off_t)offset);
    return got < 0 ? errno : (size_t)got < size_bytes ? MDB_PAGE_NOTFOUND : 0;
}

static bool is_zero(const uint8_t *data, size_t size_bytes)
{
    return size_bytes == 0 || (!data[0] && memcmp(data, data + 1, size_bytes - 1) == 0);
}

int kiln_pages_clear(int fd, uint64_t offset, uint64_t size_bytes, bool gives_back)
{
    if (gives_back && size_bytes >= HOLE_BYTES &&
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                  (off_t)size_bytes) == 0)
        return 0;
    uint8_t block[HOLE_BYTES];
    for (uint64_t end = offset + size_bytes; offset < end;) {
        ssize_t got = pread(fd, block, KILN_MIN(end - offset, sizeof block), (off_t)offset);
        if (got <= 0) /* A page that was freed at once may never have been written. */
            return got < 0 ? errno : 0;
        if (!is_zero(block, (size_t)got) &&
            (got = pwrite(fd, memset(block, 0, (size_t)got), (size_t)got, (off_t)offset)) < 0)
            return errno;
        offset += (uint64_t)got;
    }
    return 0;
}

static int check_range(const walk *w, uint64_t first, uint64_t count)
{
    if (first < META_PAGES || first >= w->page_count || count > w->page_count - first)
        return MDB_CORRUPTED;
    return first + count > w->file_pages ? MDB_PAGE_NOTFOUND : 0;
}

static int visit_overflow(const walk *w, uint64_t first, uint64_t value_bytes)
{
    uint64_t used_bytes = sizeof(page_header) + value_bytes;
    int code = check_range(w, first, KILN_CEIL_DIV(used_bytes, w->page_bytes));

    /* LMDB clears the end of a longer run, but a single page may be a leaf used again as it was. */
    if (!code && w->clears_slack && used_bytes < w->page_bytes)
        return kiln_pages_clear(w->fd, first * w->page_bytes + used_bytes,
                                w->page_bytes - used_bytes, false);
    return code;
}

static int visit_page(walk *w, uint64_t number, int depth);

static int visit_table(walk *w, const table *t, int depth)
{
    return t->root == NO_PAGE ? 0 : visit_page(w, t->root, depth + 1);
}

static int visit_node(walk *w, const uint8_t *page, size_t at, bool is_leaf, int depth)
{
    node_header node;
    if (at + sizeof node > w->page_bytes)
        return MDB_CORRUPTED;
    memcpy(&node, page + at, sizeof node);
    at += sizeof node + node.key_bytes;
    uint64_t number = node.low | (uint64_t)node.high << 16;
    uint64_t inline_bytes = !is_leaf ? 0 : node.flags == OVERFLOWS ? sizeof number : number;
    if (at + inline_bytes > w->page_bytes)
        return MDB_CORRUPTED;
    if (!is_leaf)
        return visit_page(w, number | (uint64_t)node.flags << 32, depth + 1);

    if (node.flags == OVERFLOWS) {
        uint64_t first;
        memcpy(&first, page + at, sizeof first);
        return visit_overflow(w, first, number);
    }
    if (node.flags == IS_TABLE && inline_bytes == sizeof(table)) {
        table named;
        memcpy(&named, page + at, sizeof named);
        return visit_table(w, &named, depth);
    }
    return node.flags ? MDB_CORRUPTED : 0;
}

static int visit_content(walk *w, const uint8_t *page, uint64_t number, int depth)
{
    page_header header;
    memcpy(&header, page, sizeof header);
    unsigned kind = header.flags & 0x7F; /* The rest is for pages in memory. */
    if (header.number != number || (kind != BRANCH_PAGE && kind != LEAF_PAGE) ||
        header.lower < sizeof header || header.lower > header.upper || header.upper > w->page_bytes)
        return MDB_CORRUPTED;

    int code = 0;
    size_t gap_bytes = header.upper - header.lower;
    if (w->clears_slack && !is_zero(page + header.lower, gap_bytes))
        code = kiln_pages_clear(w->fd, number * w->page_bytes + header.lower, gap_bytes, false);
    for (size_t slot = sizeof header; !code && slot + sizeof(uint16_t) <= header.lower;
         slot += sizeof(uint16_t)) {
        uint16_t at;
        memcpy(&at, page + slot, sizeof at);
        code = at < header.upper || at % 2 ? MDB_CORRUPTED
                                           : visit_node(w, page, at, kind == LEAF_PAGE, depth);
    }
    return code;
}

static int visit_page(walk *w, uint64_t number, int depth)
{
    if (depth > MAX_DEPTH || ++w->visits > w->file_pages)
        return MDB_CORRUPTED;
    int code = check_range(w, number, 1);
    if (code)
        return code;
    uint8_t *page = kiln_alloc(w->page_bytes, 1);
    if (!(code = read_exactly(w->fd, page, w->page_bytes, number * w->page_bytes)))
        code = visit_content(w, page, number, depth);
    free(page);
    return code;
}

static int read_meta(int fd, uint64_t offset, meta_page *meta)
{
    int code = read_exactly(fd, meta, sizeof *meta, offset);
    if (code)
        return code;
    uint32_t page_bytes = meta->free_pages.page_bytes;
    return meta->magic != MAGIC || meta->version != FORMAT_VERSION || page_bytes < 512 ||
                   page_bytes > 1 << 16 || meta->last_page >> 40
               ? MDB_CORRUPTED
               : 0;
}

static int walk_file(int fd, bool clears_slack)
{
    meta_page first, second;
    struct stat file;
    int code = read_meta(fd, 0, &first);
    if (code || (code = read_meta(fd, first.free_pages.page_bytes, &second)))
        return code;
    if (fstat(fd, &file) != 0) /* After the meta pages, since a writer may be adding to it. */
        return errno;

    const meta_page *newest = second.commit > first.commit ? &second : &first;
    walk w = {fd, clears_slack, first.free_pages.page_bytes, .page_count = newest->last_page + 1};
    w.file_pages = (uint64_t)file.st_size / w.page_bytes;
    code = visit_table(&w, &newest->free_pages, 0);
    return code ? code : visit_table(&w, &newest->tables, 0);
}

int kiln_pages_check(int fd)
{
    return walk_file(fd, false);
}

int kiln_pages_clear_slack(int fd)
{
    return walk_file(fd, true);
}
