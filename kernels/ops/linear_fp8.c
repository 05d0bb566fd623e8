/* The e4m3 GEMM in QuantLinear's body.
 *
 * It uses Cast where Q/DQ would be natural: ONNX Runtime fuses fp8 Q/DQ into int8 ops that then
 * fail to load, and deletes a Relu that comes before it. All that depends on the weight alone is
 * folded at load. */
#include "common/numbers.h"
#include "kernels/ops/families.h"

/* Defines `w`: the quantised values times their block's scale. */
static void write_block_weight(kiln_buffer *text)
{
    kiln_buffer_printf(text,
                       "w_codes = Cast <to = 1> (weight)\n"
                       "w_shape = Shape (w_codes)\n"
                       "zero = Constant <value_int = 0> ()\n"
                       "one = Constant <value_int = 1> ()\n"
                       "block = Constant <value_int = %d> ()\n"
                       "k = Gather (w_shape, zero)\n"
                       "n = Gather (w_shape, one)\n"
                       "rows = Range (zero, k, one)\n"
                       "columns = Range (zero, n, one)\n"
                       "row_blocks = Div (rows, block)\n"
                       "column_blocks = Div (columns, block)\n"
                       "tall_scale = Gather <axis = 0> (weight_scale, row_blocks)\n"
                       "full_scale = Gather <axis = 1> (tall_scale, column_blocks)\n"
                       "w = Mul (w_codes, full_scale)\n",
                       KILN_SCALE_BLOCK);
}

/* Padded with zeros to whole blocks, each block of v is a row of its own. */
static void write_block_gemm(kiln_buffer *text)
{
    write_block_weight(text);
    kiln_buffer_printf(text,
                       "start = Constant <value_ints = [0]> ()\n"
                       "last = Constant <value_ints = [-1]> ()\n"
                       "width = Shape <end = 1> (w_codes)\n"
                       "minus_width = Neg (width)\n"
                       "gap = Mod (minus_width, block)\n"
                       "pads = Concat <axis = 0> (start, gap)\n"
                       "padded = Pad (v, pads, , last)\n"
                       "pieces_shape = Constant <value_ints = [-1, %d]> ()\n"
                       "pieces = Reshape (padded, pieces_shape)\n",
                       KILN_SCALE_BLOCK);
    kiln_body_quantise_rows(text, "pieces", KILN_FLOAT8_E4M3, "q", "step");
    kiln_buffer_printf(text, "q_real = Cast <to = 1> (q)\n"
                             "rounded_pieces = Mul (q_real, step)\n"
                             "padded_shape = Shape (padded)\n"
                             "joined = Reshape <allowzero = 1> (rounded_pieces, padded_shape)\n"
                             "rounded = Slice (joined, start, width, last)\n"
                             "product = MatMul (rounded, w)\n");
}

static void write_tensor_scaling(kiln_buffer *text)
{
    kiln_body_float(text, "least", KILN_LEAST_RANGE);
    kiln_body_float(text, "bound", KILN_E4M3_MAX);
    kiln_buffer_printf(text, "size = Abs (v)\n"
                             "largest = ReduceMax <keepdims = 0> (size)\n"
                             "absmax = Max (largest, least)\n"
                             "gain = Div (bound, absmax)\n"
                             "step = Div (absmax, bound)\n"
                             "scaled = Mul (v, gain)\n");
    kiln_body_cast(text, "q", KILN_FLOAT8_E4M3, "scaled", KILN_FLOAT32);
}

void kiln_body_fp8_gemm(const kiln_linear_spec *spec, kiln_buffer *text)
{
    switch (spec->scaling) {
    case KILN_SCALING_BLOCK:
        write_block_gemm(text);
        return;
    case KILN_SCALING_ROW:
        kiln_body_quantise_rows(text, "v", KILN_FLOAT8_E4M3, "q", "step");
        break;
    case KILN_SCALING_TENSOR:
        write_tensor_scaling(text);
        break;
    case KILN_SCALING_STATIC:
        kiln_buffer_printf(text, "scaled = Div (v, x_scale)\nstep = Identity (x_scale)\n");
        kiln_body_cast(text, "q", KILN_FLOAT8_E4M3, "scaled", KILN_FLOAT32);
        break;
    default:
        kiln_buffer_printf(text, "q = Identity (x)\nstep = Identity (x_scale)\n");
    }
    kiln_buffer_printf(text, "q_real = Cast <to = 1> (q)\n"
                             "w_codes = Cast <to = 1> (weight)\n"
                             "w = Mul (w_codes, weight_scale)\n"
                             "sums = MatMul (q_real, w)\n"
                             "product = Mul (sums, step)\n");
}
