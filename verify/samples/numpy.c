/* NumPy's .npy and .npz files. */
#include <ctype.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zip.h>

#include "common/files.h"
#include "verify/samples/array.h"
#include "verify/spool.h"

enum {
    MAX_HEADER_BYTES = 64 * 1024,
    MAX_ARRAYS = 16384,
    MAX_HEAP_BYTES = 8 << 20, /* What one archive may inflate into memory. The rest goes to disk. */
};

/* The text after `'key':` in the header, which is a Python dictionary; or "". */
static const char *header_value(const char *header, const char *key)
{
    for (const char *at = header; (at = strstr(at, key)); at++) {
        const char *after = at + strlen(key);
        if (*after == '\'' || *after == '"')
            return after + 1 + strspn(after + 1, ": ");
    }
    return "";
}

static kiln_dtype dtype_of(const char *code)
{
    static const struct {
        const char *code;
        kiln_dtype dtype;
    } table[] = {
        {"f4", KILN_FLOAT32},  {"f8", KILN_FLOAT64}, {"f2", KILN_FLOAT16}, {"b1", KILN_BOOL},
        {"i1", KILN_INT8},     {"i2", KILN_INT16},   {"i4", KILN_INT32},   {"i8", KILN_INT64},
        {"u1", KILN_UINT8},    {"u2", KILN_UINT16},  {"u4", KILN_UINT32},  {"u8", KILN_UINT64},
        {"V2", KILN_BFLOAT16}, /* NumPy lacks the type, and saves that of ml_dtypes as 2 bytes. */
    };
    for (size_t i = 0; i < KILN_COUNT(table); i++)
        if (strncmp(code, table[i].code, 2) == 0 && !isdigit((unsigned char)code[2]))
            return table[i].dtype;
    return KILN_DTYPE_UNKNOWN;
}

static bool parse_shape(const char *text, kiln_tensor *tensor)
{
    if (*text++ != '(')
        return false;
    while (*(text += strspn(text, " ,L")) != ')') {
        if (!isdigit((unsigned char)*text) || tensor->rank == KILN_MAX_RANK)
            return false;
        char *end;
        tensor->dims[tensor->rank++] = strtoll(text, &end, 10); /* Saturates, and so overflows. */
        text = end;
    }
    size_t count;
    return kiln_dims_checked_count(tensor->dims, (size_t)tensor->rank, &count);
}

static kiln_status parse_header(const char *header, kiln_array *array, kiln_error *err)
{
    const char *type = header_value(header, "descr"),
               *order = header_value(header, "fortran_order");
    if (!*type || (*order != 'T' && *order != 'F'))
        return kiln_fail(err, KILN_ERR_INPUT, "its .npy header is damaged");
    if (!parse_shape(header_value(header, "shape"), &array->stored))
        return kiln_fail(err, KILN_ERR_INPUT, "its shape is damaged, or too large to be real");
    array->fortran_order = *order == 'T';

    if (*type++ == '[')
        return KILN_OK; /* Records. */
    array->big_endian = *type == '>';
    type += strspn(type, "<>|=");
    array->is_pickled = *type == 'O';
    array->stored.dtype = dtype_of(type);
    return KILN_OK;
}

kiln_status kiln_arrays_add_npy(kiln_arrays *arrays, const char *name, kiln_bytes content,
                                kiln_error *err)
{
    if (content.size_bytes < 12 || memcmp(content.data, "\x93NUMPY", 6) != 0)
        return kiln_fail(err, KILN_ERR_INPUT, "it is not a NumPy array");
    size_t length_bytes = content.data[6] == 1 ? 2 : 4, start = 8 + length_bytes, header_bytes = 0;
    memcpy(&header_bytes, content.data + 8, length_bytes);
    if (header_bytes > MAX_HEADER_BYTES || header_bytes > content.size_bytes - start)
        return kiln_fail(err, KILN_ERR_INPUT, "its .npy header is damaged or cut short");

    char *header = kiln_arena_alloc(arrays->arena, header_bytes + 1, 1);
    memcpy(header, content.data + start, header_bytes);
    kiln_array array = {.name = kiln_arena_strdup(arrays->arena, name)};
    KILN_TRY(parse_header(header, &array, err));

    size_t data_bytes = content.size_bytes - start - header_bytes;
    if (data_bytes < kiln_tensor_size_bytes(&array.stored))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "it is cut short: shape %s needs %zu bytes, and %zu are there",
                         kiln_dims_text(array.stored.dims, array.stored.rank).text,
                         kiln_tensor_size_bytes(&array.stored), data_bytes);
    array.stored.data = (void *)(content.data + start + header_bytes);
    KILN_ARENA_PUSH(arrays->arena, arrays->list, array);
    return KILN_OK;
}

static kiln_status inflate(zip_file_t *file, void *data, size_t size_bytes, kiln_error *err)
{
    if (zip_fread(file, data, size_bytes) != (zip_int64_t)size_bytes)
        return kiln_fail(err, KILN_ERR_INPUT, "it is damaged or cut short");
    return KILN_OK;
}

