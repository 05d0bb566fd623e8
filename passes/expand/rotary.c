/* ONNX Runtime's RotaryEmbedding:  y = x · cos + partner(x) · sin, with the first of each pair's
 * sines negated. */
#include "passes/expand/ops.h"

enum { X, POSITIONS, COS, SIN };
enum { MAX_HEAD_SIZE = 4096 };

typedef struct {
    int64_t size, turned; /* Of a head, and of its part that is rotated. */
    bool is_interleaved;
    kiln_value *positions;
    int64_t heads_axis;
} rotation;

static kiln_value *slice(kiln_node *node, kiln_value *x, int64_t first, int64_t end)
{
    return KILN_EMIT_FP32(node, "Slice", x, KILN_INTS(node, first), KILN_INTS(node, end),
                          KILN_INTS(node, -1));
}

static kiln_value *pick_columns(kiln_node *node, kiln_value *x, const rotation *r, bool partners)
{
    int64_t columns[MAX_HEAD_SIZE];
    for (int64_t i = 0; i < r->turned; i++)
        columns[i] = partners ? i ^ 1 : i / 2;
    kiln_value *picked = KILN_EMIT_FP32(
        node, "Gather", x, kiln_constant_ints(node->graph, "columns", (size_t)r->turned, columns));
    kiln_node_set_int(picked->producer, "axis", -1);
    return picked;
}

/* A factor for each position and each rotated column. */
static kiln_value *look_up(kiln_node *node, size_t slot, const rotation *r)
{
    kiln_value *rows = KILN_EMIT_FP32(node, "Gather", kiln_node_input(node, slot), r->positions);
    rows = KILN_EMIT_FP32(node, "Unsqueeze", rows, KILN_INTS(node, r->heads_axis));
    if (!r->is_interleaved)
        return kiln_emit_concat(node, slot == SIN ? KILN_EMIT_FP32(node, "Neg", rows) : rows, rows,
                                -1);
    rows = pick_columns(node, rows, r, false);
    if (slot == COS)
        return rows;
    kiln_value *signs =
        kiln_constant_create(node->graph, "signs", KILN_FLOAT32, 1, &r->turned, NULL);
    for (int64_t i = 0; i < r->turned; i++)
        ((float *)signs->constant->data)[i] = i % 2 ? 1 : -1;
    return KILN_EMIT_FP32(node, "Mul", rows, signs);
}

static kiln_value *rotate(kiln_node *node, kiln_value *heads, const rotation *r)
{
    int64_t half = r->turned / 2;
    kiln_value *x = r->turned < r->size ? slice(node, heads, 0, r->turned) : heads, *partners;
    if (r->is_interleaved) {
        partners = pick_columns(node, x, r, true);
    } else {
        kiln_value *first = slice(node, x, 0, half);
        partners = kiln_emit_concat(node, slice(node, x, half, r->turned), first, -1);
    }
    kiln_value *own = KILN_EMIT_FP32(node, "Mul", x, look_up(node, COS, r));
    kiln_value *y =
        kiln_emit_add(node, own, KILN_EMIT_FP32(node, "Mul", partners, look_up(node, SIN, r)));
    return x == heads ? y : kiln_emit_concat(node, y, slice(node, heads, r->turned, r->size), -1);
}

kiln_value *kiln_expand_rotary(kiln_node *node)
{
    kiln_value *x = kiln_node_input(node, X);
    int64_t turned = kiln_node_int(node, "rotary_embedding_dim", 0), width = kiln_value_dim(x, -1);
    int64_t heads = kiln_node_int(node, "num_heads", 0);
    rotation r = {.turned =
                      2 * KILN_MIN(kiln_value_dim(kiln_node_input(node, COS), 1), MAX_HEAD_SIZE),
                  .is_interleaved = kiln_node_int(node, "interleaved", 0),
                  .positions = kiln_node_input(node, POSITIONS),
                  .heads_axis = x->type.rank == 3 ? 2 : 1};
    r.size = x->type.rank == 4 ? width : turned && heads > 0 ? width / heads : r.turned;
    if (x->type.rank < 3 || x->type.rank > 4 || r.positions->type.rank < 0 ||
        r.positions->type.rank > 2 || r.turned < 2 || r.turned != (turned ? turned : r.size) ||
        r.turned > r.size || r.size > MAX_HEAD_SIZE || width < 1 || width % r.size ||
        kiln_node_int(node, "is_packed_batching", 0))
        return NULL;
    if (r.positions->type.rank < 2) { /* One number: the first position. */
        kiln_value *steps = kiln_emit_positions(node, x, x->type.rank - 2);
        steps = KILN_EMIT(node, "Add", KILN_INT64, steps, r.positions);
        r.positions = KILN_EMIT(node, "Unsqueeze", KILN_INT64, steps, KILN_INTS(node, 0));
    }
    if (x->type.rank == 4)
        return rotate(node, x, &r);
    x = KILN_EMIT_FP32(node, "Reshape", x, KILN_INTS(node, 0, 0, width / r.size, r.size));
    return KILN_EMIT_FP32(node, "Reshape", rotate(node, x, &r), KILN_INTS(node, 0, 0, width));
}
