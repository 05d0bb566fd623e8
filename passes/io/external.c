/* Tensors whose data is in another file. */
#include <ctype.h>
#include <errno.h>

#include "common/files.h"
#include "passes/io/proto.h"

static const char *name_of(const Onnx__TensorProto *tensor)
{
    return tensor->name ? tensor->name : "";
}

bool kiln_tensor_is_external(const Onnx__TensorProto *tensor)
{
    return tensor->has_data_location &&
           tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
}

static bool parse_size(const char *text, size_t *size)
{
    char *end;
    errno = 0;
    *size = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && !errno;
}

kiln_status kiln_external_range_of(const Onnx__TensorProto *tensor, kiln_external_range *range,
                                   kiln_error *err)
{
    *range = (kiln_external_range){.location = ""};
    for (size_t i = 0; i < tensor->n_external_data; i++) {
        const char *key = tensor->external_data[i]->key, *value = tensor->external_data[i]->value;
        if (!key || !value)
            continue;
        bool is_size = strcmp(key, "length") == 0;
        if (strcmp(key, "location") == 0)
            range->location = value;
        else if ((is_size || strcmp(key, "offset") == 0) &&
                 !parse_size(value, is_size ? &range->size_bytes : &range->offset))
            return kiln_fail(err, KILN_ERR_INPUT, "the external data of '%s' has the %s '%s'",
                             name_of(tensor), key, value);
    }
    /* The runtime reads a location with this mark as an address in its own memory. */
    if (!kiln_path_stays_inside(range->location) || strstr(range->location, "_ORT_MEM_ADDR_"))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "the external data of '%s' is at '%s', outside the model's folder; save "
                         "the model with its weights beside it",
                         name_of(tensor), range->location);
    while (strncmp(range->location, "./", 2) == 0)
        range->location += 1 + strspn(range->location + 1, "/");

    /* With no length, or one of 0, the data runs as far as its shape says, or else to the end of
     * the file. */
    size_t count, element_bytes = kiln_dtype_size((kiln_dtype)tensor->data_type);
    range->has_size = range->size_bytes > 0;
    if (!range->has_size && kiln_dims_checked_count(tensor->dims, tensor->n_dims, &count)) {
        range->size_bytes = count * element_bytes;
        range->has_size = element_bytes || !count;
    }
    return KILN_OK;
}

static bool lies_under(const char *real_path, const char *folder)
{
    char *real = realpath(folder, NULL);
    size_t length = real ? strlen(real) : 0;
    bool under =
        real && strncmp(real_path, real, length) == 0 && (real_path[length] == '/' || length == 1);
    free(real);
    return under;
}

/* A link may lead within the model's folder, or to where the model's own link leads: that is how a
 * Hugging Face cache is laid out. */
static bool belongs_to_model(const char *path, const char *model_path, const char *folder)
{
    char *real = realpath(path, NULL), *real_model = realpath(model_path, NULL);
    char *real_folder = real_model ? kiln_path_parent(real_model) : NULL;
    bool belongs =
        real && (lies_under(real, folder) || (real_folder && lies_under(real, real_folder)));
    free(real);
    free(real_model);
    free(real_folder);
    return belongs;
}

kiln_status kiln_external_map(const char *model_path, const Onnx__TensorProto *tensor,
                              const kiln_external_range *range, kiln_bytes *mapping,
                              kiln_bytes *data, kiln_error *err)
{
    char *folder = kiln_path_parent(model_path);
    char *path = kiln_format("%s/%s", folder, range->location);
    kiln_status status = kiln_file_map(path, mapping, err);
    size_t size_bytes = mapping->size_bytes;
    if (status != KILN_OK)
        kiln_fail_within(err, "the external weights of '%s' must be beside it", name_of(tensor));
    else if (!belongs_to_model(path, model_path, folder))
        status = kiln_fail(err, KILN_ERR_INPUT,
                           "its external data %s is a link to outside the model's folder; copy it "
                           "there",
                           path);
    else if (size_bytes < 1024 && memmem(mapping->data, size_bytes, "version https://git-lfs", 23))
        status = kiln_fail(err, KILN_ERR_INPUT,
                           "its external data %s is a Git LFS pointer; run `git lfs pull`", path);
    else if (range->offset > size_bytes || range->size_bytes > size_bytes - range->offset)
        status =
            kiln_fail(err, KILN_ERR_INPUT,
                      "its external data %s is cut short: '%s' needs %zu bytes at %zu, and the "
                      "file has %zu; download or export it again",
                      path, name_of(tensor), range->size_bytes, range->offset, size_bytes);
    else
        *data = (kiln_bytes){mapping->data + range->offset,
                             range->has_size ? range->size_bytes : size_bytes - range->offset};
    if (status != KILN_OK)
        kiln_file_unmap(mapping);
    free(path);
    free(folder);
    return status;
}

void kiln_tensor_make_external(Onnx__TensorProto *tensor, const char *location, size_t offset,
                               kiln_arena *arena)
{
    char *pairs[][2] = {
        {"location", (char *)location},
        {"offset", kiln_arena_format(arena, "%zu", offset)},
        {"length", kiln_arena_format(arena, "%zu", tensor->raw_data.len)},
    };
    tensor->n_external_data = KILN_COUNT(pairs);
    tensor->external_data = kiln_arena_alloc(arena, KILN_COUNT(pairs), sizeof(void *));
    for (size_t i = 0; i < KILN_COUNT(pairs); i++) {
        Onnx__StringStringEntryProto entry = ONNX__STRING_STRING_ENTRY_PROTO__INIT;
        entry.key = pairs[i][0];
        entry.value = pairs[i][1];
        tensor->external_data[i] = kiln_arena_copy(arena, &entry, 1, sizeof entry);
    }
    tensor->has_raw_data = false;
    tensor->has_data_location = true;
    tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
}
