/* Reads the reference's outputs to learn how each should be judged, and whether a pass would mean
 * anything. */
#include <math.h>

#include "verify/judge/state.h"
#include "verify/quantile.h"

/* Scores tie if they are closer than this share of the typical winner's lead. */
#define TIE_SHARE 0.05

/* What one output has shown so far. */
typedef struct {
    KILN_VECTOR(double) rms, leads; /* By sample. */
    double low, high;
    size_t float_count, nan_count, least_width;
    bool has_floats;
    uint32_t axes_not_summing_to_one;
    kiln_tensor form; /* Of the last tensor with anything in it. */
    kiln_channel_peaks channels[2];
    kiln_ratio scale; /* Correct answers for accuracy; otherwise the measure against itself. */
} findings;

static bool row_sums_to_one(const kiln_tensor *tensor, kiln_rows rows, size_t row)
{
    double sum = 0;
    for (size_t i = 0; i < rows.width; i++)
        sum += kiln_tensor_get(tensor, kiln_row_start(rows, row) + i * rows.stride);
    return rows.width > 1 && fabs(sum - 1) < 0.01;
}

static void look_at_floats(const kiln_tensor *tensor, findings *found)
{
    size_t count = kiln_tensor_count(tensor);
    for (size_t i = 0; i < count; i++) {
        double value = kiln_tensor_get(tensor, i);
        found->nan_count += isnan(value) != 0;
        if (!kiln_is_marker(value)) {
            found->low = value < found->low ? value : found->low;
            found->high = value > found->high ? value : found->high;
        }
    }
    kiln_l2_sums sums = {0};
    kiln_l2_add(tensor, tensor, 0, &sums);
    if (sums.count)
        KILN_PUSH(found->rms, sqrt(sums.squares.whole / (double)sums.count));
    found->has_floats = true;
    found->float_count += count;

    if (!count)
        return;

    found->form = *tensor;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (!row_sums_to_one(tensor, kiln_rows_along(tensor, axis), 0))
            found->axes_not_summing_to_one |= 1U << axis;
    for (size_t i = 0; i < KILN_COUNT(found->channels); i++)
        kiln_channel_peaks_add(&found->channels[i], tensor);
}

static kiln_status look_at_labels(kiln_judge *judge, size_t sample,
                                  const kiln_judged_output *output, const kiln_tensor *tensor,
                                  kiln_arena *arena, findings *found, kiln_error *err)
{
    kiln_tensor labels;
    const char *name = output->measure.labels;
    KILN_TRY(kiln_samples_read_extra(judge->samples, sample, name, arena, &labels, err));
    size_t answers = kiln_dtype_is_float(tensor->dtype)
                         ? kiln_measure_rows(&output->measure, tensor).count
                         : kiln_tensor_count(tensor);
    if (kiln_dtype_is_float(labels.dtype) || kiln_tensor_count(&labels) != answers)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "sample %zu: '%s' is %s %s, but output '%s' %s needs %zu integer labels",
                         sample, name, kiln_dtype_name(labels.dtype),
                         kiln_dims_text(labels.dims, labels.rank).text, output->name,
                         kiln_dims_text(tensor->dims, tensor->rank).text, answers);
    found->scale.part += (double)kiln_count_correct(&output->measure, tensor, &labels);
    found->scale.whole += (double)answers;
    return KILN_OK;
}

static kiln_status look_at_tensor(kiln_judge *judge, size_t sample,
                                  const kiln_judged_output *output, const kiln_tensor *tensor,
                                  kiln_arena *arena, findings *found, kiln_error *err)
{
    kiln_measure_kind kind = output->measure.kind;
    if (kiln_dtype_is_float(tensor->dtype)) {
        look_at_floats(tensor, found);
        int axis = kiln_measure_axis(&output->measure, tensor);
        if (output->measure.has_axis && (axis < 0 || axis >= tensor->rank))
            return kiln_fail(err, KILN_ERR_USAGE, "--metric %s: output '%s' %s has no axis %d",
                             output->measure.name, output->name,
                             kiln_dims_text(tensor->dims, tensor->rank).text, output->measure.axis);
        kiln_rows rows = kiln_rows_along(tensor, axis);
        if (rows.count)
            found->least_width = KILN_MIN(found->least_width, rows.width);
        if (rows.count && (kind == KILN_MEASURE_TOP_K || kind == KILN_MEASURE_CTC))
            KILN_PUSH(found->leads, kiln_rows_typical_lead(tensor, rows));
        if (kind == KILN_MEASURE_IOU)
            kiln_measure_add(&output->measure, &(kiln_pair){.want = tensor, .got = tensor},
                             &found->scale);
    }
    if (kind == KILN_MEASURE_ACCURACY)
        return look_at_labels(judge, sample, output, tensor, arena, found, err);
    return KILN_OK;
}

