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

static bool is_member(kiln_search_layer *layer, kiln_layer_class class)
{
    return kiln_first_candidate(layer)->time_saved > 0 &&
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

static kiln_status try_without(kiln_tuner *t, kiln_layer_class class, bool *is_slow,
                               kiln_error *err)
{
    const char *name = kiln_layer_class_names[class];
    for (size_t i = 0; i < t->layers.count; i++) {
        kiln_search_layer *layer = &t->layers.items[i];
        t->picks[i] = is_member(layer, class) ? layer->candidates.count - 1 : 0;
    }
    double speedup;
    kiln_plan *with = kiln_tuner_plan(t, NULL);
    kiln_status status = kiln_tuner_prove_faster(t, t->picks, with, least_speedup, &speedup, err);
    kiln_plan_destroy(with);
    KILN_TRY(status);
    *is_slow = speedup > 0;
    kiln_tuner_log(t, "the %s %s", name, *is_slow ? "are faster in fp32" : "stay lowered");
    KILN_EACH (layer, t->layers)
        if (*is_slow && is_member(layer, class))
            kiln_search_layer_mark_slow(layer, speedup);
    return KILN_OK;
}

kiln_status kiln_tuner_find_slow_layers(kiln_tuner *t, kiln_error *err)
{
    bool matters[KILN_LAYER_CLASS_COUNT];
    size_t left = 0;
    for (kiln_layer_class class = 0; class < KILN_LAYER_CLASS_COUNT; class++)
        left += matters[class] = share_of_work(t, class) >= least_share;

    /* The final timing judges the last class that is left. */
    for (kiln_layer_class class = 0; class < KILN_LAYER_CLASS_COUNT && left > 1; class++) {
        bool is_slow = false;
        if (matters[class] && !kiln_tuner_out_of_time(t))
            KILN_TRY(try_without(t, class, &is_slow, err));
        left -= is_slow;
    }
    return KILN_OK;
}
