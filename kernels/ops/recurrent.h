/* QuantRecurrent: ONNX's LSTM, GRU or RNN with int8 weights, its default activations, and neither
 * peepholes nor clipping.
 *
 * With D directions and G gates of H units, `weight` is [D, K, G·H] and `recurrence` [D, H, G·H].
 * `scales` and `bias` are [D, 2·G·H]: the weight's columns, then the recurrence's. The other inputs
 * and the outputs are ONNX's, but that Y_h comes before Y.
 *
 * The body widens the weights for the standard op, since a loop of integer products would be far
 * slower than that on the stock runtime. Kernels also round each row that they multiply to 8 bits,
 * as `scaling` says, so they differ from the body by that rounding. Verification judges both. */
#ifndef KILN_KERNELS_OPS_RECURRENT_H
#define KILN_KERNELS_OPS_RECURRENT_H

#include "kernels/ops/linear.h"

enum {
    KILN_RECURRENT_X,
    KILN_RECURRENT_WEIGHT,
    KILN_RECURRENT_RECURRENCE,
    KILN_RECURRENT_SCALES,
    KILN_RECURRENT_BIAS,
    KILN_RECURRENT_LENGTHS,
    KILN_RECURRENT_INITIAL_H,
    KILN_RECURRENT_INITIAL_C,
    KILN_RECURRENT_INPUT_COUNT
};

enum { KILN_RECURRENT_Y_H, KILN_RECURRENT_Y, KILN_RECURRENT_Y_C };

typedef enum { KILN_CELL_LSTM, KILN_CELL_GRU, KILN_CELL_RNN } kiln_cell;
typedef enum { KILN_FORWARD, KILN_REVERSE, KILN_BIDIRECTIONAL } kiln_direction;

typedef struct {
    kiln_cell cell;
    kiln_direction direction;
    kiln_scaling scaling; /* ROW or ROW_AFFINE. */
    int hidden_size;
    bool linear_before_reset; /* GRU only. */
    bool has_lengths, has_initial_h, has_initial_c;
} kiln_recurrent_spec;

/* As ONNX spells them. */
extern const char *const kiln_cell_names[], *const kiln_direction_names[];

static inline size_t kiln_cell_gates(kiln_cell cell)
{
    return cell == KILN_CELL_LSTM ? 4 : cell == KILN_CELL_GRU ? 3 : 1;
}

#endif
