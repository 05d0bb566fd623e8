/* The table of fused ops.
 *
 * A fused op is an ONNX model-local function in the domain ai.kiln. Its spec says which variant it
 * is: every field of the spec is an attribute of the node, and the function's body, which is the
 * op's definition, is generated from it. A model names its variants FAMILY_1, FAMILY_2 and so on;
 * the number means nothing, and only gives a provider a finite list of names to register.
 *
 * Inputs and outputs have fixed slots. An absent input has the empty name; absent outputs are
 * always the last ones. */
#ifndef KILN_KERNELS_OPS_OP_H
#define KILN_KERNELS_OPS_OP_H

#include "common/buffer.h"
#include "common/error.h"
#include "kernels/ops/attention.h"
#include "kernels/ops/conv.h"
#include "kernels/ops/decoding.h"
#include "kernels/ops/linear.h"
#include "kernels/ops/norm.h"
#include "kernels/ops/packed_attention.h"
#include "kernels/ops/patch_conv.h"
#include "kernels/ops/recurrent.h"

#define KILN_OP_DOMAIN "ai.kiln"

/* A string attribute of every fused node: kiln_fingerprint of its serialised FunctionProto, as 16
 * hexadecimal digits. A body that someone edited no longer matches, and is not our op. */
#define KILN_OP_BODY_ATTRIBUTE "body"

enum {
    KILN_OP_DOMAIN_VERSION = 1,
    KILN_OP_MIN_OPSET = 21,     /* Bodies are valid from this opset on. */
    KILN_OP_MAX_VARIANTS = 128, /* Of one family, that a provider takes. The rest run as bodies. */
    KILN_OP_MAX_INPUTS = 8,
    KILN_OP_MAX_OUTPUTS = 3,
};

typedef enum {
    KILN_FAMILY_LINEAR,
    KILN_FAMILY_QUANT_LINEAR,
    KILN_FAMILY_ATTENTION,
    KILN_FAMILY_NORM,
    KILN_FAMILY_INT_CONV,
    KILN_FAMILY_QUANT_CONV,
    KILN_FAMILY_PATCH_CONV,
    KILN_FAMILY_BLOCK_LINEAR,
    KILN_FAMILY_QUANT_RECURRENT,
    KILN_FAMILY_ROTARY,
    KILN_FAMILY_CACHED_ATTENTION,
    KILN_FAMILY_PACKED_ATTENTION,
    KILN_FAMILY_COUNT
} kiln_family;

typedef struct {
    kiln_family family;
    union {
        kiln_linear_spec linear;       /* Linear, QuantLinear and BlockLinear. */
        kiln_attention_spec attention; /* Attention and CachedAttention. */
        kiln_rotary_spec rotary;
        kiln_packed_attention_spec packed;
        kiln_norm_spec norm;
        kiln_conv_spec conv; /* IntConv and QuantConv. */
        kiln_patch_conv_spec patch;
        kiln_recurrent_spec recurrent;
    };
} kiln_op_spec;

typedef enum {
    KILN_FIELD_BOOL,  /* bool; an integer attribute, 0 or 1. */
    KILN_FIELD_INT,   /* int or an enum; an integer attribute. */
    KILN_FIELD_FLOAT, /* float. */
    KILN_FIELD_NAME,  /* An enum; a string attribute, one of `names`. */
    KILN_FIELD_INTS,  /* int[count]; an attribute of exactly that many integers. */
} kiln_field_kind;

/* One attribute. A field added after a release must mean what that release did when it is zero:
 * readers leave an absent attribute at zero, and decline a node with one that they do not know. */
typedef struct {
    const char *name;
    kiln_field_kind kind;
    size_t offset; /* In kiln_op_spec. */
    const char *const *names;
    size_t count;
    bool is_added; /* After a release. While zero it is left out, so old functions keep their bytes.
                    */
} kiln_op_field;

typedef struct {
    const char *name;
    bool is_constant;   /* Kernels take the node only if this input, when present, is a constant. */
    bool follows_dtype; /* If it is fp32, it takes the type that mixed precision gives the op. */
} kiln_op_input;

typedef struct {
    const char *name;
    const kiln_op_field *fields;
    size_t field_count;
    const kiln_op_input *inputs;
    size_t input_count;
    const char *const *outputs;

    size_t (*output_count)(const kiln_op_spec *spec);
    bool (*has_input)(const kiln_op_spec *spec, size_t slot);

    /* Do the fields, which may come from a file, describe a variant that exists? */
    bool (*is_valid)(const kiln_op_spec *spec);

    /* Appends the body's nodes in ONNX's text syntax, using the names of `inputs` and `outputs`. */
    void (*write_body)(const kiln_op_spec *spec, kiln_buffer *text);

    /* The shape rule. Tensors go by slot, and an absent input has the type KILN_DTYPE_UNKNOWN. It
     * checks types and shapes, which may come from a file, and fills in those of the outputs. It
     * reads no data, so it serves device memory too. Kernels assume that it succeeded. */
    kiln_status (*resolve)(const kiln_op_spec *spec, const kiln_tensor *inputs,
                           kiln_tensor *outputs, kiln_error *err);

    /* The scalar answer that kernels are checked against. NULL for the integer convolutions, whose
     * references in kernels/reference/conv.h also cover their gradients. */
    void (*reference)(const kiln_op_spec *spec, const kiln_tensor *inputs, kiln_tensor *outputs);

    /* The multiply-adds for each element of the first output, from the inputs' shapes alone. NULL
     * for an op that is no GEMM or convolution. */
    double (*multiply_adds)(const kiln_op_spec *spec, const kiln_tensor *inputs);

    /* Are those done in less than fp32? NULL where `multiply_adds` is. */
    bool (*is_lowered)(const kiln_op_spec *spec);

    /* Does that device's provider run this variant? NULL where it runs none. */
    bool (*runs_on[KILN_DEVICE_ANY])(const kiln_op_spec *spec);
} kiln_op_family;

const kiln_op_family *kiln_op_family_of(kiln_family family);

/* The family of an op type such as "QuantLinear_3". False if it is none of ours. */
bool kiln_op_family_from_type(const char *op_type, kiln_family *family);

/* NULL if the family has no such attribute. */
const kiln_op_field *kiln_op_field_named(const kiln_op_family *family, const char *name);

/* Does a node of this variant have that attribute? */
bool kiln_op_has_field(const kiln_op_spec *spec, const kiln_op_field *field);

bool kiln_op_spec_equal(const kiln_op_spec *a, const kiln_op_spec *b);

/* Appends the whole function, named `name`, in ONNX's text syntax. */
void kiln_op_write_function(const kiln_op_spec *spec, const char *name, int64_t opset,
                            kiln_buffer *text);

/* The field `dtype`, which is the first output's type, or NULL if the family has none. */
kiln_dtype *kiln_op_dtype(kiln_op_spec *spec);

/* The row's `runs_on`. Verification expects the provider to take such a node, or to say that it
 * declines it. */
bool kiln_op_has_kernel(const kiln_op_spec *spec, kiln_device device);

#endif