static kiln_status look_at_records(kiln_judge *judge, size_t sample, const kiln_feed *record,
                                   const kiln_feed *decisions, findings *all, kiln_error *err)
{
    KILN_EACH (output, judge->outputs) {
        findings *found = &all[output - judge->outputs.items];
        kiln_output tensors = kiln_record_output(record, output->name);
        KILN_EACH (tensor, tensors)
            KILN_TRY(look_at_tensor(judge, sample, output, tensor, record->arena, found, err));
        const char *name = output->decision.scores;
        const kiln_tensor *scores = name ? kiln_feed_find(decisions, name) : NULL;
        if (scores)
            KILN_PUSH(found->leads, kiln_decision_typical_lead(&output->decision, scores));
    }
    return KILN_OK;
}

static kiln_status look_at_set(kiln_judge *judge, kiln_sample_set set, findings *all,
                               kiln_error *err)
{
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < set.count; i++) {
        kiln_feed record, decisions = {0};
        status = kiln_spool_read(judge->reference, set.items[i], &record, err);
        if (status == KILN_OK && judge->decisions)
            status = kiln_spool_read(judge->decisions, set.items[i], &decisions, err);
        if (status == KILN_OK)
            status = look_at_records(judge, set.items[i], &record, &decisions, all, err);
        kiln_feed_free(&record);
        kiln_feed_free(&decisions);
    }
    return status;
}

static bool sums_to_one(const kiln_judged_output *output, const findings *found, int axis)
{
    return output->is_probability && axis >= 0 && axis < found->form.rank &&
           !(found->axes_not_summing_to_one >> axis & 1);
}

/* Ranks along the wrong axis can agree whatever becomes of the classes. */
static kiln_status check_axis(kiln_judged_output *output, const findings *found, kiln_error *err)
{
    const kiln_measure *measure = &output->measure;
    bool reads_classes =
        measure->kind == KILN_MEASURE_TOP_K || measure->kind == KILN_MEASURE_ACCURACY;
    if (measure->has_axis || !kiln_measure_reads_rows(measure) || found->form.rank < 3)
        return KILN_OK;
    output->guessed_axis = kiln_measure_axis(measure, &found->form);
    for (int axis = 0; reads_classes && !output->sums_to_one && axis < found->form.rank; axis++)
        if (sums_to_one(output, found, axis))
            return kiln_fail(err, KILN_ERR_USAGE,
                             "--metric %s looks for classes along axis %d, but output '%s' sums to "
                             "one along axis %d; say %s@%d",
                             measure->name, output->guessed_axis, output->name, axis, measure->name,
                             axis);
    return KILN_OK;
}

/* Probabilities are meant to be small where they are. */
static void find_quiet_channels(kiln_judged_output *output, const findings *found,
                                kiln_arena *arena)
{
    if (output->is_probability || output->measure.kind != KILN_MEASURE_L2)
        return;
    for (size_t i = 0; i < KILN_COUNT(found->channels) && !output->quiet.count; i++)
        output->quiet = kiln_quiet_channels_find(&found->channels[i], arena);
}

static kiln_status conclude(kiln_judged_output *output, findings *found, kiln_error *err)
{
    kiln_measure *measure = &output->measure;
    if (!found->has_floats && measure->kind != KILN_MEASURE_ACCURACY)
        *measure = (kiln_measure){.kind = KILN_MEASURE_AGREEMENT, .name = "agreement"};
    output->has_floats = found->has_floats;
    output->is_probability = found->float_count && found->low >= 0 && found->high <= 1;
    output->sums_to_one = sums_to_one(output, found, kiln_measure_axis(measure, &found->form));
    if (found->rms.count)
        output->typical_rms = kiln_quantile(found->rms.items, found->rms.count, 0.5);
    if (found->leads.count)
        output->tie_margin = TIE_SHARE * kiln_quantile(found->leads.items, found->leads.count, 0.5);
    output->peak =
        isnan(measure->argument) ? KILN_MAX(found->high, -found->low) : measure->argument;

    /* With too few classes, any candidate at all would agree. */
    bool ranks = measure->kind == KILN_MEASURE_TOP_K;
    if (kiln_measure_reads_rows(measure) &&
        (double)found->least_width <= (ranks ? measure->argument : 1))
        return kiln_fail(err, KILN_ERR_USAGE,
                         "--metric %s cannot judge output '%s', whose rows have only %zu values; "
                         "name the outputs that it is for, as in OUTPUT=%s",
                         measure->name, output->name, found->least_width, measure->name);
    return check_axis(output, found, err);
}

