/* The Q/DQ nodes that a quantisation-aware model brings with it. */
#ifndef KILN_PASSES_QDQ_TRAINED_H
#define KILN_PASSES_QDQ_TRAINED_H

#include "passes/graph.h"

/* What a Q or DQ does: real = (quantised − zero) · scale, for a whole tensor or along an axis. */
typedef struct {
    kiln_dtype dtype; /* Of the quantised values. */
    const kiln_tensor *scale;
    const kiln_tensor *zero; /* NULL for zero. */
    int64_t axis;
    int least, greatest; /* Of an 8-bit type, or of a Clip behind the Q. */
} kiln_affine;

/* False unless `node` is that op, with constant, positive fp32 scales and no blocks. */
bool kiln_affine_read(const kiln_node *node, const char *op_type, kiln_affine *affine);

/* Reads the Q that gives `quantised`, at once or through a Clip. Returns its input, or NULL. */
kiln_value *kiln_affine_read_quantiser(const kiln_value *quantised, kiln_affine *affine);

/* The entry that applies to element `index` of `tensor`. */
float kiln_affine_scale(const kiln_affine *affine, const kiln_tensor *tensor, size_t index);
int kiln_affine_zero(const kiln_affine *affine, const kiln_tensor *tensor, size_t index);

/* The 8-bit value that a Q gives for that element of an fp32 `tensor`. */
int kiln_affine_quantise(const kiln_affine *affine, const kiln_tensor *tensor, size_t index);

/* The constant behind `value` if that is DQ(integers) or DQ(Q(fp32)), and otherwise NULL. */
const kiln_tensor *kiln_trained_constant(const kiln_value *value);

/* Replaces the Q of such a value, if it has one, by its quantised values. */
void kiln_trained_store_quantised(kiln_value *value);

/* Is `node` that op, Q or DQ, with one scale, and quantised values that are or can be uint8? */
bool kiln_trained_is_chainable(const kiln_node *node, const char *op_type);

/* Makes them so, along with the zero points of all that touch them, and returns them. */
kiln_value *kiln_trained_make_unsigned(kiln_node *node);

/* ONNX Runtime's integer AveragePool refuses `dilations`, and is not trusted with `ceil_mode`. */
bool kiln_pool_is_fused_wrongly(const kiln_node *node);

/* Keeps ONNX Runtime from fusing Q/DQ into `node`, if it would, with another result. */
void kiln_guard_from_fusion(kiln_node *node);

/* A constant as exporters spell it: plain, transposed, or behind Q/DQ. */
typedef struct {
    kiln_value *value;         /* Before any Transpose. */
    const kiln_tensor *source; /* The constant at the start. */
    kiln_affine down, up;      /* Its Q and DQ. Without one, `scale` is NULL. */
    bool transposed;
} kiln_operand;

/* Is `value` such an fp32 constant, of rank 2 at most? */
bool kiln_operand_match(kiln_value *value, kiln_operand *operand);

/* Element `index` of the source, after its Q/DQ. */
float kiln_operand_get(const kiln_operand *operand, size_t index);

/* `factor` times the matrix, as a plain constant. Asking twice gives the same one. */
kiln_value *kiln_operand_weight(const kiln_operand *operand, float factor);

/* A per-tensor Q/DQ pair on an activation. The integers are in int8's terms. */
typedef struct {
    kiln_value *input;
    float scale;
    int zero, min, max;
} kiln_trained_input;

bool kiln_match_trained_input(const kiln_value *value, kiln_trained_input *trained);

#endif
