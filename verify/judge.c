#include <string.h>

#include "verify/judge/state.h"
#include "verify/language/language.h"
#include "verify/samples/inputs.h"

/* The chance that an error over its budget is verified. */
#define RISK 0.05

static void list_ports(const kiln_model *model, kiln_arena *arena, kiln_ports *inputs,
                       kiln_ports *outputs)
{
    KILN_EACH (value, model->graph->inputs)
        if (!kiln_input_has_default(*value))
            KILN_ARENA_PUSH(
                arena, *inputs,
                (kiln_port){kiln_arena_strdup(arena, (*value)->name), kiln_value_form(*value)});
    KILN_EACH (value, model->graph->outputs)
        KILN_ARENA_PUSH(
            arena, *outputs,
            (kiln_port){kiln_arena_strdup(arena, (*value)->name), kiln_value_form(*value)});
}

/* Does `after` accept every shape that `before` does? Outputs' shapes are compared as they come. */
static bool takes_as_much(const kiln_tensor *before, const kiln_tensor *after)
{
    return kiln_input_accepts(&(kiln_input){.form = *after}, before);
}

static kiln_status compare_ports(const kiln_ports *before, const kiln_ports *after, bool is_input,
                                 kiln_error *err)
{
    const char *kind = is_input ? "input" : "output";
    if (before->count != after->count)
        return kiln_fail(err, KILN_ERR_INPUT, "it has %zu %ss, and the original has %zu",
                         after->count, kind, before->count);
    for (size_t i = 0; i < before->count; i++) {
        const kiln_port *a = &before->items[i], *b = &after->items[i];
        if (strcmp(a->name, b->name) != 0)
            return kiln_fail(err, KILN_ERR_INPUT, "its %s %zu is '%s', and the original's is '%s'",
                             kind, i, b->name, a->name);
        bool keeps_type = a->form.dtype == b->form.dtype || a->form.dtype == KILN_DTYPE_UNKNOWN;
        if (!keeps_type || (is_input && !takes_as_much(&a->form, &b->form)))
            return kiln_fail(
                err, KILN_ERR_INPUT, "its %s '%s' is %s %s, and the original's is %s %s", kind,
                a->name, kiln_dtype_name(b->form.dtype),
                kiln_dims_text(b->form.dims, b->form.rank).text, kiln_dtype_name(a->form.dtype),
                kiln_dims_text(a->form.dims, a->form.rank).text);
    }
    return KILN_OK;
}

kiln_status kiln_judge_check_interface(const kiln_judge *judge, const kiln_model *model,
                                       kiln_error *err)
{
    kiln_arena *arena = kiln_arena_create();
    kiln_ports inputs = {0}, outputs = {0};
    list_ports(model, arena, &inputs, &outputs);
    kiln_status status = compare_ports(&judge->inputs_declared, &inputs, true, err);
    if (status == KILN_OK)
        status = compare_ports(&judge->outputs_declared, &outputs, false, err);
    kiln_arena_destroy(arena);
    return status;
}

kiln_status kiln_model_check_interface(const kiln_model *original, const kiln_model *model,
                                       kiln_error *err)
{
    kiln_judge judge = {.arena = kiln_arena_create()};
    list_ports(original, judge.arena, &judge.inputs_declared, &judge.outputs_declared);
    kiln_status status = kiln_judge_check_interface(&judge, model, err);
    kiln_arena_destroy(judge.arena);
    return status;
}

static bool suits(const kiln_measure *measure, kiln_dtype dtype)
{
    return dtype == KILN_DTYPE_UNKNOWN ||
           (kiln_dtype_is_float(dtype) ? measure->suits_floats : measure->suits_integers);
}

/* Applies MEASURE to every output that it suits, or OUTPUT=MEASURE to that one. */
static kiln_status apply_metric_item(kiln_judge *judge, char *item, kiln_error *err)
{
    char *equals = strrchr(item, '=');
    kiln_check check;
    KILN_TRY(kiln_check_parse(equals ? equals + 1 : item, judge->arena, &check, err));
    if (equals)
        *equals = '\0';

    bool applied = false;
    for (size_t i = 0; i < judge->outputs.count; i++) {
        const kiln_port *port = &judge->outputs_declared.items[i];
        if ((!equals || strcmp(item, port->name) == 0) && suits(check.measure, port->form.dtype)) {
            judge->outputs.items[i].checks.items[0].check = check;
            judge->outputs.items[i].is_covered = true;
            judge->outputs.items[i].is_named = equals;
            applied = true;
        }
    }
    if (applied)
        return KILN_OK;
    kiln_buffer names = {0};
    KILN_EACH (port, judge->outputs_declared)
        kiln_buffer_printf(&names, "%s'%s' (%s)", names.size_bytes ? ", " : "", port->name,
                           kiln_dtype_name(port->form.dtype));
    kiln_fail(err, KILN_ERR_USAGE, "--metric: '%s' matches no floating-point output; there is %s",
              item, kiln_buffer_text(&names));
    kiln_buffer_free(&names);
    return err->status;
}

