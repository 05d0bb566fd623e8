/* Writing model files. */
#include <fcntl.h>
#include <unistd.h>

#include "common/files.h"
#include "common/sha256.h"
#include "passes/io/proto.h"
#include "passes/weight_file.h"

/* Tools that load a model add to it, and protobuf stops at 2 GiB, so some room is left. */
enum { MAX_INLINE_BYTES = 1536 << 20, PAGE_BYTES = 4096, CHUNK_BYTES = 1 << 20 };

/* A file that protobuf-c can stream into. Small pieces are gathered. */
typedef struct {
    ProtobufCBuffer base;
    const kiln_model *model;
    kiln_new_file *file; /* Or NULL. */
    kiln_sha256 *hash;   /* Or NULL. */
    kiln_buffer pending;
    kiln_status status;
    kiln_error *err;
} sink;

static void put(sink *s, const void *data, size_t size_bytes)
{
    if (s->hash)
        kiln_sha256_update(s->hash, data, size_bytes);
    if (s->file && s->status == KILN_OK)
        s->status = kiln_new_file_append(s->file, data, size_bytes, s->err);
}

static void flush(sink *s)
{
    put(s, s->pending.data, s->pending.size_bytes);
    s->pending.size_bytes = 0;
}

static void append(ProtobufCBuffer *base, size_t size_bytes, const uint8_t *data)
{
    sink *s = (sink *)base;
    if (s->pending.size_bytes + size_bytes < CHUNK_BYTES) {
        kiln_buffer_append(&s->pending, data, size_bytes);
        return;
    }
    flush(s);
    put(s, data, size_bytes);
    kiln_model_release_pages(s->model);
}

static bool is_large(const Onnx__TensorProto *tensor)
{
    return tensor->has_raw_data && tensor->raw_data.len >= KILN_LARGE_CONSTANT_BYTES;
}

/* Each weight starts on a page, so that a runtime can map it. */
static void stream_weights(const kiln_export *export, sink *s)
{
    static const uint8_t zeros[PAGE_BYTES];
    KILN_EACH (tensor, export->tensors) {
        if (!is_large(*tensor))
            continue;
        size_t size_bytes = (*tensor)->raw_data.len;
        append(&s->base, size_bytes, (*tensor)->raw_data.data);
        append(&s->base, KILN_ROUND_UP(size_bytes, PAGE_BYTES) - size_bytes, zeros);
    }
}

static void stream_model(const kiln_export *export, sink *s)
{
    protobuf_c_message_pack_to_buffer(&export->proto.base, &s->base);
}

static kiln_status write_file(const kiln_export *export, const char *path,
                              void (*stream)(const kiln_export *, sink *), kiln_error *err)
{
    sink s = {.base = {append}, .model = export->model, .err = err};
    KILN_TRY(kiln_new_file_create(path, &s.file, err));
    stream(export, &s);
    flush(&s);
    if (s.status == KILN_OK)
        s.status = kiln_new_file_commit(s.file, err);
    kiln_new_file_destroy(s.file);
    kiln_buffer_free(&s.pending);
    return s.status;
}

/* The name is inside the model, so it cannot follow the name that a user later gives the model.
 * Taking it from the content lets any number of models share a folder. */
static const char *name_weights(const kiln_export *export)
{
    sink s = {.base = {append}, .model = export->model, .hash = kiln_sha256_create()};
    stream_weights(export, &s);
    flush(&s);
    kiln_digest digest = kiln_sha256_finish(s.hash);
    kiln_sha256_destroy(s.hash);
    kiln_buffer_free(&s.pending);
    return kiln_arena_format(export->arena, "%.16s.weights", kiln_digest_to_hex(&digest).text);
}

static kiln_status move_weights_out(kiln_export *export, const char *model_path, char **name,
                                    kiln_error *err)
{
    const char *location = name_weights(export);
    char *folder = kiln_path_parent(model_path);
    const char *path = kiln_arena_format(export->arena, "%s/%s", folder, location);
    free(folder);
    KILN_TRY(write_file(export, path, stream_weights, err));

    size_t offset = 0;
    KILN_EACH (tensor, export->tensors) {
        if (is_large(*tensor)) {
            kiln_tensor_make_external(*tensor, location, offset, export->arena);
            offset += KILN_ROUND_UP((*tensor)->raw_data.len, PAGE_BYTES);
        }
    }
    if (name)
        *name = kiln_strdup(location);
    return KILN_OK;
}

kiln_status kiln_model_write(const kiln_model *model, const char *path, char **weights_name,
                             kiln_error *err)
{
    kiln_export export = {.model = model, .arena = kiln_arena_create()};
    if (weights_name)
        *weights_name = NULL;
    kiln_status status = kiln_export_model(&export, err);
    if (status == KILN_OK && onnx__model_proto__get_packed_size(&export.proto) > MAX_INLINE_BYTES)
        status = move_weights_out(&export, path, weights_name, err);
    if (status == KILN_OK)
        status = write_file(&export, path, stream_model, err);
    kiln_arena_destroy(export.arena);
    return status;
}

kiln_status kiln_model_size_bytes(const kiln_model *model, double *bytes, kiln_error *err)
{
    kiln_export export = {.model = model, .arena = kiln_arena_create()};
    kiln_status status = kiln_export_model(&export, err);
    size_t size_bytes = status == KILN_OK ? onnx__model_proto__get_packed_size(&export.proto) : 0;
    bool is_split = size_bytes > MAX_INLINE_BYTES;
    KILN_EACH (tensor, export.tensors) /* Its padding, and the reference to it. */
        size_bytes += is_split && is_large(*tensor) ? 2 * PAGE_BYTES : 0;
    *bytes = (double)size_bytes;
    kiln_arena_destroy(export.arena);
    return status;
}

kiln_status kiln_model_pack_sketch(const kiln_model *model, bool for_inference, kiln_buffer *out,
                                   kiln_error *err)
{
    kiln_export export = {model, kiln_arena_create(), .for_inference = for_inference};
    kiln_status status = kiln_export_model(&export, err);
    KILN_EACH (tensor, export.tensors) {
        const char *file;
        size_t offset;
        if (is_large(*tensor) &&
            kiln_weights_locate(model->weights, (*tensor)->raw_data.data, &file, &offset))
            kiln_tensor_make_external(*tensor, file, offset, export.arena);
    }
    if (status == KILN_OK && onnx__model_proto__get_packed_size(&export.proto) > INT32_MAX)
        status = kiln_fail(err, KILN_ERR_FULL, "%s has no room for the model's weights",
                           kiln_model_scratch(model));
    if (status == KILN_OK)
        kiln_proto_pack(&export.proto.base, out);
    kiln_arena_destroy(export.arena);
    return status;
}

kiln_status kiln_model_write_sketch(const kiln_model *model, char **path, kiln_error *err)
{
    kiln_buffer bytes = {0};
    *path = kiln_format("%s/sketch-XXXXXX.onnx", kiln_model_scratch(model));
    kiln_status status = kiln_model_pack_sketch(model, false, &bytes, err);
    if (status == KILN_OK) {
        int fd = mkostemps(*path, (int)strlen(".onnx"), O_CLOEXEC);
        if (fd < 0 || !kiln_write_all(fd, bytes.data, bytes.size_bytes))
            status = kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", *path);
        if (fd >= 0)
            close(fd);
    }
    kiln_buffer_free(&bytes);
    if (status != KILN_OK) {
        free(*path);
        *path = NULL;
    }
    return status;
}
