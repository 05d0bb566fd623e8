/* What the search tells a user whose model it could not lower whole. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "workers/search/tuner.h"

/* A plan that keeps this share of the boldest one's gain needs no explaining. */
static const double ample_gain = 0.75;

const char *kiln_tuner_why_no_plan(const kiln_tuner *t)
{
    const char *precision = kiln_precision_names[t->precision];
    const char *fallback =
        kiln_precision_names[kiln_policy_fallback(t->input->policy, t->precision)];
    if (kiln_tuner_has_plan(t))
        return kiln_arena_format(
            t->result->arena,
            "No layer is both within budget and %s in %s than in %s. Use --precision %s.",
            t->input->policy->for_speed ? "faster" : "smaller", precision, fallback, fallback);
    if (!t->promotions.count)
        return kiln_arena_format(
            t->result->arena,
            "The model has no layer that can be lowered to %s. `kiln inspect` shows what it holds.",
            precision);
    const kiln_plan_score *boldest = &t->boldest.score;
    if (t->least_bytes > t->input->max_bytes)
        return kiln_arena_format(t->result->arena,
                                 "With every layer lowered, the model takes %.0f bytes in %s, and "
                                 "--max-size allows %.0f. Raise it, or use a narrower precision.",
                                 t->least_bytes, precision, t->input->max_bytes);
    if (t->is_futile)
        return kiln_arena_format(t->result->arena,
                                 "With every layer in %s the model is over budget, and has only "
                                 "%.2f times the speed of fp32 on this device. Keep fp32, or use "
                                 "--goal size.",
                                 precision, t->boldest.speedup);
    if (boldest->error <= t->input->budget)
        return kiln_arena_format(t->result->arena,
                                 "No layer can go to %s within the budget of %g. With all lowered, "
                                 "the samples pass, but other inputs like them are likely to fail. "
                                 "Keep fp32, or raise --max-error.",
                                 precision, t->input->budget);
    return kiln_arena_format(t->result->arena,
                             "No layer can go to %s within the budget of %g; with all lowered, the "
                             "error is %.3g. Keep fp32, or raise --max-error.",
                             precision, t->input->budget, boldest->error);
}

static double power_of(const kiln_search_layer *layer)
{
    return layer->sensitivity * layer->candidates.items[0].noise;
}

/* The layers whose names begin alike. */
typedef struct {
    const char *name;
    size_t length, count;
    double power, macs;
} part;

static part part_of(const kiln_search_layers *layers, const char *name, size_t length)
{
    part found = {name, length, 0, 0, 0};
    KILN_EACH (layer, *layers) {
        if (strncmp(layer->query.layer.node->name, name, length) != 0)
            continue;
        found.count++;
        found.power += power_of(layer);
        found.macs += layer->query.macs;
    }
    return found;
}

/* Exporters name a node by the path of its module. This is the innermost part around the worst
 * layer that causes half of the error, or the whole model. */
static part find_obstacle(const kiln_search_layers *layers, const kiln_search_layer *worst)
{
    const char *name = worst->query.layer.node->name;
    part whole = part_of(layers, name, 0), found = whole;
    for (size_t length = 1; name[length - 1]; length++) {
        if (name[length] && !strchr("/.", name[length - 1]))
            continue;
        part inner = part_of(layers, name, length + !name[length]);
        if (inner.power < 0.5 * whole.power)
            break;
        found = inner;
    }
    return found;
}

static void name_the_obstacle(const kiln_tuner *t)
{
    const kiln_search_layer *worst = t->layers.items;
    KILN_EACH (layer, t->layers)
        worst = power_of(layer) > power_of(worst) ? layer : worst;
    part whole = part_of(&t->layers, "", 0), found = find_obstacle(&t->layers, worst);
    const char *name = worst->query.layer.node->name;
    if (!(whole.power > 0) || whole.count < 2)
        return;
    if (found.count == 1)
        KILN_ADVISE(t->result,
                    "The layer '%.200s' stands in the way: it causes %.0f%% of the error.", name,
                    100 * found.power / whole.power);
    else if (found.count < whole.count &&
             found.power / whole.power > 1.25 * found.macs / whole.macs)
        KILN_ADVISE(t->result,
                    "The %zu layers in '%.*s' stand in the way: they cause %.0f%% of the error, "
                    "with %.0f%% of the multiply-adds.",
                    found.count, (int)KILN_MIN(found.length, (size_t)200), name,
                    100 * found.power / whole.power, 100 * found.macs / whole.macs);
    else
        KILN_ADVISE(
            t->result,
            "No one part stands in the way: the worst layer, '%.200s', causes %.0f%% of the "
            "error.",
            name, 100 * power_of(worst) / whole.power);
}

static void offer_a_budget(const kiln_tuner *t)
{
    kiln_search_result *result = t->result;
    const kiln_plan_score *boldest = &t->boldest.score;
    if (boldest->bound <= t->input->budget) {
        KILN_ADVISE(
            result,
            "A few layers were promoted to leave a margin for rare samples; --max-error %.2g "
            "would lower them all.",
            boldest->heavy_tail_bound / KILN_HEAVY_TAIL_SHARE * 1.05);
        return;
    }
    char speed[64] = "";
    if (isfinite(t->boldest.speedup))
        snprintf(speed, sizeof speed, ", at %.2f times the speed of fp32", t->boldest.speedup);
    if (*boldest->looser)
        KILN_ADVISE(result, "%s would lower %.0f%% of the multiply-adds%s.", boldest->looser,
                    100 * boldest->shares.macs, speed);
    if (boldest->heavy_tail_bound > t->input->budget)
        KILN_ADVISE(result,
                    "Rare samples cause most of the error. If only a decision matters, such as "
                    "the best class, --metric may let more be lowered.");
}

void kiln_tuner_advise(const kiln_tuner *t)
{
    kiln_search_result *result = t->result;
    const kiln_plan_score *boldest = &t->boldest.score;
    if (t->failed_probe)
        KILN_ADVISE(result, "A bolder plan suited the samples, but not the probe '%s'.",
                    t->failed_probe);
    if (t->unproven.score.samples_needed && t->unproven.position < t->chosen.position)
        KILN_ADVISE(result,
                    "With %zu samples, %.0f%% of the multiply-adds could be lowered and proved.",
                    t->unproven.score.samples_needed, 100 * t->unproven.score.shares.macs);
    if (!t->chosen.position || t->is_futile || t->input->max_bytes > 0)
        return;
    if (isfinite(boldest->bound))
        offer_a_budget(t);
    if (kiln_tuner_gain(t) < ample_gain * t->promotions.items[0].gain)
        name_the_obstacle(t);
}
