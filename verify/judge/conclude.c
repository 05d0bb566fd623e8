#include "verify/judge/conclude.h"

#include <string.h>

#include "verify/judge/state.h"

static kiln_check_score worse_check(kiln_check_score a, kiln_check_score b)
{
    return (kiln_check_score){fmax(a.error, b.error), fmax(a.bound, b.bound), a.budget};
}

static kiln_estimate less_agreement(kiln_estimate a, kiln_estimate b)
{
    return b.value < a.value ? b : a;
}

static kiln_report_output merge_output(const kiln_scored_run *runs, size_t count, size_t index)
{
    kiln_report_output worst = {runs->score.outputs.items[index], runs->name};
    for (const kiln_scored_run *run = runs; run < runs + count; run++)
        if (run->score.outputs.items[index].error.value > worst.score.error.value)
            worst = (kiln_report_output){run->score.outputs.items[index], run->name};
    kiln_output_score *all = &worst.score;
    for (const kiln_scored_run *run = runs; run < runs + count; run++) {
        const kiln_output_score *each = &run->score.outputs.items[index];
        all->bound = fmax(all->bound, each->bound);
        all->rel_l2 = each->rel_l2.value > all->rel_l2.value ? each->rel_l2 : all->rel_l2;
        all->top1_agreement = less_agreement(all->top1_agreement, each->top1_agreement);
        all->answers = worse_check(all->answers, each->answers);
        if (each->channels.bound > all->channels.bound)
            all->channels_name = each->channels_name;
        all->channels = worse_check(all->channels, each->channels);
        all->neighbours = worse_check(all->neighbours, each->neighbours);
        all->accuracy = fmin(all->accuracy, each->accuracy);
    }
    return worst;
}

static void advise(const kiln_judge *judge, const kiln_scored_run *runs, size_t count,
                   kiln_verification *result)
{
    double heavy_tail = 0;
    for (const kiln_scored_run *run = runs; run < runs + count; run++)
        heavy_tail = fmax(heavy_tail, run->score.heavy_tail_bound);
    if (heavy_tail > KILN_HEAVY_TAIL_SHARE * judge->budget)
        kiln_verification_advise(
            result, "This error comes from rare cases, and a rarer one may exceed the "
                    "budget. Judge on hundreds of samples, or by the task's --metric.");
    KILN_EACH (output, result->outputs) {
        kiln_check_score answers = output->score.answers;
        if (isinf(answers.budget) && answers.error > KILN_CHANGED_ANSWERS_BUDGET &&
            strcmp(output->score.measure, kiln_measure_l2.name) == 0)
            kiln_verification_advise(result,
                                     "Output '%.100s' looks like %s, and %.1f%% of its answers "
                                     "changed. Without --max-error, at most %g%% may.",
                                     output->score.name, output->score.reading, 100 * answers.error,
                                     100 * KILN_CHANGED_ANSWERS_BUDGET);
    }
}

void kiln_judge_conclude(const kiln_judge *judge, const kiln_scored_run *runs, size_t count,
                         kiln_verification *result)
{
    const kiln_scored_run *worst = runs;
    const kiln_score *least_proved = NULL;
    for (const kiln_scored_run *run = runs; run < runs + count; run++) {
        if (run->score.error > worst->score.error)
            worst = run;
        if (*run->score.doubt &&
            (!least_proved || run->score.upper_bound > least_proved->upper_bound))
            least_proved = &run->score;
    }
    const char *doubt = judge->doubt || !least_proved ? judge->doubt : least_proved->doubt;
    const kiln_score *score = &worst->score;
    result->error = score->error;
    for (size_t i = 0; i < score->outputs.count; i++)
        KILN_ARENA_PUSH(result->arena, result->outputs, merge_output(runs, count, i));

    if (!score->passed) {
        kiln_verification_decide(
            result, KILN_REJECTED, "Over the budget of %g %s: %s.%s", judge->budget, worst->phrase,
            score->reason,
            judge->is_random ? " The original is random, so it differs from itself too." : "");
    } else if (doubt) {
        kiln_verification_decide(result, KILN_UNPROVEN, "Within the budget of %g (%s), but %.400s.",
                                 judge->budget, score->reason, doubt);
    } else {
        kiln_verification_decide(
            result, KILN_VERIFIED,
            "Within the budget of %g on %zu held-out samples, with 95%% confidence: at worst, %s.",
            judge->budget, kiln_samples_describe(judge->samples)->held_out.count, score->reason);
        advise(judge, runs, count, result);
    }
}