static void list_outputs(kiln_judge *judge, const kiln_model *model)
{
    kiln_output_origin *origins = kiln_alloc(model->graph->outputs.count, sizeof *origins);
    kiln_output_origins_find(model, origins);
    for (size_t i = 0; i < model->graph->outputs.count; i++) {
        const char *name = judge->outputs_declared.items[i].name;
        kiln_judged_output output = {
            .name = name,
            .decision = kiln_decision_find(model->graph->outputs.items[i], judge->arena),
            .profile = {.name = name, .origin = origins[i]},
        };
        const char *scores = output.decision.scores;
        if (scores && !kiln_model_value(model, scores)->is_graph_output)
            output.exposed_name = kiln_arena_format(judge->arena, "kiln/scores/%zu", i);
        KILN_ARENA_PUSH(judge->arena, output.checks,
                        (kiln_judged_check){.check = kiln_check_default(&kiln_measure_l2),
                                            .budget = judge->budget});
        KILN_ARENA_PUSH(judge->arena, judge->outputs, output);
    }
    free(origins);
}

static kiln_status set_up(kiln_judge *judge, const kiln_judge_setup *setup, kiln_error *err)
{
    list_ports(setup->model, judge->arena, &judge->inputs_declared, &judge->outputs_declared);
    if (!judge->outputs_declared.count)
        return kiln_fail(err, KILN_ERR_INPUT, "the model has no outputs, so nothing can be judged");
    judge->meter = setup->meter;
    KILN_TRY(kiln_language_open(setup, judge->risk, &judge->language, err));
    if (judge->language) {
        judge->doubt = kiln_language_doubt(judge->language);
        return KILN_OK;
    }
    list_outputs(judge, setup->model);
    char *items = kiln_arena_strdup(judge->arena, setup->metric ? setup->metric : "");
    for (char *item; (item = strsep(&items, ","));)
        if (*(item += strspn(item, " ")))
            KILN_TRY(apply_metric_item(judge, item, err));

    KILN_TRY(kiln_judge_run_reference(judge, setup, err));
    return kiln_judge_survey(judge, err);
}

kiln_status kiln_judge_create(const kiln_judge_setup *setup, kiln_judge **judge, kiln_error *err)
{
    kiln_judge *created = kiln_alloc(1, sizeof *created);
    created->arena = kiln_arena_create();
    created->samples = setup->samples;
    created->scratch = kiln_arena_strdup(created->arena, setup->scratch);
    created->budget = setup->budget;
    created->risk = RISK / (double)KILN_MAX(setup->attempts, 1);
    created->holds_answers = setup->holds_answers;
    created->is_exact = setup->is_exact;
    kiln_status status = set_up(created, setup, err);
    if (status != KILN_OK)
        kiln_judge_destroy(created);
    *judge = status == KILN_OK ? created : NULL;
    return status;
}

void kiln_judge_destroy(kiln_judge *judge)
{
    if (!judge)
        return;
    kiln_language_destroy(judge->language);
    kiln_spool_destroy(judge->reference);
    kiln_spool_destroy(judge->decisions);
    kiln_arena_destroy(judge->arena);
    free(judge);
}

kiln_language *kiln_judge_language(const kiln_judge *judge)
{
    return judge->language;
}

double kiln_default_budget(const char *metric, kiln_precision precision)
{
    kiln_arena *arena = kiln_arena_create();
    kiln_check check;
    bool has_own = metric && kiln_check_parse(metric, arena, &check, &(kiln_error){0}) == KILN_OK &&
                   check.measure->default_budgets;
    kiln_arena_destroy(arena);
    return has_own ? check.measure->default_budgets[precision]
                   : kiln_precision_default_budget(precision);
}

const char *kiln_judge_doubt(const kiln_judge *judge)
{
    return judge->doubt;
}

bool kiln_judge_is_random(const kiln_judge *judge)
{
    return judge->is_random;
}
