#include "common/sample_files.h"

#include <dirent.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static bool is_data_set(const char *name)
{
    return strncmp(name, "test_data_set_", 14) == 0;
}

static bool is_array_file(const char *name)
{
    return kiln_path_has_suffix(name, ".npz") || kiln_path_has_suffix(name, ".npy");
}

const char *kiln_data_set_input(const char *folder, size_t index, kiln_arena *arena)
{
    const char *path = kiln_arena_format(arena, "%s/input_%zu.pb", folder, index);
    return access(path, F_OK) == 0 ? path : NULL;
}

kiln_status kiln_sample_files_list(const char *folder, kiln_arena *arena, kiln_sample_files *files,
                                   kiln_error *err)
{
    kiln_sample_files sets = {.are_data_sets = true}, arrays = {0};
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, versionsort);
    if (count < 0)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot list the folder %s", folder);
    for (int i = 0; i < count; i++) {
        const char *name = kiln_arena_strdup(arena, entries[i]->d_name);
        bool is_folder = kiln_path_is_folder(kiln_arena_format(arena, "%s/%s", folder, name));
        if (is_folder && is_data_set(name))
            KILN_ARENA_PUSH(arena, sets.names, name);
        else if (!is_folder && is_array_file(name))
            KILN_ARENA_PUSH(arena, arrays.names, name);
        free(entries[i]);
    }
    free(entries);

    /* ONNX's data sets lie beside the model, among files of any kind. */
    if (!sets.names.count && !arrays.names.count && kiln_data_set_input(folder, 0, arena))
        KILN_ARENA_PUSH(arena, sets.names, ".");
    *files = sets.names.count ? sets : arrays;
    if (!files->names.count)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "the folder %s holds no samples: no .npz, .npy or test_data_set_N; "
                         "prepare each input as the model takes it, and save it with numpy.savez",
                         folder);
    return KILN_OK;
}