static kiln_status inflate_to_disk(kiln_arrays *arrays, zip_file_t *file, kiln_bytes *content,
                                   kiln_error *err)
{
    enum { CHUNK_BYTES = 1 << 20 };
    int fd;
    KILN_TRY(kiln_scratch_file_open(arrays->scratch, &fd, err));
    uint8_t *chunk = kiln_alloc(CHUNK_BYTES, 1);
    kiln_status status = KILN_OK;
    for (size_t done = 0; status == KILN_OK && done < content->size_bytes; done += CHUNK_BYTES) {
        size_t size_bytes = KILN_MIN((size_t)CHUNK_BYTES, content->size_bytes - done);
        status = inflate(file, chunk, size_bytes, err);
        if (status == KILN_OK && !kiln_write_all(fd, chunk, size_bytes))
            status = kiln_fail_errno(err, KILN_ERR_IO, "cannot inflate it in %s", arrays->scratch);
        kiln_arrays_release_pages(arrays);
    }
    if (status == KILN_OK) {
        content->data = mmap(NULL, content->size_bytes, PROT_READ, MAP_SHARED, fd, 0);
        if (content->data == MAP_FAILED)
            status = kiln_fail_errno(err, KILN_ERR_IO, "cannot map it");
        else
            KILN_ARENA_PUSH(arrays->arena, arrays->mappings, *content);
    }
    free(chunk);
    close(fd);
    return status;
}

static kiln_status read_member(kiln_arrays *arrays, zip_t *archive, const zip_stat_t *member,
                               bool to_disk, kiln_bytes *content, kiln_error *err)
{
    zip_file_t *file = zip_fopen_index(archive, member->index, 0);
    if (!file)
        return kiln_fail(err, KILN_ERR_INPUT, "%s", zip_strerror(archive));
    *content = (kiln_bytes){NULL, member->size};
    kiln_status status;
    if (to_disk && member->size) {
        status = inflate_to_disk(arrays, file, content, err);
    } else {
        void *data = kiln_arena_alloc(arrays->arena, member->size, 1);
        content->data = data;
        status = inflate(file, data, member->size, err);
    }
    /* The checksum is compared only on reading past the end. */
    uint8_t past_end;
    if (status == KILN_OK && zip_fread(file, &past_end, 1) != 0)
        status = kiln_fail(err, KILN_ERR_INPUT, "it is damaged: its checksum or size is wrong");
    zip_fclose(file);
    return status;
}

static bool is_array_name(const char *name)
{
    size_t length = strlen(name);
    return length > 4 && strcmp(name + length - 4, ".npy") == 0 &&
           strncmp(name, "__MACOSX/", 9) != 0;
}

static kiln_status check_sizes(zip_t *archive, kiln_error *err)
{
    zip_int64_t count = zip_get_num_entries(archive, 0);
    if (count > MAX_ARRAYS)
        return kiln_fail(
            err, KILN_ERR_LIMIT,
            "it is past the limit of %d arrays; stack the samples along their first axis",
            MAX_ARRAYS);
    uint64_t total_bytes = 0;
    for (zip_int64_t i = 0; i < count; i++) {
        zip_stat_t member;
        if (zip_stat_index(archive, (zip_uint64_t)i, 0, &member) != 0 ||
            !is_array_name(member.name))
            continue;
        if (member.size > KILN_MAX_SAMPLE_BYTES - total_bytes)
            return kiln_fail(err, KILN_ERR_LIMIT,
                             "it inflates past the limit of 64 GiB; use fewer samples");
        total_bytes += member.size;
    }
    return KILN_OK;
}

static kiln_status add_members(kiln_arrays *arrays, zip_t *archive, kiln_error *err)
{
    KILN_TRY(check_sizes(archive, err));
    zip_int64_t count = zip_get_num_entries(archive, 0);
    uint64_t total_bytes = 0;
    for (zip_int64_t i = 0; i < count; i++) {
        zip_stat_t member;
        if (zip_stat_index(archive, (zip_uint64_t)i, 0, &member) != 0)
            return kiln_fail(err, KILN_ERR_INPUT, "%s", zip_strerror(archive));
        if (!is_array_name(member.name))
            continue;
        char *name = kiln_arena_strdup(arrays->arena, member.name);
        name[strlen(name) - 4] = '\0';
        if (zip_name_locate(archive, member.name, 0) != i)
            return kiln_fail(err, KILN_ERR_INPUT, "it has two arrays named '%s'", name);
        total_bytes += member.size;

        kiln_bytes content;
        if (read_member(arrays, archive, &member, total_bytes > MAX_HEAP_BYTES, &content, err) ||
            kiln_arrays_add_npy(arrays, name, content, err))
            return kiln_fail_within(err, "array '%s'", name);
    }
    if (!arrays->list.count)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "it is a zip archive with no arrays; save samples with numpy.savez");
    return KILN_OK;
}

kiln_status kiln_arrays_add_npz(kiln_arrays *arrays, kiln_bytes content, kiln_error *err)
{
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *source = zip_source_buffer_create(content.data, content.size_bytes, 0, &error);
    zip_t *archive = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : NULL;
    kiln_status status;
    if (archive) {
        status = add_members(arrays, archive, err);
        zip_discard(archive);
    } else {
        status = kiln_fail(err, KILN_ERR_INPUT, "it is a damaged or truncated .npz (%s)",
                           zip_error_strerror(&error));
        zip_source_free(source);
    }
    zip_error_fini(&error);
    return status;
}
