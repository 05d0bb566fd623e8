/* The parts of the attention fusion. Its MatMuls have rank 4, or rank 3 for a single head or
 * for heads that were merged into the batch. */
#ifndef KILN_PASSES_FUSE_ATTENTION_H
#define KILN_PASSES_FUSE_ATTENTION_H

#include "passes/fuse/rules.h"

/* The queries, keys or values, as far back in the graph as the fused op can read them. */
typedef struct {
    kiln_value *value;
    int rank;
    int axes[4]; /* Where `value` has the batch, the heads (at rank 4), the length and the size. */
    int64_t heads, size;
    bool is_guess; /* `heads` is only likely, so the op must get them as an axis. */
    double scale;
    bool in_rows; /* It is [batch, length, width] and `axes` no longer matters. */
    int64_t offset;
} kiln_heads;

enum {
    KILN_HEADS_TRANSPOSED = 1, /* Length and size are swapped, as for the keys. */
    KILN_HEADS_SCALED = 2,     /* Look through scaling. */
    KILN_HEADS_GROUPED = 4,    /* Look through the repeating of heads. */
};

/* Traces an operand of one of the two MatMuls. Changes nothing. With `merged_heads`, it looks for
 * the Reshape that merged that many heads into the batch, and gives rank 4 if it finds it. */
kiln_heads kiln_heads_trace(const kiln_match *m, kiln_value *value, unsigned flags,
                            int64_t merged_heads);

/* The fused op's input, with any node that it needs added before `before`. */
kiln_value *kiln_heads_emit(const kiln_heads *heads, kiln_node *before, kiln_layout *layout);

enum { KILN_SCORES_MAX_STEPS = 8 };

typedef enum {
    KILN_STEP_SCALE,
    KILN_STEP_ADD,
    KILN_STEP_KEEP,
    KILN_STEP_DROP,
    KILN_STEP_CAUSAL,
    KILN_STEP_RESHAPE, /* Of the leading axes only. */
} kiln_step_kind;

/* One node between the first MatMul and the Softmax. */
typedef struct {
    kiln_step_kind kind;
    kiln_value *input, *mask;
    double number; /* The factor or the fill. */
} kiln_score_step;

typedef struct {
    kiln_node *matmul;
    kiln_score_step steps[KILN_SCORES_MAX_STEPS]; /* The last to run comes first. */
    int step_count;
    int64_t merged_heads; /* The MatMuls' first axis is the batch times this. Or zero. */
} kiln_scores;

/* Traces a Softmax's input back to a MatMul. False if it leads to none. */
bool kiln_scores_trace(const kiln_match *m, kiln_value *value, kiln_scores *scores);

/* Do the steps mean the same with `heads` split out of the first of three axes? */
bool kiln_scores_can_split(const kiln_match *m, const kiln_scores *scores, int64_t heads);

/* Sets the spec's scale, fill and kinds of mask, or declines. */
bool kiln_scores_describe(kiln_match *m, kiln_scores *scores, kiln_attention_spec *spec);

/* Sets the two masks among `inputs`, with any node that they need added before `before`. */
void kiln_scores_emit(const kiln_match *m, const kiln_scores *scores, kiln_node *before,
                      kiln_value *inputs[]);

typedef struct {
    kiln_op_spec spec;
    kiln_scores scores;
    kiln_heads q, k, v;
    kiln_value *queries; /* Where the tracing of q began. */
    bool heads_may_vary; /* In the result. */
    kiln_node *mix;      /* The node that becomes the fused op: the second MatMul. */
} kiln_attention;

/* Completes the spec from q, k and v, or declines. */
bool kiln_attention_describe(kiln_match *m, kiln_attention *a);

/* `inputs` comes with its two masks set. */
void kiln_attention_rewrite(const kiln_match *m, kiln_attention *a, kiln_value *inputs[]);

#endif
