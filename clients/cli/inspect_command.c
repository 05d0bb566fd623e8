/* kiln inspect: what a model holds, and what repair and fusion would make of it. The facts are
 * gathered as JSON, and the text is printed from that. */
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/custom_ops.h"
#include "clients/cli/shield.h"
#include "passes/fuse/fuse.h"
#include "passes/onnx.h"
#include "passes/plan.h"
#include "passes/repair/repair.h"
#include "passes/repair/widen.h"
#include "verify/session.h"
#include "workers/process.h"

enum { SCHEMA = 1, MAX_NOTES_SHOWN = 20 };

/* Names come from the file, and may be any bytes. */
static json_t *printable(const char *text)
{
    kiln_buffer safe = {0};
    kiln_buffer_append_printable(&safe, text);
    json_t *string = json_string(kiln_buffer_text(&safe));
    kiln_buffer_free(&safe);
    return string;
}

static void add_count(json_t *counts, const char *key, size_t amount)
{
    json_int_t sum = json_integer_value(json_object_get(counts, key)) + (json_int_t)amount;
    json_object_set_new(counts, key, json_integer(sum));
}

static json_t *describe_value(const kiln_value *value)
{
    json_t *shape = value->type.rank < 0 ? json_null() : json_array();
    for (int i = 0; i < value->type.rank; i++) {
        kiln_dim dim = value->type.dims[i];
        json_array_append_new(shape, dim.size >= 0 ? json_integer(dim.size)
                                     : dim.symbol  ? printable(dim.symbol)
                                                   : json_null());
    }
    return json_pack("{so ss so}", "name", printable(value->name), "type",
                     kiln_dtype_name(value->type.dtype), "shape", shape);
}

static void count_op(json_t *ops, const kiln_node *node)
{
    char *name = kiln_format("%s%s%s", node->domain, *node->domain ? "." : "", node->op_type);
    json_t *key = printable(name);
    add_count(ops, json_string_value(key), 1);
    json_decref(key);
    free(name);
}

static void count_weight(json_t *bytes, const kiln_tensor *tensor)
{
    if (tensor)
        add_count(bytes, kiln_dtype_name(tensor->dtype), kiln_tensor_size_bytes(tensor));
}

static void count_graph(const kiln_graph *graph, json_t *ops, json_t *bytes)
{
    KILN_EACH (value, graph->initializers)
        count_weight(bytes, (*value)->constant);
    for (const kiln_node *node = graph->first; node; node = node->next) {
        count_op(ops, node);
        KILN_EACH (attribute, node->attributes) {
            if (attribute->graph)
                count_graph(attribute->graph, ops, bytes);
            else if (kiln_node_is(node, "Constant"))
                count_weight(bytes, attribute->tensor);
        }
    }
}

/* Adds "opset", "ops" and "weight_bytes". */
static void describe_contents(const kiln_model *model, json_t *facts)
{
    json_t *ops = json_object(), *bytes = json_object();
    count_graph(model->graph, ops, bytes);
    json_object_update_new(facts, json_pack("{sI so so}", "opset", (json_int_t)model->opset, "ops",
                                            ops, "weight_bytes", bytes));
}

static json_t *describe_model(const kiln_model *model)
{
    json_t *inputs = json_array(), *outputs = json_array();
    KILN_EACH (input, model->graph->inputs)
        if (!(*input)->constant)
            json_array_append_new(inputs, describe_value(*input));
    KILN_EACH (output, model->graph->outputs)
        json_array_append_new(outputs, describe_value(*output));
    json_t *facts = json_pack("{si so so}", "schema", SCHEMA, "inputs", inputs, "outputs", outputs);
    describe_contents(model, facts);
    return facts;
}

