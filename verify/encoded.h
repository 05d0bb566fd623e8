/* Inputs that no kiln_tensor can hold: strings, the rarer number formats, sequences and optionals.
 * A feed carries each as a vector of bytes, the protobuf that ONNX's test data would have for it.
 */
#ifndef KILN_VERIFY_ENCODED_H
#define KILN_VERIFY_ENCODED_H

#include <onnx-ml.pb-c.h>
#include <stdbool.h>

#include "common/arena.h"
#include "common/buffer.h"
#include "common/random.h"

/* Parses a TensorProto or a message of containers.proto into `arena`. NULL if it is damaged. */
void *kiln_encoded_unpack(const ProtobufCMessageDescriptor *descriptor, kiln_bytes bytes,
                          kiln_arena *arena);

/* Parses a TensorProto into `arena`, and checks its shape. */
kiln_status kiln_tensor_proto_parse(kiln_bytes bytes, kiln_arena *arena,
                                    const Onnx__TensorProto **proto, kiln_error *err);

/* Copies a tensor's data, from wherever it keeps it, if that has exactly `size_bytes`. */
kiln_status kiln_tensor_proto_copy(const Onnx__TensorProto *proto, void *data, size_t size_bytes,
                                   kiln_error *err);

/* Appends a small made-up value of `type`. False if it is of a kind that cannot be fed. */
bool kiln_encode_example(const Onnx__TypeProto *type, kiln_random *random, kiln_buffer *bytes);

#endif
