/* Arrays as sample files hold them. */
#ifndef KILN_VERIFY_SAMPLES_ARRAY_H
#define KILN_VERIFY_SAMPLES_ARRAY_H

#include "common/arena.h"
#include "common/sample_files.h"
#include "common/tensor.h"

typedef struct {
    const char *name; /* "" if it has none. */

    /* Its data need not be aligned. KILN_DTYPE_UNKNOWN for text, dates and records. */
    kiln_tensor stored;
    bool big_endian, fortran_order;
    bool is_pickled; /* Its data is never read. */
    bool is_encoded; /* It is the bytes of a protobuf, for an input that is fed so. */
} kiln_array;

/* The arrays of one file, or of one test_data_set folder. */
typedef struct {
    kiln_arena *arena;
    const char *scratch;
    KILN_VECTOR(kiln_array) list;
    KILN_VECTOR(kiln_bytes) mappings;
} kiln_arrays;

kiln_arrays kiln_arrays_create(const char *scratch);
void kiln_arrays_free(kiln_arrays *arrays);

/* Maps a file for as long as the arrays last. */
kiln_status kiln_arrays_map(kiln_arrays *arrays, const char *path, kiln_bytes *content,
                            kiln_error *err);

/* Takes what has been read of the mappings out of resident memory. */
void kiln_arrays_release_pages(const kiln_arrays *arrays);

/* Each adds to `arrays`, and may borrow `content`. */
kiln_status kiln_arrays_add_npy(kiln_arrays *arrays, const char *name, kiln_bytes content,
                                kiln_error *err);
kiln_status kiln_arrays_add_npz(kiln_arrays *arrays, kiln_bytes content, kiln_error *err);

/* A place in Polygraphy's JSON: any number of feeds and of lists of feeds, one after another. */
typedef struct {
    kiln_bytes rest;
    bool is_in_list;
} kiln_json_feeds;

/* Adds the next feed's arrays, or sets `is_over`. */
kiln_status kiln_arrays_add_json_feed(kiln_arrays *arrays, kiln_json_feeds *feeds, bool *is_over,
                                      kiln_error *err);

/* Fills `tensor`, whose type and shape are set, with the elements from `first` on in row-major
 * order. Fails on a value that the tensor's type cannot hold. */
kiln_status kiln_array_copy(const kiln_array *array, size_t first, kiln_tensor *tensor,
                            kiln_error *err);

#endif
