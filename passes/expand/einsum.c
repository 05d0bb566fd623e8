/* An Einsum of two operands, or a MatMul whose weight has more axes, as plain MatMuls. */
#include <ctype.h>
#include <string.h>

#include "passes/expand/ops.h"

/* A letter for each axis. Those of an ellipsis get the codes 1, 2 and so on, from its end. */
typedef struct {
    char of[KILN_MAX_RANK + 1];
} axes;

typedef struct {
    kiln_value *a, *b;
    axes a_axes, b_axes, result;
    axes batch, rows, inner, columns; /* In both and the result; only in a; summed; only in b. */
} product;

static int rank_of(const axes *list)
{
    return (int)strlen(list->of);
}

static int place_of(const axes *list, char letter)
{
    const char *at = strchr(list->of, letter);
    return at ? (int)(at - list->of) : -1;
}

static bool append(axes *list, char letter)
{
    if (rank_of(list) == KILN_MAX_RANK || place_of(list, letter) >= 0)
        return false;
    list->of[rank_of(list)] = letter;
    return true;
}

/* The lists share no letter, and are no longer together than an operand or the result. */
static axes joined(const axes *first, const axes *second, const axes *third)
{
    axes all = *first;
    for (const char *letter = second->of; *letter; letter++)
        append(&all, *letter);
    for (const char *letter = third->of; *letter; letter++)
        append(&all, *letter);
    return all;
}

/* Reads from `*text` through `end`. An ellipsis stands for `hidden` axes. */
static bool read_term(const char **text, const char *end, int hidden, axes *term)
{
    const char *stop = *end ? strstr(*text, end) : strchr(*text, '\0');
    bool is_valid = stop != NULL;
    for (const char *at = *text; is_valid && at < stop; at++) {
        if (strncmp(at, "...", 3) != 0) {
            is_valid = *at == ' ' || (isalpha((unsigned char)*at) && append(term, *at));
            continue;
        }
        for (int axis = hidden; is_valid && axis > 0; axis--)
            is_valid = append(term, (char)axis);
        at += 2;
    }
    *text = is_valid ? stop + strlen(end) : "";
    return is_valid;
}

static bool read_operand(const char **text, const char *end, const kiln_value *value, axes *term,
                         int *most_hidden)
{
    axes named = {0};
    if (value->type.rank < 1 || value->type.rank > KILN_MAX_RANK ||
        !read_term(&(const char *){*text}, end, 0, &named))
        return false;
    int hidden = value->type.rank - rank_of(&named);
    *most_hidden = KILN_MAX(*most_hidden, hidden);
    return read_term(text, end, hidden, term) && rank_of(term) == value->type.rank;
}

/* False unless every axis is kept, or summed over both operands with no broadcast. */
static bool sort_axes(product *p)
{
    p->batch = p->rows = p->inner = p->columns = (axes){0};
    for (const char *letter = p->result.of; *letter; letter++) {
        bool in_a = place_of(&p->a_axes, *letter) >= 0, in_b = place_of(&p->b_axes, *letter) >= 0;
        if (!in_a && !in_b)
            return false;
        append(in_a && in_b ? &p->batch : in_a ? &p->rows : &p->columns, *letter);
    }
    for (int axis = 0; axis < rank_of(&p->a_axes); axis++) {
        char letter = p->a_axes.of[axis];
        int other = place_of(&p->b_axes, letter);
        if (place_of(&p->result, letter) < 0 && other >= 0 &&
            (kiln_value_dim(p->a, axis) == 1) == (kiln_value_dim(p->b, other) == 1))
            append(&p->inner, letter);
    }
    int shared = rank_of(&p->batch) + rank_of(&p->inner);
    return *p->inner.of && *p->columns.of && shared + rank_of(&p->rows) == rank_of(&p->a_axes) &&
           shared + rank_of(&p->columns) == rank_of(&p->b_axes);
}

static void swap_operands(product *p)
{
    *p = (product){
        .a = p->b, .b = p->a, .a_axes = p->b_axes, .b_axes = p->a_axes, .result = p->result};
}

static kiln_value *reorder(kiln_node *node, kiln_value *x, const axes *from, axes to)
{
    int64_t perm[KILN_MAX_RANK];
    for (int axis = 0; axis < rank_of(&to); axis++)
        perm[axis] = place_of(from, to.of[axis]);
    return kiln_emit_transpose(node, x, rank_of(&to), perm);
}

/* Keeps the first `kept` axes, and gives the rest these sizes. */
static kiln_value *reshape_tail(kiln_node *node, kiln_value *x, int kept, int count,
                                const int64_t *sizes)
{
    int64_t shape[KILN_MAX_RANK] = {0};
    memcpy(shape + kept, sizes, (size_t)count * sizeof *sizes);
    return KILN_EMIT_FP32(
        node, "Reshape", x,
        kiln_constant_ints(node->graph, "shape", (size_t)kept + (size_t)count, shape));
}

