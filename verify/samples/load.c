/* Tells the forms of samples apart: files by their first bytes, folders by what is in them. */
#include "verify/samples/load.h"

#include <string.h>
#include <sys/stat.h>

#include "common/files.h"
#include "common/text.h"
#include "verify/encoded.h"

static bool starts_with(kiln_bytes content, const char *magic)
{
    return content.size_bytes >= strlen(magic) && memcmp(content.data, magic, strlen(magic)) == 0;
}

static bool looks_like_json(kiln_bytes content)
{
    content = kiln_text_skip_mark(content);
    size_t at = 0;
    while (at < content.size_bytes && content.data[at] <= ' ')
        at++;
    return at < content.size_bytes && (content.data[at] == '[' || content.data[at] == '{');
}

static kiln_status load_json(const kiln_loader *loader, const kiln_arrays *file, kiln_bytes content,
                             kiln_error *err)
{
    kiln_json_feeds feeds = {0};
    kiln_status status = kiln_text_decode(content, &feeds.rest, err);
    bool is_over = false;
    for (size_t index = 0; status == KILN_OK && !is_over; index++) {
        kiln_arrays arrays = kiln_arrays_create(loader->scratch);
        if (kiln_arrays_add_json_feed(&arrays, &feeds, &is_over, err) ||
            (!is_over && kiln_cut_samples(loader, &arrays, true, err)))
            status = kiln_fail_within(err, "feed %zu", index);
        kiln_arrays_free(&arrays);
        kiln_arrays_release_pages(file);
    }
    return status;
}

static kiln_status load_content(const kiln_loader *loader, kiln_arrays *arrays, const char *path,
                                bool whole, kiln_error *err)
{
    kiln_bytes content;
    KILN_TRY(kiln_arrays_map(arrays, path, &content, err));
    if (starts_with(content, "PK"))
        KILN_TRY(kiln_arrays_add_npz(arrays, content, err));
    else if (starts_with(content, "\x93NUMPY"))
        KILN_TRY(kiln_arrays_add_npy(arrays, "", content, err));
    else if (looks_like_json(content))
        return load_json(loader, arrays, content, err);
    else if (starts_with(content, "version https://git-lfs"))
        return kiln_fail(err, KILN_ERR_INPUT, "it is a Git LFS pointer; run `git lfs pull`");
    else if (kiln_path_has_suffix(path, ".pb"))
        return kiln_fail(
            err, KILN_ERR_INPUT,
            "it is one tensor; give the folder that holds the test_data_set_N folders");
    else
        return kiln_fail(err, KILN_ERR_INPUT, "it is %s; save samples with numpy.savez",
                         !content.size_bytes            ? "empty"
                         : starts_with(content, "\x80") ? "a Python pickle, which Kiln never loads"
                                                        : "not .npz, .npy or Polygraphy's JSON");
    return kiln_cut_samples(loader, arrays, whole, err);
}

static kiln_status load_file(const kiln_loader *loader, const char *path, bool whole,
                             kiln_error *err)
{
    kiln_arrays arrays = kiln_arrays_create(loader->scratch);
    kiln_status status = load_content(loader, &arrays, path, whole, err);
    kiln_arrays_free(&arrays);
    return status;
}

static kiln_status read_tensor(kiln_bytes content, kiln_arena *arena, kiln_array *array,
                               kiln_error *err)
{
    const Onnx__TensorProto *proto;
    KILN_TRY(kiln_tensor_proto_parse(content, arena, &proto, err));
    *array = (kiln_array){.name = proto->name ? proto->name : "",
                          .stored.dtype = (kiln_dtype)proto->data_type};
    kiln_tensor *tensor = &array->stored;
    for (; (size_t)tensor->rank < proto->n_dims; tensor->rank++)
        tensor->dims[tensor->rank] = proto->dims[tensor->rank];
    tensor->data = kiln_arena_alloc(arena, kiln_tensor_size_bytes(tensor), 1);
    return kiln_tensor_proto_copy(proto, tensor->data, kiln_tensor_size_bytes(tensor), err);
}

/* Reads input_0.pb, input_1.pb and so on. They go by position unless their names are the inputs'.
 */
static kiln_status add_test_data(kiln_arrays *arrays, const kiln_loader *loader, const char *folder,
                                 kiln_error *err)
{
    const kiln_inputs *inputs = loader->inputs;
    for (size_t i = 0;; i++) {
        const char *path = kiln_data_set_input(folder, i, arrays->arena);
        if (!path)
            return KILN_OK;
        kiln_bytes content;
        KILN_TRY(kiln_arrays_map(arrays, path, &content, err));
        kiln_array array = {
            .name = "",
            .stored = {KILN_UINT8, 1, {(int64_t)content.size_bytes}, (void *)content.data},
            .is_encoded = i < inputs->count && inputs->items[i].is_encoded};
        if (!array.is_encoded && read_tensor(content, arrays->arena, &array, err) != KILN_OK)
            return kiln_fail_within(err, "%s", kiln_path_name(path));

        bool is_named =
            kiln_inputs_find(inputs, array.name) || kiln_inputs_find(&loader->optional, array.name);
        if (!is_named && i < inputs->count)
            array.name = inputs->items[i].value->name;
        KILN_ARENA_PUSH(arrays->arena, arrays->list, array);
    }
}

static kiln_status load_test_data(const kiln_loader *loader, const char *folder, kiln_error *err)
{
    kiln_arrays arrays = kiln_arrays_create(loader->scratch);
    kiln_status status = add_test_data(&arrays, loader, folder, err);
    if (status == KILN_OK)
        status = kiln_cut_samples(loader, &arrays, true, err);
    kiln_arrays_free(&arrays);
    return status;
}

static kiln_status load_folder(const kiln_loader *loader, const char *folder, kiln_arena *arena,
                               kiln_error *err)
{
    kiln_sample_files files;
    KILN_TRY(kiln_sample_files_list(folder, arena, &files, err));
    KILN_EACH (name, files.names) {
        const char *path = kiln_arena_format(arena, "%s/%s", folder, *name);
        if (files.are_data_sets ? load_test_data(loader, path, err)
                                : load_file(loader, path, true, err))
            return kiln_fail_within(err, "samples %s", *name);
    }
    return KILN_OK;
}

kiln_status kiln_load_samples(const kiln_loader *loader, const char *path, kiln_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot open the samples %s", path);
    if (!S_ISDIR(info.st_mode))
        return load_file(loader, path, false, err) == KILN_OK
                   ? KILN_OK
                   : kiln_fail_within(err, "samples %s", kiln_path_name(path));
    kiln_arena *arena = kiln_arena_create();
    kiln_status status = load_folder(loader, path, arena, err);
    kiln_arena_destroy(arena);
    return status;
}
