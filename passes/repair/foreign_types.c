/* Inference loses the type at an op that it does not know, and no layer after it could be measured.
 * What reads the op's output often tells. */
#include "passes/repair/steps.h"

enum { MAX_STEPS = 8 };

/* Their operands are of one type, and so is their result. */
#define UNIFORM                                                                                    \
    "Add Concat Conv ConvTranspose Div Einsum Gemm LayerNormalization MatMul Max Min Mul PRelu "   \
    "Sub Sum"

/* Their result is of their first input's type. */
#define PRESERVING                                                                                 \
    "AveragePool Clip Erf Flatten Gather Gelu GlobalAveragePool HardSwish LeakyRelu MaxPool Pad "  \
    "ReduceMean Relu Reshape Resize Sigmoid Slice Softmax Split Squeeze Tanh Transpose Unsqueeze"

static bool is_read_as_fp32(const kiln_value *value, int steps_left)
{
    if (!value || value->type.dtype || !steps_left)
        return value && value->type.dtype == KILN_FLOAT32;
    KILN_EACH (use, value->uses) {
        bool is_uniform = kiln_node_is_among(use->node, UNIFORM);
        for (size_t slot = 0; is_uniform && slot < use->node->inputs.count; slot++)
            if (is_read_as_fp32(kiln_node_input(use->node, slot), 0))
                return true;
        if ((is_uniform || (use->slot == 0 && kiln_node_is_among(use->node, PRESERVING))) &&
            is_read_as_fp32(kiln_node_output(use->node, 0), steps_left - 1))
            return true;
    }
    return false;
}

size_t kiln_type_foreign_outputs(kiln_model *model)
{
    size_t count = 0;
    KILN_EACH_NODE (node, model) {
        KILN_EACH (output, node->outputs) {
            if (*node->domain && *output && !(*output)->type.dtype &&
                is_read_as_fp32(*output, MAX_STEPS)) {
                (*output)->type.dtype = KILN_FLOAT32;
                count++;
            }
        }
    }
    return count;
}
