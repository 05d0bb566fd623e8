/* Reading model files. */
#include <sys/mman.h>

#include "common/files.h"
#include "passes/io/libonnx.h"
#include "passes/io/proto.h"
#include "passes/weight_file.h"

enum { MAX_EXTERNAL_FILES = 16384 };

static bool has_at(kiln_bytes bytes, size_t offset, const char *text)
{
    size_t length = strlen(text);
    return bytes.size_bytes >= offset + length && memcmp(bytes.data + offset, text, length) == 0;
}

/* What a file that failed to parse most likely is, and what to do about it; or NULL. */
static const char *diagnose(kiln_bytes bytes)
{
    size_t blank = has_at(bytes, 0, "\xEF\xBB\xBF") ? 3 : 0;
    while (blank < bytes.size_bytes && bytes.data[blank] && strchr(" \t\r\n", bytes.data[blank]))
        blank++;
    if (!bytes.size_bytes)
        return "it is empty; download or export it again";
    if (has_at(bytes, 0, "version https://git-lfs"))
        return "it is a Git LFS pointer, not the model; run `git lfs pull`";
    if (has_at(bytes, blank, "<"))
        return "it is a saved web page, not an ONNX model; download the raw file";
    if (has_at(bytes, 0, "PK\3\4") || has_at(bytes, 0, "\x80\2"))
        return "it is a PyTorch checkpoint or other archive, not an ONNX model; export it with "
               "torch.onnx.export";
    if (has_at(bytes, 8, "{\""))
        return "it is a safetensors checkpoint, not an ONNX model; export the model to ONNX";
    if (has_at(bytes, 0, "\x1F\x8B"))
        return "it is compressed with gzip, not an ONNX model; unpack it";
    return NULL;
}

/* A parsed file, whose large tensors point into the mapping. */
typedef struct {
    kiln_bytes mapping;
    Onnx__ModelProto *proto;
    kiln_tensor_protos tensors;
} parsed_file;

static kiln_status parse_file(const char *path, kiln_arena *arena, parsed_file *file,
                              kiln_error *err)
{
    KILN_TRY(kiln_file_map(path, &file->mapping, err));
    if (kiln_proto_unpack(file->mapping, arena, &file->proto, &file->tensors, err) == KILN_OK)
        return KILN_OK;
    const char *diagnosis = diagnose(file->mapping);
    if (diagnosis)
        kiln_fail(err, KILN_ERR_INPUT, "%s", diagnosis);
    return kiln_fail_within(err, "cannot read %s", path);
}

static void close_file(parsed_file *file)
{
    kiln_file_unmap(&file->mapping);
    free(file->tensors.items);
}

/* `path` is NULL for a sketch, whose external data is the model's own weight file. */
static kiln_status load_external(kiln_model *model, const char *path, Onnx__TensorProto *tensor,
                                 kiln_error *err)
{
    kiln_external_range range;
    KILN_TRY(kiln_external_range_of(tensor, &range, err));
    if (path) {
        kiln_bytes mapping, data;
        KILN_TRY(kiln_external_map(path, tensor, &range, &mapping, &data, err));
        range.size_bytes = data.size_bytes;
        tensor->raw_data.data = kiln_model_store(model, data.data, data.size_bytes);
        kiln_file_unmap(&mapping);
    } else {
        tensor->raw_data.data =
            kiln_weights_at(model->weights, range.location, range.offset, range.size_bytes);
        if (!tensor->raw_data.data)
            return kiln_fail(err, KILN_ERR_INPUT, "there is no data at '%s'", range.location);
    }
    tensor->raw_data.len = range.size_bytes;
    tensor->has_raw_data = true;
    tensor->has_data_location = false;
    tensor->n_external_data = 0;
    return KILN_OK;
}

/* Gives every tensor data that the model owns, and builds the graph. */
static kiln_status load(kiln_model *model, const char *path, const parsed_file *file,
                        kiln_error *err)
{
    KILN_EACH (entry, file->tensors) {
        Onnx__TensorProto *tensor = *entry;
        if (kiln_tensor_is_external(tensor)) {
            KILN_TRY(load_external(model, path, tensor, err));
        } else if ((uintptr_t)tensor->raw_data.data - (uintptr_t)file->mapping.data <
                   file->mapping.size_bytes) {
            tensor->raw_data.data =
                kiln_model_store(model, tensor->raw_data.data, tensor->raw_data.len);
            if (path)
                madvise((void *)file->mapping.data, file->mapping.size_bytes, MADV_DONTNEED);
        }
    }
    return kiln_import(model, file->proto, err);
}

