#include "report/outputs.h"

#include <math.h>

#include "report/json.h"

#define SET json_object_set_new

kiln_output_score kiln_output_score_blank(const char *name, const char *measure,
                                          const char *reading)
{
    kiln_output_score score = {name, measure, .reading = reading};
    score.bound = score.accuracy = score.fp32_accuracy = NAN;
    score.error = score.rel_l2 = score.top1_agreement = score.threshold_agreement =
        (kiln_estimate){NAN, NAN, NAN};
    score.answers = score.channels = score.neighbours = (kiln_check_score){NAN, NAN, NAN};
    return score;
}

/* Sets KEY and KEY_interval, unless the figure does not apply. */
static void set_estimate(json_t *object, const char *key, kiln_estimate estimate)
{
    if (isnan(estimate.value))
        return;
    char *interval_key = kiln_format("%s_interval", key);
    SET(object, key, kiln_json_number(estimate.value));
    SET(object, interval_key, kiln_json_interval(estimate.low, estimate.high));
    free(interval_key);
}

/* Sets KEY, KEY_bound and, if it was held to one, KEY_budget. */
static void set_check(json_t *object, const char *key, kiln_check_score check)
{
    if (isnan(check.error))
        return;
    char *bound_key = kiln_format("%s_bound", key), *budget_key = kiln_format("%s_budget", key);
    SET(object, key, kiln_json_number(check.error));
    SET(object, bound_key, kiln_json_number(check.bound));
    if (isfinite(check.budget))
        SET(object, budget_key, kiln_json_number(check.budget));
    free(bound_key);
    free(budget_key);
}

json_t *kiln_report_output_to_json(const kiln_report_output *output)
{
    const kiln_output_score *score = &output->score;
    json_t *json = json_object(), *samples = json_array();
    SET(json, "name", kiln_json_text(score->name));
    set_estimate(json, "rel_l2", score->rel_l2);
    SET(json, "measure", kiln_json_text(score->measure));
    set_estimate(json, "error", score->error);
    SET(json, "bound", kiln_json_number(score->bound));
    SET(json, "read_as", kiln_json_text(score->reading));
    set_check(json, "changed_answers", score->answers);
    set_check(json, "channel_error", score->channels);
    if (score->channels_name)
        SET(json, "channels", kiln_json_text(score->channels_name));
    set_check(json, "lost_neighbours", score->neighbours);
    if (!isnan(score->accuracy)) {
        SET(json, "accuracy", kiln_json_number(score->accuracy));
        SET(json, "fp32_accuracy", kiln_json_number(score->fp32_accuracy));
    }
    SET(json, "run", json_string(output->run));
    SET(json, "excused_ties", json_integer((json_int_t)score->excused_ties));
    set_estimate(json, "top1_agreement", score->top1_agreement);
    set_estimate(json, "threshold_agreement", score->threshold_agreement);
    for (size_t i = 0; i < score->worst_count; i++)
        json_array_append_new(samples,
                              json_pack("{s:i, s:o}", "sample", (int)score->worst[i].sample,
                                        "error", kiln_json_number(score->worst[i].error)));
    SET(json, "worst_samples", samples);
    return json;
}
