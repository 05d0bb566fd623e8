/* Fused ops as ONNX Runtime's own. Each function leaves a node that it cannot spell as it is. */
#ifndef KILN_PASSES_TARGETS_ONNXRUNTIME_SPELL_H
#define KILN_PASSES_TARGETS_ONNXRUNTIME_SPELL_H

#include "passes/emit.h"
#include "passes/lower.h"
#include "passes/match.h"
#include "passes/onnx.h"
#include "passes/shapes/shapes.h"

/* A score that is this far down no longer counts. */
#define KILN_HIDING_FILL (-1e4F)

/* An attention mask as `mask_index` takes it: int32, [batch, keys] or [batch, queries, keys]. */
typedef struct {
    const kiln_value *source;
    kiln_value *index;
    bool is_by_query;
    float filter; /* What is added to the scores where it is 0. */
} kiln_mask_index;

typedef struct {
    const kiln_lowering *lowering;
    kiln_shapes *shapes;
    KILN_VECTOR(kiln_mask_index) masks;
    kiln_map packed; /* The weights of MatMulNBits, for kiln_constant_share. */
} kiln_speller;

/* Is it an int8 QuantLinear whose input is to have one scale, found at run time? */
bool kiln_ort_is_dynamic(const kiln_speller *s, const kiln_node *node);

/* The operands of such a node, as the runtime's integer GEMMs take them. */
typedef struct {
    kiln_value *x; /* Smoothed, and still fp32. */
    kiln_value *weight, *scale, *zero, *bias;
} kiln_ort_operands;

kiln_ort_operands kiln_ort_emit_operands(kiln_node *node);

/* Multiplies a QuantLinear's smoothing into the constants of the op before it, if that has any. */
void kiln_ort_fold_smoothing(kiln_node *node);

/* An Attention and the layer that gives its q, k and v become one QAttention or Attention. */
void kiln_ort_spell_attention(kiln_speller *s, kiln_node *attention);

/* A dynamic QuantLinear becomes a DynamicQuantizeMatMul. */
void kiln_ort_spell_linear(const kiln_speller *s, kiln_node *node);

/* Adds what followed the GEMM of a linear layer, which `node` has become. */
void kiln_ort_emit_epilogue(kiln_node *node, kiln_activation activation, kiln_value *residual);

/* A BlockLinear that is not gated becomes a MatMulNBits. */
void kiln_ort_spell_blocks(kiln_speller *s, kiln_node *node);

/* A CachedAttention becomes a GroupQueryAttention, which is always causal, and the Rotary ops
 * before it RotaryEmbeddings. Returns whether it did. */
bool kiln_ort_spell_cached_attention(kiln_node *node);

/* Last, for a decoder: merges the MatMulNBits of one input, and each norm with the sum before it.
 */
void kiln_ort_shorten_steps(kiln_model *model);

/* The Attention's one mask, for an op that reads `x` and goes before `before`. False if it is
 * anything but a choice of keys, the same for every head. */
bool kiln_ort_mask_index(kiln_speller *s, const kiln_node *attention, kiln_value *x,
                         kiln_node *before, kiln_mask_index *mask);

/* A QuantRecurrent LSTM becomes DynamicQuantizeLSTM. */
extern const kiln_rule kiln_ort_spell_lstm;

#endif
