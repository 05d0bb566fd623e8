/* For tests that lower convolutions: one model, from its statistics to the comparison. */
#ifndef KILN_TESTS_SUPPORT_LOWERING_H
#define KILN_TESTS_SUPPORT_LOWERING_H

#include "calibration/observe.h"
#include "passes/conv/conv.h"
#include "passes/linear/linear.h"
#include "passes/lower.h"
#include "support/passes.h"

/* A model, its statistics and plan, and what lowering made of them. */
typedef struct {
    kiln_model *source, *model, *lowered;
    kiln_stats *stats;
    kiln_plan *plan;
} trial;

static inline trial prepare(kiln_model *source, kiln_choice choice, bool flat)
{
    trial t = {source, flat ? test_fused(source) : test_repaired(source), NULL, kiln_stats_create(),
               kiln_plan_create(choice.precision)};
    t.plan->target = flat ? KILN_TARGET_TENSORRT : KILN_TARGET_KILN;
    if (flat)
        kiln_linear_request_stats(t.model, t.stats);
    kiln_conv_request_stats(t.model, choice.precision, t.stats);

    kiln_samples *samples;
    kiln_samples_source generated = {.model = t.model, .scratch = test_folder()};
    expect_ok(kiln_samples_open(&generated, &samples, &test_error));
    expect_ok(kiln_observe(t.model, samples, kiln_samples_describe(samples)->tuning,
                           &(kiln_machine){.threads = 1}, NULL, t.stats, &test_error));
    kiln_samples_destroy(samples);

    kiln_layers layers = kiln_layers_find(t.model);
    KILN_EACH (layer, layers)
        kiln_plan_set(t.plan, layer->node->name, choice);
    return t;
}

static inline const kiln_node *producer(const trial *t, const char *value)
{
    return kiln_model_value(t->model, value)->producer;
}

static inline const kiln_model *lower(trial *t)
{
    kiln_model_destroy(t->lowered);
    t->lowered = kiln_model_clone(t->model);
    kiln_lowering lowering = {.model = t->lowered, t->plan, t->stats, NULL};
    expect_ok(kiln_lower(&lowering, &test_error));
    return t->lowered;
}

static inline void finish(trial *t, double tolerance)
{
    if (t->lowered)
        expect_same_outputs(t->lowered, t->source, tolerance);
    kiln_model_destroy(t->lowered);
    kiln_model_destroy(t->model);
    kiln_model_destroy(t->source);
    kiln_stats_destroy(t->stats);
    kiln_plan_destroy(t->plan);
}

/* Multiplies the weights of every other index along axis 0 or 1 by `factor`. */
static inline void scale_alternate(kiln_model *model, const char *weight, int axis, float factor)
{
    const kiln_tensor *tensor = kiln_model_value(model, weight)->constant;
    size_t count = kiln_tensor_count(tensor), run = count / (size_t)tensor->dims[0];
    run /= axis ? (size_t)tensor->dims[1] : 1;
    for (size_t i = 0; i < count; i++)
        ((float *)tensor->data)[i] *= i / run % 2 ? factor : 1;
}

#endif
