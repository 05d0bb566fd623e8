/* What Kiln takes from libonnx, behind a C interface. Models go in and out serialised; results are
 * appended to `out`. */
#ifndef KILN_PASSES_IO_LIBONNX_H
#define KILN_PASSES_IO_LIBONNX_H

#ifdef __cplusplus
extern "C" {
#endif

#include "common/buffer.h"

kiln_status kiln_libonnx_parse_model(const char *text, kiln_buffer *out, kiln_error *err);
kiln_status kiln_libonnx_parse_function(const char *text, kiln_buffer *out, kiln_error *err);
kiln_status kiln_libonnx_infer_shapes(kiln_bytes model, kiln_buffer *out, kiln_error *err);
kiln_status kiln_libonnx_inline(kiln_bytes model, kiln_buffer *out, kiln_error *err);
kiln_status kiln_libonnx_convert(kiln_bytes model, int opset, kiln_buffer *out, kiln_error *err);
kiln_status kiln_libonnx_check(const char *path, int full, kiln_error *err);

/* Checks each node's operands and attributes against its op's schema, if it has one. */
kiln_status kiln_libonnx_verify_nodes(kiln_bytes model, kiln_error *err);

/* Is there a standard op of that name in that opset? */
int kiln_libonnx_knows(const char *op_type, int opset);

/* A bit for each input, or each output, that a standard op cannot do without. */
uint32_t kiln_libonnx_required_slots(const char *op_type, int opset, int outputs);

#ifdef __cplusplus
}
#endif

#endif