kiln_status kiln_model_load_sketch(kiln_model *model, kiln_bytes bytes, kiln_error *err)
{
    parsed_file file = {.mapping = bytes};
    kiln_status status = kiln_proto_unpack(bytes, model->arena, &file.proto, &file.tensors, err);
    if (status == KILN_OK)
        status = load(model, NULL, &file, err);
    free(file.tensors.items);
    return status;
}

static kiln_model *create_model(const char *scratch)
{
    kiln_model *model = kiln_alloc(1, sizeof *model);
    model->arena = kiln_arena_create();
    model->weights = kiln_weights_create(scratch, NULL);
    return model;
}

static kiln_status keep_if_whole(kiln_model **model, kiln_status status)
{
    if (status != KILN_OK) {
        kiln_model_destroy(*model);
        *model = NULL;
    }
    return status;
}

kiln_status kiln_model_read(const char *path, const char *scratch, kiln_model **model,
                            kiln_error *err)
{
    parsed_file file = {0};
    *model = create_model(scratch);
    kiln_status status = parse_file(path, (*model)->arena, &file, err);
    if (status == KILN_OK && load(*model, path, &file, err) != KILN_OK)
        status = kiln_fail_within(err, "cannot read %s", path);
    close_file(&file);
    return keep_if_whole(model, status);
}

kiln_status kiln_model_parse(const char *text, const char *scratch, kiln_model **model,
                             kiln_error *err)
{
    kiln_buffer bytes = {0};
    *model = create_model(scratch);
    kiln_status status = kiln_libonnx_parse_model(text, &bytes, err);
    if (status == KILN_OK)
        status = kiln_model_load_sketch(*model, kiln_buffer_bytes(&bytes), err);
    kiln_buffer_free(&bytes);
    return keep_if_whole(model, status);
}

/* With a `path`, the model's, it also checks that the tensor's bytes are there. */
static kiln_status list_file_of(const char *path, const Onnx__TensorProto *tensor, kiln_map *seen,
                                kiln_paths *files, kiln_error *err)
{
    kiln_external_range range;
    kiln_bytes mapping, data;
    KILN_TRY(kiln_external_range_of(tensor, &range, err));
    if (path) {
        KILN_TRY(kiln_external_map(path, tensor, &range, &mapping, &data, err));
        kiln_file_unmap(&mapping);
    }
    if (kiln_map_get(seen, range.location))
        return KILN_OK;
    if (seen->count == MAX_EXTERNAL_FILES)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "it has more than %d external files; save its weights in one",
                         MAX_EXTERNAL_FILES);
    char *name = kiln_strdup(range.location);
    kiln_map_put(seen, name, name);
    KILN_PUSH(*files, name);
    return KILN_OK;
}

static kiln_status list_files(const char *path, bool must_exist, kiln_paths *files, kiln_error *err)
{
    kiln_arena *arena = kiln_arena_create();
    parsed_file file = {0};
    kiln_map seen = {0};
    kiln_status status = parse_file(path, arena, &file, err);
    KILN_EACH (tensor, file.tensors)
        if (status == KILN_OK && kiln_tensor_is_external(*tensor) &&
            list_file_of(must_exist ? path : NULL, *tensor, &seen, files, err) != KILN_OK)
            status = kiln_fail_within(err, "cannot read %s", path);
    kiln_map_free(&seen);
    close_file(&file);
    kiln_arena_destroy(arena);
    return status;
}

kiln_status kiln_model_list_external_files(const char *path, kiln_paths *files, kiln_error *err)
{
    return list_files(path, true, files, err);
}

kiln_status kiln_model_name_external_files(const char *path, kiln_paths *files, kiln_error *err)
{
    return list_files(path, false, files, err);
}

const char *kiln_model_scratch(const kiln_model *model)
{
    return kiln_weights_folder(model->weights);
}
