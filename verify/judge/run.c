/* Runs a candidate on the samples, and scores it against the reference's kept outputs. */
#include <string.h>

#include "verify/driver.h"
#include "verify/judge/state.h"
#include "verify/language/language.h"

static const kiln_score unscored = {.error = INFINITY,
                                    .upper_bound = INFINITY,
                                    .bound = INFINITY,
                                    .evident = INFINITY,
                                    .l2 = INFINITY,
                                    .order = 1};

static kiln_status add_sample(kiln_judge *judge, kiln_session *session, size_t sample,
                              kiln_scorer *scorer, kiln_error *err)
{
    kiln_driver driver = kiln_plain_driver(judge->samples);
    kiln_drive drive = {.driver = &driver, .session = session, .sample = sample};
    kiln_feed want = {0}, got = {0};
    bool failed = (kiln_drive_step(&drive, err) && kiln_fail_within(err, "sample %zu", sample)) ||
                  kiln_session_record(session, &got, err) ||
                  kiln_spool_read(judge->reference, sample, &want, err) ||
                  kiln_scorer_add(scorer, sample, &want, &got, err);
    kiln_feed_free(&want);
    kiln_feed_free(&got);
    kiln_drive_free(&drive);
    return failed ? err->status : KILN_OK;
}

static bool has_the_outputs(const kiln_judge *judge, const kiln_session *session)
{
    if (kiln_session_output_count(session) < judge->outputs.count)
        return false;
    for (size_t i = 0; i < judge->outputs.count; i++)
        if (strcmp(kiln_session_output_name(session, i), judge->outputs.items[i].name) != 0)
            return false;
    return true;
}

kiln_status kiln_judge_score(kiln_judge *judge, kiln_session *session, kiln_sample_set set,
                             kiln_score *score, kiln_error *err)
{
    *score = unscored;
    if (!set.count || !has_the_outputs(judge, session))
        return kiln_fail(err, KILN_ERR_INTERNAL,
                         "a candidate has other outputs than the original, or no samples");
    if (judge->language)
        return kiln_language_score(judge->language, session, set, score, err);
    kiln_scorer *scorer = kiln_scorer_create(judge);
    kiln_meter_loop loop = kiln_meter_begin(judge->meter, set.count);
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < set.count; i++) {
        kiln_meter_count(&loop, i, "scoring sample");
        status = add_sample(judge, session, set.items[i], scorer, err);
    }
    kiln_meter_end(&loop);
    if (status == KILN_OK)
        kiln_scorer_finish(scorer, score);
    else
        kiln_scorer_destroy(scorer);
    return status;
}

static bool hides_scores(const kiln_judged_output *output)
{
    return output->decision.scores && output->exposed_name;
}

static bool any_hides_scores(const kiln_judge *judge)
{
    KILN_EACH (output, judge->outputs)
        if (hides_scores(output))
            return true;
    return false;
}

void kiln_judge_expose_scores(const kiln_judge *judge, kiln_model *model)
{
    kiln_graph *graph = model->graph;
    for (size_t i = 0; i < judge->outputs.count && i < graph->outputs.count; i++) {
        const kiln_judged_output *output = &judge->outputs.items[i];
        const char *name = kiln_decision_find(graph->outputs.items[i], model->arena).scores;
        if (!hides_scores(output) || !name)
            continue;
        kiln_value *scores = kiln_model_value(model, name);
        kiln_node *cast = kiln_node_create(graph, NULL, "Cast", output->exposed_name, 1, &scores);
        kiln_value *exposed = kiln_value_create(graph, output->exposed_name);
        kiln_node_set_int(cast, "to", KILN_FLOAT32);
        kiln_node_set_output(cast, 0, exposed);
        kiln_value_set_type(exposed, KILN_FLOAT32, -1, NULL);
        exposed->is_graph_output = true;
        KILN_ARENA_PUSH(model->arena, graph->outputs, exposed);
    }
}

kiln_status kiln_judge_score_model(kiln_judge *judge, const kiln_model *model,
                                   kiln_executor executor, const kiln_machine *machine,
                                   kiln_sample_set set, kiln_score *score, kiln_error *err)
{
    kiln_session *session = NULL;
    kiln_model *copy = any_hides_scores(judge) ? kiln_model_clone(model) : NULL;
    *score = unscored;
    if (copy)
        kiln_judge_expose_scores(judge, copy);
    kiln_status status =
        kiln_session_open_model(copy ? copy : model, executor, machine, &session, err);
    if (status == KILN_OK)
        status = kiln_judge_score(judge, session, set, score, err);
    kiln_session_destroy(session);
    kiln_model_destroy(copy);
    return status;
}

void kiln_judge_tighten(kiln_judge *judge, const kiln_model *model, kiln_executor executor,
                        const kiln_machine *machine, kiln_sample_set set, kiln_score *score)
{
    if (!score->passed || score->upper_bound <= judge->budget || !any_hides_scores(judge))
        return;
    kiln_score other;
    kiln_error ignored; /* The counts' own bound then stands. */
    if (kiln_judge_score_model(judge, model, executor, machine, set, &other, &ignored) == KILN_OK &&
        other.passed && other.changed >= score->changed) {
        kiln_score own = *score;
        *score = other;
        other = own;
    }
    kiln_score_free(&other);
}
