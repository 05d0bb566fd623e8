/* The rows of the op table, each defined beside its body, and what their definitions share. */
#ifndef KILN_KERNELS_OPS_FAMILIES_H
#define KILN_KERNELS_OPS_FAMILIES_H

#include "kernels/ops/op.h"

extern const kiln_op_family kiln_linear_family, kiln_quant_linear_family, kiln_block_linear_family;
extern const kiln_op_family kiln_attention_family, kiln_norm_family, kiln_quant_recurrent_family;
extern const kiln_op_family kiln_rotary_family, kiln_cached_attention_family,
    kiln_packed_attention_family;
extern const kiln_op_family kiln_int_conv_family, kiln_quant_conv_family, kiln_patch_conv_family;

/* CachedAttention has this many of them too. */
enum { KILN_ATTENTION_FIELD_COUNT = 18 };
extern const kiln_op_field kiln_attention_fields[];

/* A kiln_op_field for `member` of the spec named `part`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): offsetof takes no parentheses. */
#define KILN_FIELD(part, member, field_kind) KILN_FIELD_AS(#member, part, member, field_kind)
#define KILN_NAMED_FIELD(part, member, list) KILN_NAMED_FIELD_AS(#member, part, member, list)

#define KILN_ADDED_FIELD(part, member, field_kind)                                                 \
    {.name = #member,                                                                              \
     .kind = (field_kind),                                                                         \
     .offset = offsetof(kiln_op_spec, part.member),                                                \
     .is_added = true}

/* For a member whose attribute has another name. */
#define KILN_FIELD_AS(attribute, part, member, field_kind)                                         \
    {.name = (attribute), .kind = (field_kind), .offset = offsetof(kiln_op_spec, part.member)}
#define KILN_NAMED_FIELD_AS(attribute, part, member, list)                                         \
    {.name = (attribute),                                                                          \
     .kind = KILN_FIELD_NAME,                                                                      \
     .offset = offsetof(kiln_op_spec, part.member),                                                \
     .names = (list)}
#define KILN_AXES_FIELD(part, member)                                                              \
    {.name = #member,                                                                              \
     .kind = KILN_FIELD_INTS,                                                                      \
     .offset = offsetof(kiln_op_spec, part.member),                                                \
     .count = KILN_CONV_MAX_RANK}
/* NOLINTEND(bugprone-macro-parentheses) */

/* Entries for a row whose variants are all alike in that respect. */
size_t kiln_op_one_output(const kiln_op_spec *spec);
bool kiln_op_always(const kiln_op_spec *spec);

/* Is every field of `spec` zero or among `known`? Most builds never compile the CUDA kernels, so a
 * row spells out what they know, and a variant that is added later runs as its body. */
bool kiln_op_sets_only(const kiln_op_spec *spec, const char *const *known);
#define KILN_OP_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A convolution's `multiply_adds`, for a weight that is laid out as ONNX's. */
double kiln_conv_multiply_adds(const kiln_conv_spec *spec, const kiln_tensor *weight);

/* fp32, fp16 or bf16. */
bool kiln_op_dtype_is_valid(kiln_dtype dtype);

/* ONNX's parser refuses a subnormal number, so no body can hold one. */
bool kiln_body_can_hold(float value);

/* Appends "name = Constant<…>()" for an fp32 scalar, exactly; infinities too. */
void kiln_body_float(kiln_buffer *text, const char *name, float value);

/* Appends "to = Cast(from)" from `from_dtype` to `to_dtype`, or Identity if they are the same. */
void kiln_body_cast(kiln_buffer *text, const char *to, kiln_dtype to_dtype, const char *from,
                    kiln_dtype from_dtype);

/* Appends "to = op(v)", a Reduce op over the last axis that gives [..., 1] even for an empty `v`.
 */
void kiln_body_reduce_rows(kiln_buffer *text, const char *to, const char *op, const char *v);

/* Appends the nodes of KILN_SCALING_ROW on the fp32 tensor `v`. They define `q`, as e4m3 or as
 * uint8 with 128 added, and `scale`, of shape [..., 1]. Their other names start with "row_". */
void kiln_body_quantise_rows(kiln_buffer *text, const char *v, kiln_dtype dtype, const char *q,
                             const char *scale);

/* From `by_column` to `to`, by `step`. If there is a `v_sum`, a NaN in it goes on to the
 * result: the runtime's ReduceMax and ReduceMin, from which `step` comes, may skip one. */
void kiln_body_scale_rows(kiln_buffer *text, const char *to, const char *v_sum);

/* Appends the nodes that rotate the rows of `smoothed` into `v`. */
void kiln_body_rotate(int rotation, kiln_buffer *text);

/* Appends the attributes of a standard Conv or ConvTranspose, between angle brackets. */
void kiln_body_conv_attributes(const kiln_conv_spec *spec, kiln_buffer *text);

/* Appends the nodes that give `from`, which holds its heads so, as [batch, heads, length, size]. */
void kiln_body_heads(kiln_buffer *text, const char *to, const char *from, kiln_layout layout,
                     int offset, int heads, int size);

/* Appends what follows a linear layer's GEMM, from `product` to y. */
void kiln_body_linear_epilogue(const kiln_linear_spec *spec, kiln_buffer *text);

/* Appends QuantLinear's e4m3 GEMM, from `v` (or `x`, if that is quantised) to `product`. */
void kiln_body_fp8_gemm(const kiln_linear_spec *spec, kiln_buffer *text);

#endif
