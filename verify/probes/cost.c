/* How much work the probes may take. A job runs each sample several times over, so an allowance
 * that grows with their number keeps the probes to a fixed share of it. */
#include <onnx-ml.pb-c.h>
#include <string.h>

#include "verify/probes/probe.h"

enum { SAMPLES_PER_ALLOWANCE = 8, LEAST_ALLOWANCE = 4 };

/* A network meets about this many pixels or audio samples with each pass over its weights. */
enum { SIGNAL_STRIDE = 256 };

/* What starting a node costs, and work that no one waits for. */
static const double node_work = 2e4, unnoticed_work = 3e8;

static bool attends(const char *op_type)
{
    return KILN_MENTIONS(op_type, "Softmax", "Attention");
}

/* How often a typical sample passes over the weights. */
static double count_passes(const kiln_survey *survey, const kiln_surveyed_input *input)
{
    double elements = 0, features = 1;
    KILN_EACH (sample, survey->all) {
        const int64_t *dims = input->sightings[*sample].dims;
        double count = 1;
        for (int i = 0; i < input->rank; i++)
            count *= (double)dims[i];
        for (int i = 1; i < input->rank; i++)
            features = input->axes[i] ? features : fmax(features, (double)dims[i]);
        elements += count / (double)survey->all.count;
    }
    if (kiln_input_is_signal(survey, input))
        return elements / SIGNAL_STRIDE;
    return kiln_dtype_is_float(input->dtype) ? elements / features : elements;
}

kiln_probe_cost kiln_probe_cost_estimate(const kiln_model *model, const kiln_survey *survey)
{
    kiln_probe_cost cost = {0};
    double weights = 0, passes = 1;
    KILN_EACH_NODE (node, model) {
        cost.sample_work += node_work;
        cost.attention_count += attends(node->op_type);
        KILN_EACH (input, node->inputs)
            if (*input && (*input)->constant && !kiln_node_is(node, "Gather"))
                weights += (double)kiln_tensor_count((*input)->constant);
        KILN_EACH (attribute, node->attributes)
            weights += attribute->tensor ? (double)kiln_tensor_count(attribute->tensor) : 0;
    }
    for (size_t i = 0; model->origin && i < model->origin->n_functions; i++)
        for (size_t j = 0; j < model->origin->functions[i]->n_node; j++)
            cost.attention_count += attends(model->origin->functions[i]->node[j]->op_type);
    KILN_EACH (input, survey->inputs)
        if (input->role == KILN_INPUT_DATA)
            passes = fmax(passes, count_passes(survey, input));

    cost.sample_work = fmax(cost.sample_work, node_work) + weights * passes;
    cost.allowance = fmax(fmax((double)survey->all.count / SAMPLES_PER_ALLOWANCE, LEAST_ALLOWANCE),
                          unnoticed_work / cost.sample_work);
    return cost;
}

size_t kiln_probe_source_count(const kiln_probe_maker *maker)
{
    enum { PROBES_PER_ALLOWANCE = 12, MAX_SOURCES = 4 };
    double count = fmin(fmax(maker->cost.allowance / PROBES_PER_ALLOWANCE, 1), MAX_SOURCES);
    return KILN_MIN((size_t)count, maker->probes->part.count);
}
