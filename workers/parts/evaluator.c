#include <math.h>
#include <stdio.h>

#include "passes/float/rounding.h"
#include "passes/schemes/scheme.h"
#include "verify/generation/timing.h"
#include "verify/target.h"
#include "workers/parts/part.h"

enum { TIMED_STEPS = 16 };

/* No further sample could bring a plan with this many times the budget within it. */
static const double far_over = 2;

typedef struct {
    kiln_plan_evaluator base;
    const kiln_part *part;
    const kiln_text_verifier *verifier;
    double share;
    kiln_session *originals[KILN_PART_COUNT]; /* Opened when first needed. */
} runner;

static kiln_status open_original(runner *r, int index, kiln_error *err)
{
    const kiln_machine *machine = r->verifier->machine;
    return r->originals[index] ? KILN_OK
                               : kiln_session_open_model(r->verifier->originals[index],
                                                         kiln_baseline_executor(machine), machine,
                                                         &r->originals[index], err);
}

/* With `shares` the session is for scoring, and so rounds as the harshest run would. */
static kiln_status open_plan(const runner *r, const kiln_plan *plan, kiln_shares *shares,
                             kiln_session **session, kiln_error *err)
{
    const kiln_machine *machine = r->verifier->machine;
    const kiln_plans *plans = &r->part->plans;
    kiln_model *model = kiln_model_clone(r->part->prepared.fused);
    bool is_rounded = false;
    kiln_status status =
        kiln_lower(&(kiln_lowering){model, plan, plans->stats, plans->cache, NULL}, err);
    if (shares)
        *shares = kiln_lowered_shares(r->part->prepared.fused, model, plans->stats);
    if (status == KILN_OK && shares && kiln_plan_needs_rounded_run(plan, machine->device))
        status = kiln_model_make_rounding_explicit(model, &is_rounded, err);
    if (status == KILN_OK)
        status = kiln_session_open_model(
            model, is_rounded ? KILN_EXECUTOR_STOCK : kiln_result_executor(machine), machine,
            session, err);
    kiln_model_destroy(model);
    return status;
}

/* Of this part alone. */
static kiln_generator generator_of(const runner *r, kiln_session *session)
{
    kiln_generator generator = r->verifier->reference->generator;
    *(r->part->index == KILN_ENCODER ? &generator.encoder : &generator.decoder) = session;
    return generator;
}

static kiln_status force(const kiln_text_reference *reference, const kiln_generator *generator,
                         size_t sample, kiln_logit_shifts *shifts, kiln_error *err)
{
    kiln_feed context;
    bool failed =
        (generator->encoder
             ? kiln_text_reference_encode(reference, generator->encoder, sample, &context, err)
             : kiln_spool_read(reference->contexts, sample, &context, err)) ||
        kiln_force_at_once(generator, &context, &reference->transcripts[sample], shifts, err);
    kiln_feed_free(&context);
    return failed ? err->status : KILN_OK;
}

static void summarise(const runner *r, const kiln_logit_shifts *shifts, kiln_plan_score *score)
{
    const kiln_text_reference *reference = r->verifier->reference;
    double error = kiln_text_expected_error(reference, shifts) / r->share;
    score->error = error;
    score->bound = error ? reference->budget * error / kiln_text_allowed_error(reference) : 0;
    score->l2 = isfinite(error) ? sqrt(shifts->squares / fmax(shifts->count, 1)) : INFINITY;
    score->order = 1;
    bool needs_more = score->bound > reference->budget && !reference->doubt;
    score->samples_needed = needs_more ? kiln_text_samples_needed(reference, error) : 0;
    snprintf(score->looser, sizeof score->looser, "--max-error %.2g",
             1.05 * kiln_text_forecast(reference, error));
}

static kiln_status score_plan(kiln_plan_evaluator *evaluator, const kiln_plan *plan,
                              kiln_score_request request, kiln_plan_score *score, kiln_error *err)
{
    runner *r = (runner *)evaluator;
    const kiln_text_reference *reference = r->verifier->reference;
    kiln_session *session = NULL;
    *score = (kiln_plan_score){0};
    if (r->part->index == KILN_ENCODER)
        KILN_TRY(open_original(r, KILN_DECODER, err));
    kiln_status status = open_plan(r, plan, &score->shares, &session, err);
    kiln_generator generator = generator_of(r, session);
    if (r->part->index == KILN_ENCODER)
        generator.decoder = r->originals[KILN_DECODER];

    kiln_logit_shifts shifts = {.near_lead = reference->near_lead};
    for (size_t i = 0; i < request.samples.count && status == KILN_OK && !score->is_screened_out;
         i++) {
        status = force(reference, &generator, request.samples.items[i], &shifts, err);
        summarise(r, &shifts, score);
        score->is_screened_out =
            i + 1 == request.screen && score->error > far_over * reference->budget;
    }
    kiln_session_destroy(session);
    return status;
}

static kiln_status time_plan(kiln_plan_evaluator *evaluator, const kiln_plan *plan,
                             const kiln_plan *rival, double threshold, kiln_estimate *speedup,
                             kiln_error *err)
{
    runner *r = (runner *)evaluator;
    kiln_session *own = NULL, *other = NULL;
    kiln_latency latencies[2] = {0};
    kiln_contest contest = kiln_plan_contest(threshold);
    bool failed =
        (rival ? open_plan(r, rival, NULL, &other, err) : open_original(r, r->part->index, err)) ||
        open_plan(r, plan, NULL, &own, err);
    kiln_generator generators[] = {generator_of(r, rival ? other : r->originals[r->part->index]),
                                   generator_of(r, own)};
    failed = failed || kiln_time_generators(r->verifier->reference, generators, 2, TIMED_STEPS,
                                            r->verifier->machine, contest, latencies, err);
    *speedup =
        (kiln_estimate){latencies[1].speedup, latencies[1].speedup_low, latencies[1].speedup_high};
    kiln_session_destroy(own);
    kiln_session_destroy(other);
    return failed ? err->status : KILN_OK;
}

kiln_plan_evaluator *kiln_part_evaluator_create(const kiln_part *part,
                                                const kiln_text_verifier *verifier, double share)
{
    runner *r = kiln_alloc(1, sizeof *r);
    *r = (runner){{.score = score_plan, .time = time_plan}, part, verifier, .share = share};
    return &r->base;
}

void kiln_part_evaluator_destroy(kiln_plan_evaluator *evaluator)
{
    for (size_t i = 0; evaluator && i < KILN_PART_COUNT; i++)
        kiln_session_destroy(((runner *)evaluator)->originals[i]);
    free(evaluator);
}