static json_t *describe_fusion(const kiln_model *model)
{
    static const char *const kinds[] = {[KILN_LAYER_LINEAR] = "linear",
                                        [KILN_LAYER_CONV] = "conv",
                                        [KILN_LAYER_TABLE] = "table",
                                        [KILN_LAYER_RECURRENT] = "recurrent"};
    json_t *fused = json_object(), *layer_counts = json_object(), *declined = json_array();
    KILN_EACH_NODE (node, model)
        if (node->fused)
            add_count(fused, node->op_type, 1);
    kiln_layers layers = kiln_layers_find(model);
    KILN_EACH (layer, layers)
        add_count(layer_counts, kinds[layer->kind], 1);
    KILN_EACH (note, model->notes)
        json_array_append_new(declined, json_pack("{ss so so}", "pass", note->pass, "node",
                                                  printable(note->node ? note->node : ""), "reason",
                                                  printable(note->reason)));
    json_t *facts =
        json_pack("{so so so}", "fused", fused, "layers", layer_counts, "declined", declined);
    describe_contents(model, facts);
    return facts;
}

/* A model that cannot be repaired is still worth describing. */
static json_t *try_fusion(kiln_model *model)
{
    kiln_error err = {0};
    bool is_changed;
    if (kiln_model_restamp(model, &is_changed, &err) != KILN_OK ||
        kiln_model_widen(model, KILN_BFLOAT16, &is_changed, &err) != KILN_OK ||
        kiln_model_widen(model, KILN_FLOAT16, &is_changed, &err) != KILN_OK ||
        kiln_repair(model, kiln_evaluate_constants, &err) != KILN_OK ||
        kiln_fuse(model, &err) != KILN_OK)
        return json_pack("{so}", "error", printable(err.message));
    return describe_fusion(model);
}

/* libonnx and the runtime crash on some invalid graphs, such as a Conv with a stride of 0, and no
 * check short of their own inference finds them all. So they get a process to themselves. */
static kiln_status try_fusion_apart(kiln_model *model, const char *path, json_t **facts,
                                    kiln_error *err)
{
    kiln_process_end end;
    KILN_TRY(kiln_process_run(&(kiln_process){.name = "fusion"}, &end, err));
    if (end.is_child)
        _exit(json_dump_file(try_fusion(model), path, JSON_COMPACT) != 0);
    if (!(*facts = json_load_file(path, 0, NULL)))
        *facts =
            json_pack("{so}", "error",
                      json_sprintf("it crashed ONNX's libraries or Kiln (%s); the likely cause "
                                   "is a node with impossible shapes or attributes",
                                   end.signal ? strsignal(end.signal) : "aborted"));
    return KILN_OK;
}

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static void print_values(const char *title, const json_t *values)
{
    printf("%s\n", title);
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *value = json_array_get(values, i), *shape = json_object_get(value, "shape");
        printf("  %-28s %-8s %s", text_at(value, "name"), text_at(value, "type"),
               json_is_null(shape) ? "any shape" : "[");
        for (size_t axis = 0; axis < json_array_size(shape); axis++) {
            const json_t *dim = json_array_get(shape, axis);
            printf("%s", axis ? ", " : "");
            if (json_is_integer(dim))
                printf("%" JSON_INTEGER_FORMAT, json_integer_value(dim));
            else
                printf("%s", json_is_string(dim) ? json_string_value(dim) : "?");
        }
        printf("%s\n", json_is_null(shape) ? "" : "]");
    }
}

typedef struct {
    const char *name;
    json_int_t count;
} tally;

static int compare_tallies(const void *left, const void *right)
{
    const tally *a = left, *b = right;
    return a->count == b->count ? strcmp(a->name, b->name) : a->count < b->count ? 1 : -1;
}

