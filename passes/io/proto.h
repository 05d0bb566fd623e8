/* The steps between ONNX's bytes, its protobuf messages and the IR. Private to passes/io. */
#ifndef KILN_PASSES_IO_PROTO_H
#define KILN_PASSES_IO_PROTO_H

#include <onnx-ml.pb-c.h>
#include <string.h>

#include "passes/onnx.h"

enum { KILN_MAX_NODES = 1000000 };

typedef KILN_VECTOR(Onnx__TensorProto *) kiln_tensor_protos;

static inline bool kiln_is_standard_domain(const char *domain)
{
    return !domain || !*domain || strcmp(domain, "ai.onnx") == 0;
}

/* unpack.c */

/* Parses a model into `arena`, behind the checks on depth and size. Large tensors are not copied:
 * their raw_data points into `bytes`. Appends every tensor in the model to `tensors`. */
kiln_status kiln_proto_unpack(kiln_bytes bytes, kiln_arena *arena, Onnx__ModelProto **model,
                              kiln_tensor_protos *tensors, kiln_error *err);

/* Parses bytes that Kiln made itself. */
ProtobufCMessage *kiln_proto_unpack_trusted(const ProtobufCMessageDescriptor *descriptor,
                                            kiln_bytes bytes, kiln_arena *arena);
void kiln_proto_pack(const ProtobufCMessage *message, kiln_buffer *out);

/* calls.c */

/* Refuses a model whose functions are recursive, or would take it past the limits once inlined. */
kiln_status kiln_check_calls(const Onnx__ModelProto *model, kiln_error *err);

/* diagnose.c */

/* For a model that would not open or parse: these replace `err` if they know a better cause. */
kiln_status kiln_diagnose_path(const char *path, kiln_error *err);
void kiln_diagnose_content(kiln_bytes bytes, kiln_error *err);

/* versions.c */

/* The earliest IR version that has functions with overloads and all the types of that opset. */
int64_t kiln_ir_version_for(int64_t opset);

/* external.c */

typedef struct {
    const char *location;
    size_t offset, size_bytes;
    bool has_size;
} kiln_external_range;

bool kiln_tensor_is_external(const Onnx__TensorProto *tensor);
kiln_status kiln_external_range_of(const Onnx__TensorProto *tensor, kiln_external_range *range,
                                   kiln_error *err);

/* Maps the file of `range`, which must lie beside the model, and finds the range in it. */
kiln_status kiln_external_map(const char *model_path, const Onnx__TensorProto *tensor,
                              const kiln_external_range *range, kiln_bytes *mapping,
                              kiln_bytes *data, kiln_error *err);

/* Replaces the tensor's raw_data by a reference to a file. */
void kiln_tensor_make_external(Onnx__TensorProto *tensor, const char *location, size_t offset,
                               kiln_arena *arena);

/* import.c and export.c */

/* Builds the model's graph from messages in its arena, whose tensors hold their data. */
kiln_status kiln_import(kiln_model *model, Onnx__ModelProto *proto, kiln_error *err);
void kiln_import_type(kiln_value *value, const Onnx__ValueInfoProto *info);

typedef struct {
    const kiln_model *model;
    kiln_arena *arena; /* Holds the messages, which borrow from the model. */

    /* Leaves out what need not hold in a run: most declared sizes, and the inputs' defaults. */
    bool for_inference;

    Onnx__ModelProto proto;
    kiln_tensor_protos tensors; /* The initialisers and tensor attributes. In the arena. */
} kiln_export;

kiln_status kiln_export_model(kiln_export *export, kiln_error *err);

/* read.c and write.c */

/* Builds the graph of `model` from a sketch that points at its own weight file. */
kiln_status kiln_model_load_sketch(kiln_model *model, kiln_bytes bytes, kiln_error *err);

kiln_status kiln_model_pack_sketch(const kiln_model *model, bool for_inference, kiln_buffer *out,
                                   kiln_error *err);

/* functions.c */

/* The functions that a model's fused nodes call. */
typedef struct {
    const kiln_op_spec *spec;
    Onnx__FunctionProto *function;
    const char *fingerprint;
} kiln_variant;

kiln_status kiln_variant_create(const kiln_op_spec *spec, const char *name, int64_t opset,
                                kiln_arena *arena, kiln_variant *variant, kiln_error *err);

/* The attribute that holds one field of a spec. It borrows from `arena`. */
kiln_attribute kiln_field_to_attribute(const kiln_op_spec *spec, const kiln_op_field *field,
                                       kiln_arena *arena);

/* Marks as fused each call of a function that is exactly the one we would write for it. */
void kiln_recognise_fused_nodes(kiln_model *model);

#endif
