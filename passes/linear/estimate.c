/* What planning asks about a linear layer in int8: the statistics it needs, and its error. */
#include "passes/linear/int8.h"
#include "passes/linear/linear.h"
#include "passes/linear/operand.h"

enum { SAMPLED_ROWS = 128 };

void kiln_linear_request_stats(const kiln_model *model, kiln_stats *stats)
{
    KILN_EACH_NODE (node, model)
        if (kiln_node_is_fused(node, KILN_FAMILY_LINEAR))
            kiln_stats_request(stats, kiln_node_input(node, KILN_LINEAR_X)->name,
                               KILN_OBSERVE_HISTOGRAM | KILN_OBSERVE_CHANNELS | KILN_OBSERVE_ROWS,
                               -1);
}

/* The input's step, averaged so that rows of large magnitude count for more: in a transformer those
 * are the tokens that all others attend to. */
static double input_step(const kiln_int8 *q)
{
    const kiln_transform *t = &q->transform;
    if (q->applied.scaling == KILN_SCALING_STATIC)
        return kiln_linear_static_grid(q).scale;
    kiln_range spans[SAMPLED_ROWS];
    size_t count = kiln_transform_spans(t, SAMPLED_ROWS, spans);
    if (!count) /* Nothing then says what a rotation does, which is taken to be the worst. */
        return kiln_symmetric_scale(t->input->ranges[0], INT8_MAX) *
               (double)KILN_MAX(t->rotation, 1);
    double sum = 0;
    for (const kiln_range *span = spans; span < spans + count; span++)
        sum += pow(q->applied.scaling == KILN_SCALING_ROW ? fmaxf(-span->min, span->max) / 127.0
                                                          : (span->max - span->min) / 255.0,
                   4);
    return pow(sum / (double)count, 0.25);
}

double kiln_linear_estimate_error(const kiln_node *node, const kiln_choice *choice,
                                  const kiln_stats *stats)
{
    const kiln_tensor_stats *output = kiln_stats_find(stats, kiln_node_output(node, 0)->name);
    kiln_arena *arena = kiln_arena_create();
    kiln_int8 q;
    double error = INFINITY;
    if (!kiln_linear_prepare(arena, node, *choice, stats, true, &q) && q.transform.input &&
        output) {
        bool is_exact = kiln_match_trained_input(kiln_node_input(node, KILN_LINEAR_X),
                                                 &(kiln_trained_input){0});
        error = sqrt(kiln_int8_noise(&q, is_exact ? 0 : pow(input_step(&q), 2) / 12)) /
                fmax(output->rms, KILN_LEAST_RANGE);
    }
    kiln_arena_destroy(arena);
    return error;
}
