#include "verify/judge/conclude.h"

#include "verify/judge/state.h"

static kiln_report_output merge_output(const kiln_scored_run *runs, size_t count, size_t index)
{
    kiln_report_output worst = {runs->score.outputs.items[index], runs->name};
    kiln_estimate rel_l2 = worst.score.rel_l2;
    for (const kiln_scored_run *run = runs; run < runs + count; run++) {
        const kiln_output_score *score = &run->score.outputs.items[index];
        if (score->rel_l2.value > rel_l2.value)
            rel_l2 = score->rel_l2;
        if (score->error.value > worst.score.error.value)
            worst = (kiln_report_output){*score, run->name};
    }
    worst.score.rel_l2 = rel_l2;
    return worst;
}

/* The verdict goes by the figure, so a reader must be told when its interval says less. */
static void advise_on_interval(const kiln_judge *judge, const kiln_scored_run *runs, size_t count,
                               kiln_verification *result)
{
    double high = 0, heavy_tail = 0;
    for (const kiln_scored_run *run = runs; run < runs + count; run++) {
        heavy_tail = fmax(heavy_tail, run->score.heavy_tail_bound);
        KILN_EACH (output, run->score.outputs)
            high = fmax(high, output->error.high);
    }
    if (heavy_tail > KILN_HEAVY_TAIL_SHARE * judge->budget)
        kiln_verification_advise(
            result, "This error comes from rare cases, and a rarer one may exceed the "
                    "budget. Judge on hundreds of samples, or by the task's --metric.");
    if (high > judge->budget)
        kiln_verification_advise(result,
                                 "These samples leave room for an error of up to %.2g on others "
                                 "like them; more would narrow that.",
                                 high);
}

void kiln_judge_conclude(const kiln_judge *judge, const kiln_scored_run *runs, size_t count,
                         kiln_verification *result)
{
    const kiln_scored_run *worst = runs;
    const char *doubt = judge->doubt;
    for (const kiln_scored_run *run = runs; run < runs + count; run++) {
        if (run->score.error > worst->score.error)
            worst = run;
        if (!doubt && *run->score.doubt)
            doubt = run->score.doubt;
    }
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
            result, KILN_VERIFIED, "Within the budget of %g on %zu held-out samples: at worst, %s.",
            judge->budget, kiln_samples_describe(judge->samples)->held_out.count, score->reason);
        advise_on_interval(judge, runs, count, result);
    }
}
