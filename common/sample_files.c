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

/* Polygraphy's arrays are .npy files in base64. Other JSON, such as a configuration, has none. */
static bool is_polygraphy_file(const char *path)
{
    static const char npy_magic[] = "\"k05VTVBZ";
    kiln_bytes content;
    if (!kiln_path_has_suffix(path, ".json") ||
        kiln_file_map(path, &content, &(kiln_error){0}) != KILN_OK)
        return false;
    bool has_array = memmem(content.data, content.size_bytes, npy_magic, sizeof npy_magic - 1);
    kiln_file_unmap(&content);
    return has_array;
}

bool kiln_is_sample_file(const char *path)
{
    return kiln_path_has_suffix(path, ".npz") || kiln_path_has_suffix(path, ".npy") ||
           is_polygraphy_file(path);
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
        const char *path = kiln_arena_format(arena, "%s/%s", folder, name);
        bool is_folder = kiln_path_is_folder(path);
        if (is_folder && is_data_set(name))
            KILN_ARENA_PUSH(arena, sets.names, name);
        else if (!is_folder && kiln_is_sample_file(path))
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
                         "the folder %s holds no samples: no .npz, .npy, test_data_set_N or "
                         "Polygraphy's JSON; "
                         "prepare each input as the model takes it, and save it with numpy.savez",
                         folder);
    return KILN_OK;
}
