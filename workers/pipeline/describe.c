#include "workers/pipeline/describe.h"

#include <math.h>

#include "verify/describe.h"

void kiln_describe_search(const kiln_search_result *search, const kiln_model *fused,
                          kiln_report *report)
{
    KILN_EACH (t, search->trials)
        kiln_report_add_plan(report, &(kiln_report_plan){t->label, t->error, t->bound, NAN,
                                                         t->lowered_macs, t->chosen});
    KILN_EACH (advice, search->advice)
        kiln_report_add_advice(report, "%s", *advice);
    report->search_was_cut = search->was_cut;
    if (search->reason) {
        kiln_describe_model(fused, report);
        kiln_report_reject(report, "%s", search->reason);
    }
}

static void describe_layers(const kiln_converted *result, const kiln_model *fused,
                            const kiln_plans *plans, kiln_report *report)
{
    static const char *const kinds[] = {"linear", "convolution", "table", "recurrent"};
    const double *errors = plans->proposal.layer_errors;
    kiln_layers layers = kiln_layers_find(fused);
    for (size_t i = 0; i < layers.count; i++) {
        const kiln_node *node = layers.items[i].node;
        const kiln_choice *choice = kiln_plan_choice(result->applied, node->name), fp32 = {0};
        if (!choice)
            choice = &fp32;
        kiln_buffer method = {0};
        kiln_choice_describe(choice, &method);
        KILN_ARENA_PUSH(
            report->arena, report->layers,
            (kiln_report_layer){node->name, kinds[layers.items[i].kind],
                                kiln_precision_names[choice->precision],
                                method.data ? kiln_arena_strdup(report->arena, method.data) : NULL,
                                errors ? errors[i] : NAN, kiln_node_macs(node, plans->stats)});
        kiln_buffer_free(&method);
    }
}

/* A safer plan was never tried by the search, so its figures are those of the held-out samples. */
static void describe_safer_plan(const kiln_converted *result, kiln_report *report)
{
    KILN_EACH (plan, report->plans)
        plan->chosen = false;
    const char *label = kiln_arena_format(report->arena, "safer plan %zu, on the held-out samples",
                                          result->plan_index);
    kiln_report_add_plan(report, &(kiln_report_plan){label, result->verification.error, NAN, NAN,
                                                     result->shares.macs, true});
}

static void describe_speed(const kiln_converted *result, const kiln_search_result *search,
                           kiln_report *report)
{
    const kiln_latency *converted = &result->verification.converted;
    for (size_t i = 0; i < search->trials.count && converted->run_count; i++)
        report->plans.items[i].ms =
            result->verification.fp32.median_ms / search->trials.items[i].speedup;
    KILN_EACH (plan, report->plans)
        if (plan->chosen && converted->run_count)
            plan->ms = converted->median_ms;
}

static void describe_unknown_work(const kiln_model *fused, kiln_report *report)
{
    kiln_buffer ops = {0};
    kiln_list_unknown_work(fused, &ops);
    if (ops.data)
        kiln_report_add_advice(report,
                               "The work of %.300s is not known, so the share of multiply-adds "
                               "lowered is an estimate: such an op counts as one product with its "
                               "largest weight, if it has one.",
                               ops.data);
    kiln_buffer_free(&ops);
}

void kiln_describe_result(const kiln_converted *result, const kiln_model *fused,
                          const kiln_plans *plans, kiln_report *report)
{
    report->precision = plans->proposal.precision;
    report->verification = result->verification;
    report->hashes.result = result->digest;
    report->converted_bytes = result->size_bytes;
    report->lowered_macs = result->shares.macs;
    report->lowered_weight_bytes = result->shares.weight_bytes;
    report->attempt = result->plan_index + 1;
    report->attempt_count = plans->proposal.plan_count;
    kiln_describe_model(result->model, report);
    describe_layers(result, fused, plans, report);
    describe_unknown_work(fused, report);
    if (result->plan_index)
        describe_safer_plan(result, report);
    describe_speed(result, &plans->proposal, report);
}
