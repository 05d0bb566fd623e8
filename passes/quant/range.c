#include "passes/quant/range.h"

#include "passes/sensitive/sensitive.h"

/* Clipping the top third of a peak costs about what rounding does. */
static const double tolerated_overshoot = 1.5, max_headroom = 64;

/* A range that clips the samples would clip far more of an input that is a little larger. */
static const float clipping_headroom = 1.25F;

/* Peaks are taken to be log-normal, and one input in a thousand may exceed the estimate. The factor
 * follows Student's t, since the spread is known from few samples. */
static float headroom_of(const kiln_tensor_stats *t)
{
    double n = (double)t->peak_count;
    if (n < 3)
        return 1;
    double deviations = 3.1 * (1 + 3 / (n - 1)) * sqrt(1 + 1 / n);
    double expected = exp(t->log_peak_mean + deviations * t->log_peak_deviation);
    double seen = fmaxf(-t->ranges[0].min, t->ranges[0].max);
    return (float)fmin(fmax(expected / seen / tolerated_overshoot, 1), max_headroom);
}

void kiln_ranges_leave_headroom(const kiln_model *model, kiln_stats *stats)
{
    KILN_EACH (tensor, stats->tensors) {
        kiln_tensor_stats *t = *tensor;
        float factor = headroom_of(t);
        if (!isfinite(factor * t->ranges[0].min) || !isfinite(factor * t->ranges[0].max))
            continue;
        const kiln_range extremes = t->ranges[KILN_CALIBRATION_MINMAX];
        for (kiln_range *r = t->ranges; r < t->ranges + KILN_CALIBRATION_COUNT; r++) {
            r->min = factor * fmaxf(fminf(clipping_headroom * r->min, r->min), extremes.min);
            r->max = factor * fminf(fmaxf(clipping_headroom * r->max, r->max), extremes.max);
        }
        for (size_t c = 0; c < t->channel_count; c++)
            t->channel_min[c] *= factor, t->channel_max[c] *= factor;
    }

    kiln_map nodes = {0};
    kiln_sensitive_find(model, stats, &nodes);
    KILN_EACH_NODE (node, model) {
        const kiln_value *x = kiln_node_input(node, 0);
        kiln_tensor_stats *t = x ? kiln_map_get(&stats->by_name, x->name) : NULL;
        if (t && x->producer && kiln_need_of(&nodes, node) && kiln_need_of(&nodes, x->producer))
            t->has_open_range = true;
    }
    kiln_map_free(&nodes);
}
