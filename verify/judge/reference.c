/* Runs the original model, once, and keeps what it gives. */
#include <math.h>
#include <onnx-ml.pb-c.h>
#include <string.h>

#include "passes/onnx.h"
#include "verify/judge/state.h"

typedef struct {
    kiln_judge *judge;
    const char *path;
    const kiln_model *model; /* If not NULL, it is run in the file's place. */
    kiln_machine machine;
    kiln_spool *spool;
    kiln_session *session;
} recorder;

kiln_output kiln_record_output(const kiln_feed *record, const char *name)
{
    kiln_output output = {.items = (kiln_tensor *)kiln_feed_find(record, name)};
    size_t at = output.items ? (size_t)(output.items - record->tensors) : record->count;
    for (; at < record->count && strcmp(record->names[at], name) == 0; at++)
        output.count++;
    return output;
}

/* What the stock runtime cannot do with the original is the input's fault. */
static kiln_status blame_input(kiln_error *err)
{
    if (err->status == KILN_ERR_RUNTIME)
        err->status = KILN_ERR_INPUT;
    return err->status;
}

static const char *remedy_for(const char *cause)
{
    if (strstr(cause, "opset versions") || strstr(cause, "Unsupported model IR version"))
        return "export it with an older opset and IR version";
    if (strstr(cause, "not a registered"))
        return "give the library of that op to --custom-ops, of this command or of the worker, or "
               "export the model with standard ops";
    if (strstr(cause, "No Op registered") || strstr(cause, "Could not find an implementation"))
        return "export it in fp32 with standard ops, of opset 7 or newer";
    return "check it with onnx.checker, and export it again";
}

static kiln_status reopen(recorder *r, kiln_error *err)
{
    kiln_session_destroy(r->session);
    kiln_executor executor = KILN_EXECUTOR_REFERENCE;
    if (r->model ? kiln_session_open_model(r->model, executor, &r->machine, &r->session, err)
                 : kiln_session_open(r->path, executor, &r->machine, &r->session, err)) {
        kiln_fail(err, err->status,
                  "ONNX Runtime %s cannot load the model, so there is no reference (%.800s); %s",
                  kiln_runtime_version(), err->message, remedy_for(err->message));
        return blame_input(err);
    }
    return KILN_OK;
}

static bool holds_nan(const kiln_tensor *tensors, size_t count)
{
    for (const kiln_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        size_t length = kiln_dtype_is_float(tensor->dtype) ? kiln_tensor_count(tensor) : 0;
        for (size_t i = 0; i < length; i++)
            if (isnan(kiln_tensor_get(tensor, i)))
                return true;
    }
    return false;
}

/* A NaN in a feed is a missing value if the model answers it, and a damaged sample if not. */
static kiln_status run_and_keep(recorder *r, const kiln_feed *feed, size_t record, kiln_error *err)
{
    KILN_TRY(kiln_session_run(r->session, feed, err));
    bool is_fed_nan = holds_nan(feed->tensors, feed->count);
    kiln_feed outputs;
    kiln_status status = kiln_session_record(r->session, &outputs, err);
    for (size_t i = 0; status == KILN_OK && i < outputs.count; i++)
        status = is_fed_nan && holds_nan(&outputs.tensors[i], 1)
                     ? kiln_fail(err, KILN_ERR_INPUT,
                                 "it holds NaN, which reaches the output '%s'; remove or mend it",
                                 outputs.names[i])
                     : kiln_spool_add(r->spool, record, outputs.names[i], &outputs.tensors[i], err);
    kiln_feed_free(&outputs);
    return status;
}

static kiln_status record_sample(recorder *r, size_t sample, size_t record, kiln_error *err)
{
    kiln_feed feed;
    kiln_status status = kiln_samples_read(r->judge->samples, sample, &feed, err);
    if (status == KILN_OK)
        status = run_and_keep(r, &feed, record, err);
    kiln_feed_free(&feed);
    if (status == KILN_OK)
        return KILN_OK;
    if (kiln_samples_describe(r->judge->samples)->generated)
        kiln_fail_within(err, "the model does not run on generated inputs; give it --samples or "
                              "--input-shapes");
    else
        kiln_fail_within(err, "the model does not run on sample %zu", sample);
    return blame_input(err);
}

static kiln_status record_set(recorder *r, kiln_sample_set set, kiln_error *err)
{
    KILN_EACH (sample, set)
        KILN_TRY(record_sample(r, *sample, *sample, err));
    return KILN_OK;
}

/* Threads may sum in another order from one run to the next, which is not randomness. */
static bool same_but_for_rounding(const kiln_feed *a, const kiln_feed *b)
{
    for (size_t i = 0; i < a->count && a->count == b->count; i++) {
        kiln_l2_sums sums = {0};
        if (!kiln_tensor_same_shape(&a->tensors[i], &b->tensors[i]) ||
            a->tensors[i].dtype != b->tensors[i].dtype)
            return false;
        kiln_l2_add(&a->tensors[i], &b->tensors[i], 0, &sums);
        if (sums.squares.part > 1e-12 * sums.squares.whole)
            return false;
    }
    return a->count == b->count;
}

