/* Reading model files. */
#include <sys/mman.h>

#include "common/files.h"
#include "passes/io/libonnx.h"
#include "passes/io/proto.h"
#include "passes/weight_file.h"

enum { MAX_EXTERNAL_FILES = 16384, MAX_EXTERNAL_GIB = 256 };

/* A parsed file, whose large tensors point into the mapping. */
typedef struct {
    kiln_bytes mapping;
    Onnx__ModelProto *proto;
    kiln_tensor_protos tensors;
} parsed_file;

static kiln_status parse_file(const char *path, kiln_arena *arena, parsed_file *file,
                              kiln_error *err)
{
    if (kiln_file_map(path, &file->mapping, err) != KILN_OK)
        return kiln_diagnose_path(path, err);
    if (kiln_proto_unpack(file->mapping, arena, &file->proto, &file->tensors, err) == KILN_OK)
        return KILN_OK;
    kiln_diagnose_content(file->mapping, err);
    return kiln_fail_within(err, "cannot read %s", path);
}

static void close_file(parsed_file *file)
{
    kiln_file_unmap(&file->mapping);
    free(file->tensors.items);
}

typedef struct {
    kiln_map names;
    uint64_t size_bytes;
} files_seen;

/* With a `path`, the model's, it also checks that the tensor's bytes are there. */
static kiln_status list_file_of(const char *path, const Onnx__TensorProto *tensor, files_seen *seen,
                                kiln_paths *files, kiln_error *err)
{
    kiln_external_range range;
    kiln_bytes mapping = {0}, data;
    KILN_TRY(kiln_external_range_of(tensor, &range, err));
    if (path)
        KILN_TRY(kiln_external_map(path, tensor, &range, &mapping, &data, err));
    size_t file_bytes = mapping.size_bytes;
    kiln_file_unmap(&mapping);
    if (kiln_map_get(&seen->names, range.location))
        return KILN_OK;
    if (seen->names.count == MAX_EXTERNAL_FILES)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "it is past the limit of %d external files; save its weights in one",
                         MAX_EXTERNAL_FILES);
    if ((seen->size_bytes += file_bytes) > (uint64_t)MAX_EXTERNAL_GIB << 30)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "its external data is past the limit of %d GiB; split the model",
                         MAX_EXTERNAL_GIB);
    char *name = kiln_strdup(range.location);
    kiln_map_put(&seen->names, name, name);
    KILN_PUSH(*files, name);
    return KILN_OK;
}

static kiln_status list_files_of(const char *path, const parsed_file *file, kiln_paths *files,
                                 kiln_error *err)
{
    files_seen seen = {0};
    kiln_status status = KILN_OK;
    KILN_EACH (tensor, file->tensors)
        if (status == KILN_OK && kiln_tensor_is_external(*tensor))
            status = list_file_of(path, *tensor, &seen, files, err);
    kiln_map_free(&seen.names);
    return status;
}

static kiln_status check_external_files(const char *path, const parsed_file *file, kiln_error *err)
{
    kiln_paths files = {0};
    kiln_status status = list_files_of(path, file, &files, err);
    KILN_EACH (name, files)
        free(*name);
    free(files.items);
    return status;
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
    if (status == KILN_OK &&
        (check_external_files(path, &file, err) || load(*model, path, &file, err)))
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

static kiln_status list_files(const char *path, bool must_exist, kiln_paths *files, kiln_error *err)
{
    kiln_arena *arena = kiln_arena_create();
    parsed_file file = {0};
    kiln_status status = parse_file(path, arena, &file, err);
    if (status == KILN_OK && list_files_of(must_exist ? path : NULL, &file, files, err) != KILN_OK)
        status = kiln_fail_within(err, "cannot read %s", path);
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

kiln_status kiln_model_list_outputs(const char *path, kiln_arena *arena,
                                    kiln_declared_outputs *outputs, kiln_error *err)
{
    kiln_arena *parsed = kiln_arena_create();
    parsed_file file = {0};
    kiln_status status = parse_file(path, parsed, &file, err);
    for (size_t i = 0; status == KILN_OK && i < file.proto->graph->n_output; i++) {
        const Onnx__ValueInfoProto *info = file.proto->graph->output[i];
        kiln_declared_output output = {.name =
                                           kiln_arena_strdup(arena, info->name ? info->name : "")};
        if (info->type && info->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
            output.dtype = (kiln_dtype)info->type->tensor_type->elem_type;
        KILN_ARENA_PUSH(arena, *outputs, output);
    }
    close_file(&file);
    kiln_arena_destroy(parsed);
    return status;
}

const char *kiln_model_scratch(const kiln_model *model)
{
    return kiln_weights_folder(model->weights);
}

int64_t kiln_model_ir_version(const kiln_model *model)
{
    return model->origin->ir_version;
}
