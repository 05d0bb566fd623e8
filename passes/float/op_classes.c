/* What mixed precision may do with each op. */
#include "passes/float/float.h"

#define SLOT(index) (1U << (index))
#define EVERY_SLOT (~0U)

typedef struct {
    const char *ops;
    unsigned inputs; /* The slots that carry data. The others, such as Resize's scales, stay. */
    bool only_moves; /* Such ops alone have bf16 kernels on the CPU. */
    int64_t since_opset;
} op_class;

static const char block_list[] =
    "Exp Log LogSoftmax Softplus Pow Sqrt Reciprocal Sum Mean CumSum ReduceSum ReduceMean "
    "ReduceProd ReduceSumSquare ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp "
    "SoftmaxCrossEntropyLoss NegativeLogLikelihoodLoss ConvTranspose";

/* An op that is not here stays fp32. That takes in the normalisations whose parameters must have
 * the type of their data, and Q/DQ. */
static const op_class classes[] = {
    {"Identity Reshape Flatten Squeeze Unsqueeze Transpose Concat Split Slice Gather Shape",
     EVERY_SLOT, true, 0},
    {"Expand Tile Pad Where GatherElements GatherND DepthToSpace SpaceToDepth ArgMax ArgMin",
     EVERY_SLOT, false, 13},
    {"Conv MatMul Gemm Add Sub Mul Div Neg Abs Min Max Clip Relu LeakyRelu PRelu Elu Selu Sigmoid "
     "HardSigmoid HardSwish Tanh Erf Gelu Softmax MaxPool AveragePool GlobalMaxPool "
     "GlobalAveragePool ReduceMax ReduceMin",
     EVERY_SLOT, false, 0},
    {"Resize", SLOT(0), false, 13},
    {"BatchNormalization", SLOT(0), false, 15},
};

static const op_class *class_of(const kiln_node *node)
{
    for (size_t i = 0; i < KILN_COUNT(classes); i++)
        if (kiln_node_is_among(node, classes[i].ops))
            return &classes[i];
    return NULL;
}

bool kiln_mixed_is_blocked(const kiln_node *node)
{
    return kiln_node_is_among(node, block_list);
}

bool kiln_mixed_supports(const kiln_node *node, kiln_dtype dtype)
{
    if (node->fused)
        return kiln_op_dtype(node->fused) != NULL;
    /* A value of unknown type might be fp32, and would then be left behind. */
    KILN_EACH (input, node->inputs)
        if (*input && (*input)->type.dtype == KILN_DTYPE_UNKNOWN)
            return false;
    KILN_EACH (output, node->outputs)
        if (*output && (*output)->type.dtype == KILN_DTYPE_UNKNOWN)
            return false;

    const op_class *class = class_of(node);
    int64_t opset = node->graph->model->opset;
    if (!class || opset < class->since_opset || kiln_node_int(node, "training_mode", 0))
        return false;
    return dtype == KILN_FLOAT16 || (class->only_moves && opset >= 13);
}

bool kiln_mixed_narrows_input(const kiln_node *node, size_t slot)
{
    const kiln_value *input = kiln_node_input(node, slot);
    if (!input || input->type.dtype != KILN_FLOAT32)
        return false;
    if (node->fused)
        return kiln_op_family_of(node->fused->family)->inputs[slot].follows_dtype;
    unsigned slots = class_of(node)->inputs;
    return slots == EVERY_SLOT || (slot < KILN_OP_MAX_INPUTS && slots & SLOT(slot));
}

bool kiln_mixed_narrows_output(const kiln_node *node, size_t slot)
{
    const kiln_value *output = kiln_node_output(node, slot);
    return output && (node->fused ? slot == 0 : output->type.dtype == KILN_FLOAT32);
}
