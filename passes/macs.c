/* The multiply-adds of one node. An op that multiplies is a row of the table. */
#include <ctype.h>
#include <string.h>

#include "passes/conv/conv.h"
#include "passes/onnx.h"
#include "passes/work.h"

/* Only fp32 tensors are observed, so another is measured by its fp32 form, if it has one. */
static const kiln_value *observable(const kiln_value *value)
{
    if (value->constant || value->type.dtype == KILN_FLOAT32)
        return value;
    if (kiln_node_is_among(value->producer, "Cast DynamicQuantizeLinear QuantizeLinear"))
        return kiln_node_input(value->producer, 0);
    KILN_EACH (use, value->uses)
        if (use->slot == 0 && kiln_node_is_among(use->node, "Cast DequantizeLinear"))
            return kiln_node_output(use->node, 0);
    return value;
}

/* The size of `axis`, which may count from the end, or 1 if it is unknown. */
static double size_of(const kiln_value *value, int axis, const kiln_stats *stats)
{
    const kiln_tensor_stats *seen = kiln_stats_find(stats, observable(value)->name);
    int64_t size = kiln_value_dim(value, axis);
    if (size < 0 && seen && axis >= -seen->rank && axis < seen->rank)
        size = seen->dims[axis < 0 ? axis + seen->rank : axis];
    return (double)KILN_MAX(size, 1);
}

static int rank_of(const kiln_value *value, const kiln_stats *stats)
{
    const kiln_tensor_stats *seen = kiln_stats_find(stats, observable(value)->name);
    return value->type.rank < 0 && seen ? seen->rank : value->type.rank;
}

/* For one sample. A tensor that cannot be observed has at least its fixed sizes. */
static double elements(const kiln_value *value, const kiln_stats *stats)
{
    if (!value)
        return 0;
    const kiln_value *source = observable(value);
    const kiln_tensor_stats *seen = kiln_stats_find(stats, source->name);
    if (seen || (!source->constant && (source->type.dtype == KILN_FLOAT32 || !source->type.dtype)))
        return seen ? seen->elements_per_sample : 0;
    double count = 1;
    for (int axis = 0; axis < source->type.rank; axis++)
        count *= size_of(source, axis, stats);
    return count;
}

/* A node, its first input, the operand that this is multiplied by, and its first output. */
typedef struct {
    const kiln_node *node;
    const kiln_value *x, *w;
    double results;
    const kiln_stats *stats;
} product;

static double matmul(const product *p)
{
    return p->results * size_of(p->x, kiln_node_int(p->node, "transA", 0) ? -2 : -1, p->stats);
}

static double packed_matmul(const product *p)
{
    return elements(p->x, p->stats) * (double)kiln_node_int(p->node, "N", 1);
}

static double conv(const product *p)
{
    if (kiln_conv_layer_read(p->node, &(kiln_conv_layer){0}))
        return kiln_conv_macs(p->node, p->stats);
    double places = kiln_node_is(p->node, "ConvTranspose") ? elements(p->x, p->stats) : p->results;
    return places * elements(p->w, p->stats) / size_of(p->w, 0, p->stats);
}

static double cell(const product *p)
{
    return elements(p->x, p->stats) / size_of(p->x, -1, p->stats) *
           (elements(p->w, p->stats) + elements(kiln_node_input(p->node, 2), p->stats));
}

/* The keys are the second operand or, with a cache, the second output. */
static double attention(const product *p)
{
    const kiln_value *present = kiln_node_output(p->node, 1);
    const kiln_value *keys = present ? present : p->w ? p->w : p->x;
    return 2 * p->results * size_of(keys, -2, p->stats);
}

static double projected_attention(const product *p)
{
    product mixing = *p;
    mixing.w = p->x;
    return elements(p->x, p->stats) * size_of(p->w, -1, p->stats) + attention(&mixing);
}

/* Each result sums over the letters that it lacks. */
static double einsum(const product *p)
{
    const char *term = kiln_node_string(p->node, "equation", ""), *arrow = strstr(term, "->");
    double depth = 1;
    bool is_counted[UINT8_MAX + 1] = {0};
    for (size_t slot = 0; kiln_node_input(p->node, slot); slot++, term += *term == ',') {
        const char *end = term + strcspn(term, ",-");
        int letters = 0, passed = 0;
        for (const char *at = term; at < end; at++)
            letters += isalpha((unsigned char)*at) != 0;
        for (bool follows_dots = false; term < end; term++) {
            uint8_t letter = (uint8_t)*term;
            follows_dots |= letter == '.';
            if (!isalpha(letter))
                continue;
            int axis = follows_dots ? passed++ - letters : passed++;
            if (!is_counted[letter] &&
                (arrow ? !strchr(arrow, letter) : !!strchr(term + 1, letter)))
                depth *= size_of(kiln_node_input(p->node, slot), axis, p->stats);
            is_counted[letter] = true;
        }
    }
    return p->results * depth;
}

typedef struct {
    const char *domain, *op_type;
    double (*count)(const product *);
    size_t weight_slot;
    bool is_quantised;
} multiplier;

#define CONTRIB KILN_CONTRIB_DOMAIN