static kiln_status test_randomness(recorder *r, const kiln_samples_info *info, kiln_error *err)
{
    size_t sample = info->held_out.items[0], spare_record = info->count;
    kiln_feed first = {0}, second = {0};
    KILN_TRY(record_sample(r, sample, spare_record, err));
    kiln_status status = kiln_spool_read(r->spool, sample, &first, err);
    if (status == KILN_OK)
        status = kiln_spool_read(r->spool, spare_record, &second, err);
    if (status == KILN_OK && !same_but_for_rounding(&first, &second))
        r->judge->is_random = true;
    kiln_feed_free(&first);
    kiln_feed_free(&second);
    return status;
}

static kiln_status record_parts(recorder *r, kiln_error *err)
{
    const kiln_samples_info *info = kiln_samples_describe(r->judge->samples);
    KILN_TRY(reopen(r, err));
    KILN_TRY(record_set(r, info->held_out, err));
    KILN_TRY(test_randomness(r, info, err));
    if (info->held_out.count == info->distinct_count)
        return KILN_OK;
    /* Fresh sessions draw the same numbers, and a candidate meets each part in a fresh session. */
    if (r->judge->is_random)
        KILN_TRY(reopen(r, err));
    return record_set(r, info->tuning, err);
}

static kiln_status record(kiln_judge *judge, const kiln_judge_setup *setup, const kiln_model *model,
                          kiln_spool **spool, kiln_error *err)
{
    KILN_TRY(kiln_spool_create(setup->scratch, spool, err));
    recorder r = {judge, setup->path, model, {.threads = setup->threads}, *spool, NULL};
    kiln_status status = record_parts(&r, err);
    kiln_session_destroy(r.session);
    return status;
}

/* Makes the scores behind the decisions the model's only outputs. False if there are none. */
static bool expose_decisions(kiln_judge *judge, kiln_model *model)
{
    kiln_graph *graph = model->graph;
    KILN_EACH (output, graph->outputs)
        (*output)->is_graph_output = false;
    graph->outputs.count = 0;
    KILN_EACH (output, judge->outputs) {
        const char *name = output->decision.scores;
        if (!output->exposed_name)
            continue;
        kiln_value *scores = name ? kiln_model_value(model, name) : NULL;
        if (!scores || !kiln_dtype_is_float(scores->type.dtype)) {
            output->decision.scores = NULL;
        } else if (!scores->is_graph_output) {
            scores->is_graph_output = true;
            KILN_ARENA_PUSH(model->arena, graph->outputs, scores);
        }
    }
    kiln_model_prune(model);
    return graph->outputs.count > 0;
}

/* The scores come from a run of their own, so that the reference stays the untouched file. */
static kiln_status record_decisions(kiln_judge *judge, const kiln_judge_setup *setup,
                                    kiln_model *copy, kiln_error *err)
{
    bool any = false;
    KILN_EACH (output, judge->outputs)
        any |= output->exposed_name != NULL;
    if (!any)
        return KILN_OK;
    kiln_error ignored; /* Scores of unknown type are left out, and so excuse nothing. */
    kiln_model_infer_shapes(copy, &ignored);
    return expose_decisions(judge, copy) ? record(judge, setup, copy, &judge->decisions, err)
                                         : KILN_OK;
}

static bool has_overloads(const kiln_model *model)
{
    for (size_t i = 0; model->origin && i < model->origin->n_functions; i++)
        if (model->origin->functions[i]->overload && *model->origin->functions[i]->overload)
            return true;
    return false;
}

kiln_status kiln_judge_open_original(const char *path, const kiln_model *model, int threads,
                                     kiln_session **session, kiln_error *err)
{
    kiln_model *copy = has_overloads(model) ? kiln_model_clone(model) : NULL;
    recorder r = {.path = path, .model = copy, .machine.threads = threads};
    kiln_status status = copy ? kiln_model_inline_functions(copy, err) : KILN_OK;
    if (status == KILN_OK)
        status = reopen(&r, err);
    *session = r.session;
    kiln_model_destroy(copy);
    return status;
}

kiln_status kiln_judge_run_reference(kiln_judge *judge, const kiln_judge_setup *setup,
                                     kiln_error *err)
{
    /* The runtime silently runs one body for all the overloads of a function. */
    bool must_inline = has_overloads(setup->model);
    kiln_model *copy = kiln_model_clone(setup->model);
    kiln_status status = must_inline ? kiln_model_inline_functions(copy, err) : KILN_OK;
    kiln_model_release_pages(setup->model);
    if (status == KILN_OK)
        status = record(judge, setup, must_inline ? copy : NULL, &judge->reference, err);
    if (status == KILN_OK)
        status = record_decisions(judge, setup, copy, err);
    kiln_model_destroy(copy);
    return status;
}