static kiln_value *project(kiln_node *node, const product *p)
{
    int64_t widths[KILN_MAX_RANK], matrix[2] = {1, 1};
    int rows = rank_of(&p->rows), columns = rank_of(&p->columns);
    for (int axis = 0; axis < columns; axis++) {
        widths[axis] = kiln_value_dim(p->b, place_of(&p->b_axes, p->columns.of[axis]));
        matrix[1] *= widths[axis];
    }
    for (const char *letter = p->inner.of; *letter; letter++)
        matrix[0] *= kiln_value_dim(p->b, place_of(&p->b_axes, *letter));

    kiln_value *x = reorder(node, p->a, &p->a_axes, joined(&p->batch, &p->rows, &p->inner));
    kiln_value *weight = reorder(node, p->b, &p->b_axes, joined(&p->batch, &p->inner, &p->columns));
    if (rank_of(&p->inner) > 1)
        x = reshape_tail(node, x, rows, 1, matrix);
    if (rank_of(&p->b_axes) > 2)
        weight = reshape_tail(node, weight, 0, 2, matrix);
    kiln_value *y = KILN_EMIT_FP32(node, "MatMul", x, weight);
    return columns > 1 ? reshape_tail(node, y, rows, columns, widths) : y;
}

static axes without(const axes *list, char letter)
{
    axes rest = {0};
    for (const char *other = list->of; *other; other++)
        if (*other != letter)
            append(&rest, *other);
    return rest;
}

static kiln_value *take_head(kiln_node *node, kiln_value *x, int axis, int64_t head)
{
    kiln_value *index = kiln_constant_create(node->graph, "head", KILN_INT64, 0, NULL, &head);
    kiln_value *part = KILN_EMIT_FP32(node, "Gather", x, index);
    kiln_node_set_int(part->producer, "axis", axis);
    kiln_dim dims[KILN_MAX_RANK];
    for (int i = 0; i + 1 < x->type.rank; i++)
        dims[i] = x->type.dims[i + (i >= axis)];
    kiln_value_set_type(part, KILN_FLOAT32, x->type.rank - 1, dims);
    return part;
}

/* Each head has a weight and an input of its own, and becomes a layer if it is large enough. */
static kiln_value *project_each_head(kiln_node *node, const product *p)
{
    enum { MAX_HEADS = 64, LEAST_ELEMENTS = 4096 };
    char letter = p->batch.of[0];
    int in_a = place_of(&p->a_axes, letter), in_b = place_of(&p->b_axes, letter);
    int64_t heads = kiln_value_dim(p->b, in_b);
    if (heads > MAX_HEADS || kiln_value_dim(p->a, in_a) != heads ||
        kiln_tensor_count(p->b->constant) < (size_t)heads * LEAST_ELEMENTS)
        return NULL;
    kiln_value *results[MAX_HEADS];
    for (int64_t head = 0; head < heads; head++) {
        product one = *p;
        one.a = take_head(node, p->a, in_a, head), one.b = take_head(node, p->b, in_b, head);
        one.a_axes = without(&p->a_axes, letter), one.b_axes = without(&p->b_axes, letter);
        one.batch = (axes){0};
        results[head] = KILN_EMIT_FP32(node, "Unsqueeze", project(node, &one),
                                       KILN_INTS(node, place_of(&p->result, letter)));
    }
    kiln_value *y =
        kiln_node_emit(node->graph, node, "Concat", KILN_FLOAT32, (size_t)heads, results);
    kiln_node_set_int(y->producer, "axis", place_of(&p->result, letter));
    return y;
}

/* NULL unless `b` is a weight that can be made a matrix, or one for each head. */
static kiln_value *apply_weight(kiln_node *node, const product *p)
{
    if (!p->b->constant || !kiln_tensor_count(p->b->constant) || rank_of(&p->batch) > 1)
        return NULL;
    axes made = joined(&(axes){0}, &p->rows, &p->columns);
    kiln_value *y = *p->batch.of ? project_each_head(node, p) : project(node, p);
    if (*p->batch.of) {
        char *at = made.of + place_of(&p->result, p->batch.of[0]);
        memmove(at + 1, at, strlen(at));
        *at = p->batch.of[0];
    }
    return y ? reorder(node, y, &made, p->result) : NULL;
}

static kiln_value *multiply(kiln_node *node, const product *p)
{
    if (rank_of(&p->rows) != 1 || rank_of(&p->inner) != 1 || rank_of(&p->columns) != 1)
        return NULL;
    kiln_value *a = reorder(node, p->a, &p->a_axes, joined(&p->batch, &p->rows, &p->inner));
    kiln_value *b = reorder(node, p->b, &p->b_axes, joined(&p->batch, &p->inner, &p->columns));
    axes made = joined(&p->batch, &p->rows, &p->columns);
    return reorder(node, KILN_EMIT_FP32(node, "MatMul", a, b), &made, p->result);
}

