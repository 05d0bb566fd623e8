/* Finds the layers that are slower when lowered. Whole models are timed, so the conversions at a
 * layer's edges count; layers are tried by class, so that takes a few runs and not one a layer. */
#include <math.h>

#include "workers/search/tuner.h"

/* A smaller gain is not worth the larger file. */
static const double least_speedup = 1.03;

/* Layers with less than this share of the multiply-adds, and of the elements read and written,
 * cannot cost that much, whatever a clock says. */
static const double least_share = 0.005;

/* Two sessions of one model differ by where their memory lies, which no number of rounds averages
 * out. So a win counts only if new sessions repeat it. */
kiln_status kiln_tuner_prove_faster(const kiln_tuner *t, const size_t *picks,
                                    const kiln_plan *rival, double margin, double *speedup,
                                    kiln_error *err)
{
    *speedup = INFINITY;
    for (int i = 0; i < 2 && *speedup > 0; i++) {
        kiln_estimate timing;
        KILN_TRY(kiln_tuner_time(t, picks, rival, margin, &timing, err));
        *speedup = timing.low > margin ? fmin(*speedup, timing.low) : 0;
    }
    return KILN_OK;
}

static bool is_member(const kiln_search_layer *layer, kiln_layer_class class)
{
    return kiln_search_layer_fallback(layer) > 0 &&
           kiln_layer_class_of(&layer->query.layer) == class;
}

static double share_of_work(const kiln_tuner *t, kiln_layer_class class)
{
    double macs = 0, elements = 0, all_elements = 1;
    KILN_EACH (layer, t->layers) {
        double own = kiln_node_elements(layer->query.layer.node, t->input->stats);
        all_elements += own;
        if (is_member(layer, class))
            macs += layer->query.macs, elements += own;
    }
    return fmax(macs / t->layers.total_macs, elements / all_elements);
}

/* Picks the plan in which no layer of that class has the precision's own arithmetic. */
static const size_t *picks_without(kiln_tuner *t, kiln_layer_class class)
{
    for (size_t i = 0; i < t->layers.count; i++) {
        kiln_search_layer *layer = &t->layers.items[i];
        size_t fallback = kiln_search_layer_fallback(layer), last = layer->candidates.count - 1;
        t->picks[i] = !is_member(layer, class)                        ? 0
                      : layer->candidates.items[fallback].is_fallback ? fallback
                                                                      : last;
    }
    return t->picks;
}

/* Against fp32 a class stays unless it is surely slower, since it is smaller too. Against a
 * fallback precision, which loses far less, it must be surely faster. */
static kiln_status find_slowdown(kiln_tuner *t, kiln_layer_class class, bool has_fallback,
                                 double *slowdown, kiln_error *err)
{
    const size_t *without = picks_without(t, class);
    kiln_plan *rival = kiln_tuner_plan(t, has_fallback ? without : NULL);
    kiln_status status =
        has_fallback ? kiln_tuner_prove_faster(t, NULL, rival, 1, slowdown, err)
                     : kiln_tuner_prove_faster(t, without, rival, least_speedup, slowdown, err);
    kiln_plan_destroy(rival);
    if (has_fallback)
        *slowdown = *slowdown > 0 ? 0 : 1;
    return status;
}

kiln_status kiln_tuner_find_slow_layers(kiln_tuner *t, kiln_error *err)
{
    bool has_fallback = kiln_policy_fallback(t->input->policy, t->precision) != KILN_PRECISION_FP32;
    bool matters[KILN_LAYER_CLASS_COUNT];
    size_t left = 0;
    for (kiln_layer_class class = 0; class < KILN_LAYER_CLASS_COUNT; class++)
        left += matters[class] = share_of_work(t, class) >= least_share;

    /* The final timing compares the last class that is left with fp32. */
    for (kiln_layer_class class = 0; class < KILN_LAYER_CLASS_COUNT && (left > 1 || has_fallback);
         class++) {
        double slowdown = has_fallback && !matters[class];
        if (matters[class] && !kiln_tuner_out_of_time(t, KILN_STEP_SPEED)) {
            KILN_TRY(find_slowdown(t, class, has_fallback, &slowdown, err));
            kiln_tuner_log(t, "the %s %s in %s", kiln_layer_class_names[class],
                           slowdown > 0 ? "are no faster" : "stay",
                           kiln_precision_names[t->precision]);
        }
        KILN_EACH (layer, t->layers)
            if (slowdown > 0 && is_member(layer, class))
                kiln_search_layer_mark_slow(layer, slowdown);
        left -= matters[class] && slowdown > 0;
    }
    return KILN_OK;
}
