/* The pages of an LMDB file, read without LMDB. The library trusts its file, so it crashes on one
 * that is cut short or overwritten, and it never clears what it frees. Errors are LMDB's codes. */
#ifndef KILN_STORE_PAGES_H
#define KILN_STORE_PAGES_H

#include <lmdb.h>
#include <stdbool.h>
#include <stdint.h>

/* Checks the structure of every page that the newest commit reaches. MDB_PAGE_NOTFOUND if one lies
 * past the end of the file, and MDB_CORRUPTED if one makes no sense. No page of that commit may be
 * used again meanwhile. */
int kiln_pages_check(int fd);

/* The same, and it zeroes the unused parts of those pages, where deleted entries linger. */
int kiln_pages_clear_slack(int fd);

/* Zeroes a range of the file. With `gives_back`, a large one goes back to the file system. */
int kiln_pages_clear(int fd, uint64_t offset, uint64_t size_bytes, bool gives_back);

#endif