static const multiplier multipliers[] = {
    {"", "Attention", attention, 1, false},
    {"", "Conv", conv, 1, false},
    {"", "ConvInteger", conv, 1, true},
    {"", "ConvTranspose", conv, 1, false},
    {"", "DeformConv", conv, 1, false},
    {"", "Einsum", einsum, 1, false},
    {"", "GRU", cell, 1, false},
    {"", "Gemm", matmul, 1, false},
    {"", "LSTM", cell, 1, false},
    {"", "MatMul", matmul, 1, false},
    {"", "MatMulInteger", matmul, 1, true},
    {"", "QLinearConv", conv, 3, true},
    {"", "QLinearMatMul", matmul, 3, true},
    {"", "RNN", cell, 1, false},
    {CONTRIB, "Attention", projected_attention, 1, false},
    {CONTRIB, "DynamicQuantizeLSTM", cell, 1, true},
    {CONTRIB, "DynamicQuantizeMatMul", matmul, 1, true},
    {CONTRIB, "FusedConv", conv, 1, false},
    {CONTRIB, "FusedGemm", matmul, 1, false},
    {CONTRIB, "FusedMatMul", matmul, 1, false},
    {CONTRIB, "GroupQueryAttention", attention, 1, false},
    {CONTRIB, "MatMulBnb4", packed_matmul, 1, true},
    {CONTRIB, "MatMulIntegerToFloat", matmul, 1, true},
    {CONTRIB, "MatMulNBits", packed_matmul, 1, true},
    {CONTRIB, "MultiHeadAttention", attention, 1, false},
    {CONTRIB, "QAttention", projected_attention, 1, true},
    {CONTRIB, "QGemm", matmul, 3, true},
};

static const multiplier *multiplier_of(const kiln_node *node)
{
    for (size_t i = 0; i < KILN_COUNT(multipliers); i++)
        if (strcmp(node->op_type, multipliers[i].op_type) == 0 &&
            strcmp(node->domain, multipliers[i].domain) == 0)
            return &multipliers[i];
    return NULL;
}

/* Its row in the op table, if it is a fused op that does multiply-adds. */
static const kiln_op_family *multiplying_family(const kiln_node *node)
{
    const kiln_op_family *family = node->fused ? kiln_op_family_of(node->fused->family) : NULL;
    return family && family->multiply_adds ? family : NULL;
}

bool kiln_node_work_is_unknown(const kiln_node *node)
{
    return kiln_node_is_among(node, "DFT Det STFT") ||
           (*node->domain && !node->fused && !multiplier_of(node));
}

/* The largest fp32 weight of an op whose work is not known, or NULL. */
static const kiln_value *opaque_weight(const kiln_node *node)
{
    const kiln_value *largest = NULL;
    for (size_t i = 0; i < node->inputs.count && kiln_node_work_is_unknown(node); i++) {
        const kiln_value *input = node->inputs.items[i];
        if (kiln_is_float_constant(input) && input->constant->rank >= 2 &&
            (!largest || kiln_tensor_count(input->constant) > kiln_tensor_count(largest->constant)))
            largest = input;
    }
    return largest;
}

static void request(kiln_stats *stats, const kiln_value *value)
{
    if (value && !observable(value)->constant)
        kiln_stats_request(stats, observable(value)->name, 0, 0);
}

void kiln_work_request_stats(const kiln_model *model, kiln_stats *stats)
{
    KILN_EACH_NODE (node, model) {
        const multiplier *row = multiplier_of(node);
        if (!row && !multiplying_family(node) && !opaque_weight(node))
            continue;
        for (size_t slot = 0; slot < (row && row->count == einsum ? node->inputs.count : 2); slot++)
            request(stats, kiln_node_input(node, slot));
        request(stats, kiln_node_output(node, 0));
        if (row && (row->count == attention || row->count == projected_attention))
            request(stats, kiln_node_output(node, 1));
    }
    kiln_conv_request_stats(model, KILN_PRECISION_FP32, stats);
}

static double fused_macs_per_result(const kiln_node *node, const kiln_stats *stats)
{
    kiln_tensor inputs[KILN_OP_MAX_INPUTS] = {0};
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const kiln_value *value = node->inputs.items[slot];
        inputs[slot].rank = value ? KILN_MIN(KILN_MAX(rank_of(value, stats), 0), KILN_MAX_RANK) : 0;
        for (int axis = 0; axis < inputs[slot].rank; axis++)
            inputs[slot].dims[axis] = (int64_t)size_of(value, axis, stats);
    }
    return multiplying_family(node)->multiply_adds(node->fused, inputs);
}

double kiln_node_macs(const kiln_node *node, const kiln_stats *stats)
{
    const multiplier *row = multiplier_of(node);
    product p = {node, kiln_node_input(node, 0), kiln_node_input(node, row ? row->weight_slot : 1),
                 elements(kiln_node_output(node, 0), stats), stats};
    if (!p.x)
        return 0;
    if (row)
        return p.w || row->count == attention ? row->count(&p) : 0;
    const kiln_value *weight = opaque_weight(node);
    if (weight && p.x->type.dtype != KILN_INT32 && p.x->type.dtype != KILN_INT64) /* No table. */
        return elements(p.x, stats) / size_of(p.x, weight->constant->rank > 3 ? 1 : -1, stats) *
               elements(weight, stats);
    return multiplying_family(node) ? p.results * fused_macs_per_result(node, stats) : 0;
}

double kiln_node_elements(const kiln_node *node, const kiln_stats *stats)
{
    const kiln_value *x = kiln_node_input(node, 0);
    return (x && !x->constant ? elements(x, stats) : 0) +
           elements(kiln_node_output(node, 0), stats);
}

bool kiln_node_is_lowered(const kiln_node *node)
{
    if (node->fused)
        return multiplying_family(node) && multiplying_family(node)->is_lowered(node->fused);
    const multiplier *row = multiplier_of(node);
    const kiln_value *x = kiln_node_input(node, 0);
    return (row && row->is_quantised) ||
           (x && (kiln_dtype_size(x->type.dtype) == 1 || kiln_dtype_size(x->type.dtype) == 2 ||
                  (kiln_produced_by(x, "DequantizeLinear") &&
                   kiln_produced_by(kiln_node_input(node, 1), "DequantizeLinear"))));
}
