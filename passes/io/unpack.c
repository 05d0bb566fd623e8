/* From bytes to messages.
 *
 * protobuf-c recurses without a limit and copies every field. So the bytes are first walked against
 * the schema and copied without the large tensors' data, which a stub stands in for. */

#include "passes/io/proto.h"
#include "passes/weight_file.h"

enum {
    MAX_DEPTH = 100,
    MAX_MESSAGES = 32 * KILN_MAX_NODES,
    MAX_NAME_BYTES = 64 * 1024,

    FLOAT_DATA_FIELD = 4,
    RAW_DATA_FIELD = 9,
    DATA_LOCATION_FIELD = 14,
    STUB_LOCATION = 77, /* A data_location that ONNX does not use. */
    LENGTH_BYTES = 5,
};

typedef struct {
    uint64_t offset, size_bytes;
} stub;

typedef struct {
    const uint8_t *start;
    kiln_buffer skeleton;
    size_t node_count, message_count;
    kiln_error *err;
} scanner;

typedef struct {
    uint32_t number;
    bool is_delimited;
    const uint8_t *start, *tag_end, *content, *end;
} wire_field;

static bool read_varint(const uint8_t **at, const uint8_t *end, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && *at < end; shift += 7) {
        uint8_t byte = *(*at)++;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static kiln_status read_field(scanner *s, const uint8_t *at, const uint8_t *end, wire_field *field)
{
    uint64_t tag, size_bytes = 0, ignored;
    field->start = at;
    bool whole = read_varint(&at, end, &tag);
    field->tag_end = at;
    field->number = (uint32_t)(tag >> 3);
    field->is_delimited = (tag & 7) == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;

    if (field->is_delimited)
        whole = whole && read_varint(&at, end, &size_bytes);
    else if ((tag & 7) == PROTOBUF_C_WIRE_TYPE_VARINT)
        whole = whole && read_varint(&at, end, &ignored);
    else if ((tag & 7) == PROTOBUF_C_WIRE_TYPE_64BIT || (tag & 7) == PROTOBUF_C_WIRE_TYPE_32BIT)
        size_bytes = (tag & 7) == PROTOBUF_C_WIRE_TYPE_64BIT ? 8 : 4;
    else
        field->number = 0;

    size_t position = (size_t)(field->start - s->start);
    if (whole && (!field->number || tag > UINT32_MAX))
        return kiln_fail(s->err, KILN_ERR_INPUT,
                         "it is damaged or not an ONNX model: byte %zu is no protobuf; download or "
                         "export it again",
                         position);
    if (!whole || size_bytes > (size_t)(end - at))
        return kiln_fail(
            s->err, KILN_ERR_INPUT,
            "it is cut short or not an ONNX model: the field at byte %zu runs past the "
            "end; download or export it again",
            position);
    field->content = at;
    field->end = at + size_bytes;
    return KILN_OK;
}

static kiln_status check_name(scanner *s, const ProtobufCFieldDescriptor *schema,
                              const wire_field *field)
{
    if (strcmp(schema->name, "name") != 0 && strcmp(schema->name, "input") != 0 &&
        strcmp(schema->name, "output") != 0)
        return KILN_OK;
    size_t size_bytes = (size_t)(field->end - field->content);
    if (size_bytes > MAX_NAME_BYTES)
        return kiln_fail(s->err, KILN_ERR_LIMIT,
                         "a name of %zu bytes is past the limit of %d; shorten it", size_bytes,
                         MAX_NAME_BYTES);
    if (memchr(field->content, 0, size_bytes))
        return kiln_fail(s->err, KILN_ERR_INPUT, "a name holds a NUL character");
    return KILN_OK;
}

static void append_stub(scanner *s, const wire_field *field)
{
    stub place = {(uint64_t)(field->content - s->start), (uint64_t)(field->end - field->content)};
    const uint8_t head[] = {DATA_LOCATION_FIELD << 3, STUB_LOCATION,
                            RAW_DATA_FIELD << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED,
                            sizeof place};
    kiln_buffer_append(&s->skeleton, head, sizeof head);
    kiln_buffer_append(&s->skeleton, &place, sizeof place);
}

static kiln_status scan_message(scanner *s, const ProtobufCMessageDescriptor *descriptor,
                                const uint8_t *at, const uint8_t *end, int depth);

/* The new length is known only afterwards, so it is written padded to a fixed width. */
static kiln_status scan_child(scanner *s, const ProtobufCMessageDescriptor *descriptor,
                              const wire_field *field, int depth)
{
    if (depth > MAX_DEPTH)
        return kiln_fail(s->err, KILN_ERR_LIMIT,
                         "it nests past the limit of %d messages; flatten its subgraphs",
                         MAX_DEPTH);
    s->node_count += descriptor == &onnx__node_proto__descriptor;
    if (s->node_count > KILN_MAX_NODES || ++s->message_count > MAX_MESSAGES)
        return kiln_fail(s->err, KILN_ERR_LIMIT,
                         "it is past the limit of %d nodes or %d messages; split the model",
                         KILN_MAX_NODES, MAX_MESSAGES);

    kiln_buffer_append(&s->skeleton, field->start, (size_t)(field->tag_end - field->start));
    kiln_buffer_extend(&s->skeleton, LENGTH_BYTES);
    size_t start = s->skeleton.size_bytes;
    KILN_TRY(scan_message(s, descriptor, field->content, field->end, depth));

    size_t length = s->skeleton.size_bytes - start;
    uint8_t *prefix = (uint8_t *)s->skeleton.data + start - LENGTH_BYTES;
    for (int i = 0; i < LENGTH_BYTES; i++)
        prefix[i] = (uint8_t)((length >> 7 * i & 0x7F) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
    return KILN_OK;
}

static kiln_status scan_message(scanner *s, const ProtobufCMessageDescriptor *descriptor,
                                const uint8_t *at, const uint8_t *end, int depth)
{
    wire_field field = {0}, data = {0};
    for (; at < end; at = field.end) {
        KILN_TRY(read_field(s, at, end, &field));
        const ProtobufCFieldDescriptor *schema =
            field.is_delimited ? protobuf_c_message_descriptor_get_field(descriptor, field.number)
                               : NULL;
        if (schema && schema->type == PROTOBUF_C_TYPE_MESSAGE) {
            KILN_TRY(scan_child(s, schema->descriptor, &field, depth + 1));
            continue;
        }
        if (schema && schema->type == PROTOBUF_C_TYPE_STRING)
            KILN_TRY(check_name(s, schema, &field));

        /* Packed floats are laid out just as raw data is. */
        if (schema && descriptor == &onnx__tensor_proto__descriptor && !data.start &&
            (field.number == RAW_DATA_FIELD || field.number == FLOAT_DATA_FIELD) &&
            field.end - field.content >= KILN_LARGE_CONSTANT_BYTES)
            data = field;
        else
            kiln_buffer_append(&s->skeleton, field.start, (size_t)(field.end - field.start));
    }
    if (data.start)
        append_stub(s, &data);
    return KILN_OK;
}

static void collect_tensors(ProtobufCMessage *message, kiln_tensor_protos *tensors)
{
    const ProtobufCMessageDescriptor *descriptor = message->descriptor;
    if (descriptor == &onnx__tensor_proto__descriptor) {
        KILN_PUSH(*tensors, (Onnx__TensorProto *)message);
        return;
    }
    for (unsigned i = 0; i < descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &descriptor->fields[i];
        /* Only types use oneof, and they hold no tensors. */
        if (field->type != PROTOBUF_C_TYPE_MESSAGE || field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
            continue;
        ProtobufCMessage **children = (ProtobufCMessage **)((char *)message + field->offset);
        size_t count = *children != NULL;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            count = *(size_t *)((char *)message + field->quantifier_offset);
            children = *(ProtobufCMessage ***)children;
        }
        for (size_t j = 0; j < count; j++)
            collect_tensors(children[j], tensors);
    }
}

/* A file can imitate a stub, so its range is checked. */
static bool resolve_stub(Onnx__TensorProto *tensor, kiln_bytes bytes)
{
    stub place;
    if (!tensor->has_data_location || (int)tensor->data_location != STUB_LOCATION)
        return true;
    if (tensor->raw_data.len != sizeof place)
        return false;
    memcpy(&place, tensor->raw_data.data, sizeof place);
    if (place.offset > bytes.size_bytes || place.size_bytes > bytes.size_bytes - place.offset)
        return false;
    tensor->raw_data =
        (ProtobufCBinaryData){place.size_bytes, (uint8_t *)bytes.data + place.offset};
    tensor->has_data_location = false;
    return true;
}

static void *allocate(void *arena, size_t size_bytes)
{
    return kiln_arena_alloc(arena, size_bytes, 1);
}

static void keep(void *arena, void *block)
{
    (void)arena, (void)block;
}

ProtobufCMessage *kiln_proto_unpack_trusted(const ProtobufCMessageDescriptor *descriptor,
                                            kiln_bytes bytes, kiln_arena *arena)
{
    ProtobufCAllocator allocator = {allocate, keep, arena};
    return protobuf_c_message_unpack(descriptor, &allocator, bytes.size_bytes, bytes.data);
}

void kiln_proto_pack(const ProtobufCMessage *message, kiln_buffer *out)
{
    protobuf_c_message_pack(message,
                            kiln_buffer_extend(out, protobuf_c_message_get_packed_size(message)));
}

kiln_status kiln_proto_unpack(kiln_bytes bytes, kiln_arena *arena, Onnx__ModelProto **model,
                              kiln_tensor_protos *tensors, kiln_error *err)
{
    if (bytes.size_bytes > INT32_MAX)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "it is over protobuf's limit of 2 GiB; save it with external data");
    const ProtobufCMessageDescriptor *descriptor = &onnx__model_proto__descriptor;
    scanner s = {.start = bytes.data, .err = err};
    kiln_status status = scan_message(&s, descriptor, bytes.data, bytes.data + bytes.size_bytes, 0);
    *model = status != KILN_OK ? NULL
                               : (Onnx__ModelProto *)kiln_proto_unpack_trusted(
                                     descriptor, kiln_buffer_bytes(&s.skeleton), arena);
    kiln_buffer_free(&s.skeleton);
    KILN_TRY(status);
    if (!*model || !(*model)->graph)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "it is not an ONNX model: it has no graph; download or export it again");
    if (!(*model)->n_opset_import)
        return kiln_fail(
            err, KILN_ERR_INPUT,
            "it is cut short or too old: it names no opset; download or export it again");

    collect_tensors(&(*model)->base, tensors);
    KILN_EACH (tensor, *tensors)
        if (!resolve_stub(*tensor, bytes))
            return kiln_fail(err, KILN_ERR_INPUT, "a tensor has an unknown data location");
    return KILN_OK;
}