/* Without "->", the result has the ellipsis and then, in order, the letters that occur once. */
static void imply_result(product *p, int hidden)
{
    for (int axis = hidden; axis > 0; axis--)
        append(&p->result, (char)axis);
    for (char letter = 'A'; letter != 'z' + 1; letter++)
        if ((place_of(&p->a_axes, letter) < 0) != (place_of(&p->b_axes, letter) < 0))
            append(&p->result, letter);
}

kiln_value *kiln_expand_einsum(kiln_node *node)
{
    const char *text = kiln_node_string(node, "equation", "");
    bool is_explicit = strstr(text, "->") != NULL;
    product p = {.a = kiln_node_input(node, 0), .b = kiln_node_input(node, 1)};
    int hidden = 0;
    if (node->inputs.count != 2 || !read_operand(&text, ",", p.a, &p.a_axes, &hidden) ||
        !read_operand(&text, is_explicit ? "->" : "", p.b, &p.b_axes, &hidden) ||
        !read_term(&text, "", hidden, &p.result))
        return NULL;
    if (!is_explicit)
        imply_result(&p, hidden);
    if (!*p.result.of)
        return NULL;

    /* A weight goes second, and otherwise the operand that has the result's last axis. */
    char last = p.result.of[rank_of(&p.result) - 1];
    if (!p.b->constant && (p.a->constant || place_of(&p.b_axes, last) < 0))
        swap_operands(&p);
    if (!sort_axes(&p))
        return NULL;
    kiln_value *y = apply_weight(node, &p);
    return y ? y : multiply(node, &p);
}

static kiln_value *squeezed(kiln_node *node, kiln_value *x, size_t count, const int64_t *idle)
{
    if (!count)
        return x;
    kiln_dim dims[KILN_MAX_RANK];
    int rank = 0;
    for (size_t axis = 0, next = 0; axis < (size_t)x->type.rank; axis++)
        if (next < count && idle[next] == (int64_t)axis)
            next++;
        else
            dims[rank++] = x->type.dims[axis];
    kiln_value *y =
        KILN_EMIT_FP32(node, "Squeeze", x, kiln_constant_ints(node->graph, "idle", count, idle));
    kiln_value_set_type(y, KILN_FLOAT32, rank, dims);
    return y;
}

/* The weight's leading axes are its heads, or of size 1. Heads share an input that has one there.
 */
kiln_value *kiln_expand_matmul(kiln_node *node)
{
    kiln_value *x = kiln_node_input(node, 0), *weight = kiln_node_input(node, 1);
    const kiln_tensor *w = weight->constant;
    if (!w || w->rank <= 2 || x->type.rank < 2 || x->type.rank > KILN_MAX_RANK ||
        !kiln_tensor_count(w))
        return NULL;
    const int64_t *matrix = w->dims + w->rank - 2;
    if (kiln_tensor_count(w) == (size_t)(matrix[0] * matrix[1]) && x->type.rank >= w->rank)
        return KILN_EMIT_FP32(node, "MatMul", x, reshape_tail(node, weight, 0, 2, matrix));

    product p = {.a = x, .b = weight};
    int64_t idle[KILN_MAX_RANK], dims[KILN_MAX_RANK];
    size_t idle_count = 0;
    for (int axis = -KILN_MAX(x->type.rank, w->rank); axis < -2; axis++) {
        bool in_x = axis >= -x->type.rank;
        bool is_head = axis >= -w->rank && (w->dims[w->rank + axis] > 1 || !in_x);
        append(&p.result, (char)-axis);
        if (is_head)
            dims[rank_of(&p.b_axes)] = w->dims[w->rank + axis], append(&p.b_axes, (char)-axis);
        if (is_head && kiln_value_dim(x, axis) == 1)
            idle[idle_count++] = x->type.rank + axis;
        else if (in_x)
            append(&p.a_axes, (char)-axis);
    }
    memcpy(dims + rank_of(&p.b_axes), matrix, 2 * sizeof *matrix);
    p.a_axes = joined(&p.a_axes, &(axes){"t"}, &(axes){"k"});
    p.b_axes = joined(&p.b_axes, &(axes){"k"}, &(axes){"n"});
    p.result = joined(&p.result, &(axes){"t"}, &(axes){"n"});
    p.a = squeezed(node, x, idle_count, idle);
    p.b = kiln_value_create(weight->graph, weight->name);
    kiln_tensor view = {KILN_FLOAT32, rank_of(&p.b_axes), {0}, w->data};
    memcpy(view.dims, dims, (size_t)view.rank * sizeof *dims);
    kiln_value_make_constant(p.b, &view);
    return sort_axes(&p) ? apply_weight(node, &p) : NULL;
}