/* Largest first, on lines that fit a terminal. */
static void print_counts(const char *title, json_t *counts, bool are_bytes)
{
    enum { WRAP_COLUMN = 72 };
    KILN_VECTOR(tally) tallies = {0};
    const char *name;
    json_t *count;
    json_object_foreach (counts, name, count)
        KILN_PUSH(tallies, (tally){name, json_integer_value(count)});
    if (tallies.count)
        qsort(tallies.items, tallies.count, sizeof(tally), compare_tallies);

    int column = printf("%-12s%s", title, tallies.count ? "" : " none");
    KILN_EACH (each, tallies) {
        if (column > WRAP_COLUMN)
            column = printf("\n%12s", "");
        if (are_bytes && each->count >= 100000)
            column += printf(" %.1f MB %s", (double)each->count / 1e6, each->name);
        else
            column += printf(" %" JSON_INTEGER_FORMAT "%s %s", each->count, are_bytes ? " B" : "",
                             each->name);
        column += printf("%s", each + 1 < tallies.items + tallies.count ? "," : "");
    }
    printf("\n");
    free(tallies.items);
}

static void print_contents(const json_t *facts)
{
    printf("%-12s %" JSON_INTEGER_FORMAT "\n", "  opset",
           json_integer_value(json_object_get(facts, "opset")));
    print_counts("  weights", json_object_get(facts, "weight_bytes"), true);
    print_counts("  ops", json_object_get(facts, "ops"), false);
}

static void print_fusion(const json_t *facts)
{
    printf("After repair and fusion\n");
    if (text_at(facts, "error")) {
        printf("  failed: %s\n", text_at(facts, "error"));
        return;
    }
    print_contents(facts);
    print_counts("  fused", json_object_get(facts, "fused"), false);
    print_counts("  layers", json_object_get(facts, "layers"), false);

    const json_t *notes = json_object_get(facts, "declined");
    size_t count = json_array_size(notes);
    printf("%s", count ? "Declined\n" : "");
    for (size_t i = 0; i < KILN_MIN(count, MAX_NOTES_SHOWN); i++) {
        const json_t *note = json_array_get(notes, i);
        printf("  %s at '%s': %s\n", text_at(note, "pass"), text_at(note, "node"),
               text_at(note, "reason"));
    }
    if (count > MAX_NOTES_SHOWN)
        printf("  and %zu more, which --json lists\n", count - MAX_NOTES_SHOWN);
}

static void print_facts(const json_t *facts)
{
    print_values("Inputs", json_object_get(facts, "inputs"));
    print_values("Outputs", json_object_get(facts, "outputs"));
    printf("As given\n");
    print_contents(facts);
    print_fusion(json_object_get(facts, "after_fusion"));
}

static int inspect(kiln_shield *shield, const kiln_arguments *arguments)
{
    kiln_error err = {0};
    kiln_model *model = NULL;
    if (kiln_custom_ops_load(arguments, &err) != KILN_OK ||
        kiln_model_read(arguments->operands.items[0], shield->scratch, &model, &err) != KILN_OK)
        return kiln_command_fail(&err);
    json_t *facts = describe_model(model), *fused = NULL;
    char *path = kiln_format("%s/fused.json", shield->scratch);
    kiln_status status = try_fusion_apart(model, path, &fused, &err);
    free(path);
    kiln_model_destroy(model);
    if (status != KILN_OK) {
        json_decref(facts);
        return kiln_command_fail(&err);
    }

    json_object_set_new(facts, "after_fusion", fused);
    if (kiln_argument(arguments, "json")) {
        json_dumpf(facts, stdout, JSON_INDENT(2));
        printf("\n");
    } else {
        print_facts(facts);
    }
    json_decref(facts);
    return KILN_EXIT_OK;
}

static int run(const kiln_arguments *arguments)
{
    return kiln_shield_run(inspect, arguments);
}

static const kiln_flag flags[] = {
    {"json", NULL, "Print JSON", 0},
    {0},
};

const kiln_command kiln_inspect_command = {
    .name = "inspect",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Show a model's inputs, ops and sizes, and what would fuse",
    .examples = "kiln inspect model.onnx\nkiln inspect model.onnx --json\n",
    .flags = {flags, kiln_custom_ops_flags, kiln_shield_flags},
    .run = run,
};
