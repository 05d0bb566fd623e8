/* Changes one field of a model, found by walking protobuf-c's descriptors. */
#include <math.h>
#include <string.h>

#include "fuzz/target.h"
#include "passes/io/proto.h"

typedef struct {
    const ProtobufCFieldDescriptor *field;
    char *value;
    size_t size_bytes;
    size_t *count, index; /* Of the list that it is in, if any. */
} place;

typedef KILN_VECTOR(place) places;

static size_t size_of(ProtobufCType type)
{
    return type == PROTOBUF_C_TYPE_BYTES ? sizeof(ProtobufCBinaryData)
           : type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_ENUM ||
                   type == PROTOBUF_C_TYPE_FLOAT
               ? 4
               : 8;
}

static void collect(ProtobufCMessage *message, places *all)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        place p = {field, (char *)message + field->offset, size_of(field->type), NULL, 0};
        void *quantifier = (char *)message + field->quantifier_offset;
        size_t count;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            p.count = quantifier;
            p.value = *(char **)p.value;
            count = *p.count;
        } else if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
            count = *(uint32_t *)quantifier == field->id;
        } else {
            count = field->quantifier_offset ? *(int *)quantifier != 0 : *(void **)p.value != NULL;
        }
        for (; p.index < count; p.index++, p.value += p.size_bytes) {
            KILN_PUSH(*all, p);
            if (field->type == PROTOBUF_C_TYPE_MESSAGE)
                collect(*(ProtobufCMessage **)p.value, all);
        }
    }
}

/* A place of the same field, or of any that holds the same type. */
static const place *pick_like(const places *all, const place *p, kiln_random *random)
{
    bool same_field = kiln_random_below(random, 4);
    const place *picked = p;
    size_t seen = 0;
    KILN_EACH (other, *all)
        if ((same_field ? other->field == p->field
                        : other->field->type == p->field->type &&
                              other->field->descriptor == p->field->descriptor) &&
            kiln_random_below(random, ++seen) == 0)
            picked = other;
    return picked;
}

static void change_number(const place *p, kiln_random *random)
{
    static const float floats[] = {0, 1, -1, 0.5F, 1e-40F, 3e38F, -INFINITY, NAN};
    char *at = p->value;
    size_t size_bytes = p->size_bytes;
    bool is_float = p->field->type == PROTOBUF_C_TYPE_FLOAT;
    if (p->field->type == PROTOBUF_C_TYPE_BYTES) {
        const ProtobufCBinaryData *bytes = (ProtobufCBinaryData *)p->value;
        is_float = kiln_random_below(random, 3) == 0;
        size_bytes = is_float ? 4 : 8;
        if (bytes->len < size_bytes)
            return;
        at = (char *)bytes->data + kiln_random_below(random, bytes->len / size_bytes) * size_bytes;
    }
    int64_t integer = fuzz_awkward_integer(random);
    const float *real = &floats[kiln_random_below(random, KILN_COUNT(floats))];
    memcpy(at, is_float ? (const void *)real : &integer, size_bytes);
}

static void change(const places *all, kiln_random *random, kiln_arena *arena)
{
    const place *p = &all->items[kiln_random_below(random, all->count)];
    const place *other = pick_like(all, p, random);
    size_t way = kiln_random_below(random, 6);
    if (p->count && way == 0) {
        memmove(p->value, p->value + p->size_bytes, (--*p->count - p->index) * p->size_bytes);
    } else if (p->field->type == PROTOBUF_C_TYPE_MESSAGE) { /* A copy: it may hold the place. */
        ProtobufCMessage *source = *(ProtobufCMessage **)other->value;
        uint8_t *bytes = kiln_arena_alloc(arena, protobuf_c_message_get_packed_size(source), 1);
        *(ProtobufCMessage **)p->value = kiln_proto_unpack_trusted(
            source->descriptor, (kiln_bytes){bytes, protobuf_c_message_pack(source, bytes)}, arena);
    } else if (p->field->type == PROTOBUF_C_TYPE_STRING) {
        *(const char **)p->value = way == 1 ? "" : *(const char **)other->value;
    } else if (way == 1) {
        memmove(p->value, other->value, p->size_bytes);
    } else {
        change_number(p, random);
    }
}

void fuzz_mutate_onnx(kiln_bytes input, kiln_random *random, kiln_buffer *changed)
{
    kiln_arena *arena = kiln_arena_create();
    Onnx__ModelProto *model;
    kiln_tensor_protos tensors = {0};
    kiln_error unreadable;
    input.data = kiln_arena_copy(arena, input.data, input.size_bytes, 1);
    if (kiln_proto_unpack(input, arena, &model, &tensors, &unreadable) == KILN_OK) {
        places all = {0};
        collect(&model->base, &all);
        if (all.count)
            change(&all, random, arena);
        onnx__model_proto__pack(
            model, kiln_buffer_extend(changed, onnx__model_proto__get_packed_size(model)));
        free(all.items);
    }
    free(tensors.items);
    kiln_arena_destroy(arena);
}