static const char *doubt_output(const kiln_judged_output *output, findings *found)
{
    if (output->is_empty)
        return "is empty on every held-out sample";
    if (found->nan_count * 2 > found->float_count)
        return "is mostly NaN in the reference";
    if (output->measure.kind == KILN_MEASURE_L2 && found->rms.count) {
        double loudest = kiln_quantile(found->rms.items, found->rms.count, 1);
        if (loudest > 0 && output->typical_rms < KILN_ABSOLUTE_FLOOR &&
            loudest < 10 * KILN_ABSOLUTE_FLOOR)
            return "is too near zero in the reference for a relative error";
    }
    if (output->measure.kind == KILN_MEASURE_IOU && found->scale.whole == 0)
        return "never passes the threshold in the reference";
    if (output->measure.kind == KILN_MEASURE_ACCURACY &&
        found->scale.part <= (1 / (double)found->least_width + 0.1) * found->scale.whole)
        return "matches the labels little better than chance in the reference";
    if (kiln_measure_reads_rows(&output->measure) && kiln_output_is_constant(output))
        return "has the same answer on every held-out sample; give more varied samples";
    return NULL;
}

static const char *find_doubt(kiln_judge *judge, findings *all)
{
    const kiln_samples_info *info = kiln_samples_describe(judge->samples);
    if (info->generated)
        return "the inputs were generated, and error on noise says little of error on real data; "
               "give --samples";
    if (info->held_out.count < KILN_MIN_HELD_OUT)
        return kiln_arena_format(
            judge->arena,
            "there are too few samples: %zu held out of %zu distinct, where it "
            "takes %d; give 32 or more",
            info->held_out.count, info->distinct_count, KILN_MIN_HELD_OUT);
    if (judge->is_random)
        return "the reference is random: it gives other outputs when run again";
    bool varies = false;
    KILN_EACH (output, judge->outputs) {
        const char *doubt = doubt_output(output, &all[output - judge->outputs.items]);
        if (doubt)
            return kiln_arena_format(judge->arena, "output '%s' %s", output->name, doubt);
        varies |= !kiln_output_is_constant(output);
    }
    return varies
               ? NULL
               : "the reference is constant: it gives the same outputs for every held-out sample";
}

static kiln_status survey(kiln_judge *judge, findings *all, kiln_error *err)
{
    const kiln_samples_info *info = kiln_samples_describe(judge->samples);
    KILN_TRY(look_at_set(judge, info->tuning, all, err));
    KILN_TRY(look_at_set(judge, info->held_out, all, err));
    for (size_t i = 0; i < judge->outputs.count; i++) {
        KILN_TRY(conclude(&judge->outputs.items[i], &all[i], err));
        find_quiet_channels(&judge->outputs.items[i], &all[i], judge->arena);
    }
    KILN_TRY(kiln_judge_score_blindly(judge, err));
    judge->doubt = find_doubt(judge, all);
    return KILN_OK;
}

kiln_status kiln_judge_survey(kiln_judge *judge, kiln_error *err)
{
    findings *all = kiln_alloc(judge->outputs.count, sizeof *all);
    for (size_t i = 0; i < judge->outputs.count; i++)
        all[i] = (findings){.least_width = SIZE_MAX, .channels = {{.axis = 1}, {.axis = -1}}};
    kiln_status status = survey(judge, all, err);
    for (size_t i = 0; i < judge->outputs.count; i++) {
        free(all[i].rms.items);
        free(all[i].leads.items);
        for (size_t j = 0; j < KILN_COUNT(all[i].channels); j++)
            free(all[i].channels[j].peaks);
    }
    free(all);
    return status;
}
