#include "passes/graph_hash.h"

#include <inttypes.h>
#include <onnx-ml.pb-c.h>

#include "common/buffer.h"

enum { MAX_SHAPE_ELEMENTS = 2 * KILN_MAX_RANK };

typedef struct {
    kiln_buffer text; /* What is hashed. */
    kiln_arena *arena;
    kiln_map numbers; /* Values are numbered as they are met. */
} outline;

static void add_tensor(outline *o, const kiln_tensor *tensor)
{
    kiln_buffer_printf(&o->text, "tensor %d", (int)tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        kiln_buffer_printf(&o->text, "x%" PRId64, tensor->dims[axis]);
    if (tensor->dtype == KILN_INT64 && kiln_tensor_count(tensor) <= MAX_SHAPE_ELEMENTS)
        kiln_buffer_append(&o->text, tensor->data, kiln_tensor_size_bytes(tensor));
}

static void add_value(outline *o, const kiln_value *value)
{
    const char *number = value ? kiln_map_get(&o->numbers, value->name) : " absent";
    if (!number) {
        number = kiln_arena_format(o->arena, " #%zu", o->numbers.count);
        kiln_map_put(&o->numbers, value->name, (void *)number);
        if (value->constant)
            add_tensor(o, value->constant);
    }
    kiln_buffer_printf(&o->text, "%s ", number);
}

static void add_port(outline *o, const char *role, const kiln_value *value)
{
    kiln_buffer_printf(&o->text, "\n%s %s %d", role, value->graph->owner ? "" : value->name,
                       (int)value->type.dtype);
    for (int axis = 0; axis < value->type.rank; axis++)
        kiln_buffer_printf(&o->text, "x%" PRId64, KILN_MAX(value->type.dims[axis].size, -1));
    add_value(o, value);
}

static void add_graph(outline *o, const kiln_graph *graph);

static void add_attribute(outline *o, const kiln_attribute *a)
{
    kiln_buffer_printf(&o->text, " %s=%" PRId64 ",%a,%zu,", a->name, a->i, a->f, a->count);
    if (a->kind == KILN_ATTRIBUTE_STRING)
        kiln_buffer_append(&o->text, a->s, a->count);
    else if (a->kind == KILN_ATTRIBUTE_INTS)
        kiln_buffer_append(&o->text, a->ints, a->count * sizeof *a->ints);
    else if (a->tensor)
        add_tensor(o, a->tensor);
    else if (a->graph)
        add_graph(o, a->graph);
}

static void add_graph(outline *o, const kiln_graph *graph)
{
    KILN_EACH (input, graph->inputs)
        add_port(o, "input", *input);
    for (const kiln_node *node = graph->first; node; node = node->next) {
        kiln_buffer_printf(&o->text, "\n%s.%s", node->domain, node->op_type);
        KILN_EACH (input, node->inputs)
            add_value(o, *input);
        KILN_EACH (attribute, node->attributes)
            add_attribute(o, attribute);
        kiln_buffer_printf(&o->text, "->");
        KILN_EACH (output, node->outputs)
            add_value(o, *output);
    }
    KILN_EACH (output, graph->outputs)
        add_port(o, "output", *output);
}

kiln_digest kiln_model_graph_digest(const kiln_model *model)
{
    outline o = {.arena = kiln_arena_create()};
    kiln_buffer_printf(&o.text, "opset %" PRId64, model->opset);
    add_graph(&o, model->graph);
    for (size_t i = 0; i < model->origin->n_functions; i++) {
        const Onnx__FunctionProto *function = model->origin->functions[i];
        kiln_buffer_printf(&o.text, "\nfunction");
        for (size_t k = 0; k < function->n_node; k++)
            if (function->node[k]->op_type)
                kiln_buffer_printf(&o.text, " %s", function->node[k]->op_type);
    }
    kiln_digest digest = kiln_sha256_bytes(o.text.data, o.text.size_bytes);
    kiln_buffer_free(&o.text);
    kiln_map_free(&o.numbers);
    kiln_arena_destroy(o.arena);
    return digest;
}
