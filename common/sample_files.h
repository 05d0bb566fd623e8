/* Which files of a folder are samples. Clients send these and no others, and jobs read them. */
#ifndef KILN_COMMON_SAMPLE_FILES_H
#define KILN_COMMON_SAMPLE_FILES_H

#include <stdbool.h>
#include <stdint.h>

#include "common/arena.h"
#include "common/error.h"

#define KILN_MAX_SAMPLE_BYTES ((uint64_t)64 << 30)

typedef struct {
    /* If set, each name is a folder of input_K.pb, and "." is the listed folder itself. Otherwise
     * each is a file that kiln_is_sample_file takes. */
    bool are_data_sets;
    KILN_VECTOR(const char *) names;
} kiln_sample_files;

/* Is it an .npz, an .npy, or JSON that Polygraphy saved? */
bool kiln_is_sample_file(const char *path);

/* Lists them in natural order, into `arena`. Fails if there are none. */
kiln_status kiln_sample_files_list(const char *folder, kiln_arena *arena, kiln_sample_files *files,
                                   kiln_error *err);

/* The path of a data set's input_K.pb, in `arena`; or NULL if there is no such file. */
const char *kiln_data_set_input(const char *folder, size_t index, kiln_arena *arena);

#endif
