/* Reads the reference's outputs to learn how each should be judged, and whether a pass would mean
 * anything. */
#include <math.h>

#include "common/fingerprint.h"
#include "verify/judge/state.h"
#include "verify/quantile.h"

/* Scores tie if they are closer than this share of the typical winner's lead. */
#define TIE_SHARE 0.05

/* What one output has shown so far. */
typedef struct {
    KILN_VECTOR(double) rms, leads; /* By sample. */
    double low, high;
    size_t float_count, nan_count, least_width;
    bool has_floats, sums_to_one;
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

    kiln_rows rows = kiln_class_rows(tensor);
    if (rows.count)
        found->sums_to_one &= row_sums_to_one(tensor, rows, 0);
}

static kiln_status look_at_labels(kiln_judge *judge, size_t sample,
                                  const kiln_judged_output *output, const kiln_tensor *tensor,
                                  kiln_arena *arena, findings *found, kiln_error *err)
{
    kiln_tensor labels;
    const char *name = output->measure.labels;
    KILN_TRY(kiln_samples_read_extra(judge->samples, sample, name, arena, &labels, err));
    size_t answers = kiln_dtype_is_float(tensor->dtype) ? kiln_class_rows(tensor).count
                                                        : kiln_tensor_count(tensor);
    if (kiln_dtype_is_float(labels.dtype) || kiln_tensor_count(&labels) != answers)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "sample %zu: '%s' is %s %s, but output '%s' %s needs %zu integer labels",
                         sample, name, kiln_dtype_name(labels.dtype),
                         kiln_dims_text(labels.dims, labels.rank).text, output->name,
                         kiln_dims_text(tensor->dims, tensor->rank).text, answers);
    found->scale.part += (double)kiln_count_correct(tensor, &labels);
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
        bool along_last = kind == KILN_MEASURE_COSINE || kind == KILN_MEASURE_CTC;
        kiln_rows rows =
            along_last ? kiln_rows_along(tensor, tensor->rank - 1) : kiln_class_rows(tensor);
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

static uint64_t fingerprint_record(const kiln_feed *record)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < record->count; i++)
        hash = hash * 31 + kiln_fingerprint(record->tensors[i].data,
                                            kiln_tensor_size_bytes(&record->tensors[i]));
    return hash;
}

/* Sets `varies` unless every sample of the set gives the same outputs. */
static kiln_status look_at_set(kiln_judge *judge, kiln_sample_set set, findings *all, bool *varies,
                               kiln_error *err)
{
    kiln_status status = KILN_OK;
    uint64_t first = 0;
    *varies = false;
    for (size_t i = 0; status == KILN_OK && i < set.count; i++) {
        kiln_feed record, decisions = {0};
        status = kiln_spool_read(judge->reference, set.items[i], &record, err);
        if (status == KILN_OK && judge->decisions)
            status = kiln_spool_read(judge->decisions, set.items[i], &decisions, err);
        if (status == KILN_OK)
            status = look_at_records(judge, set.items[i], &record, &decisions, all, err);
        if (status == KILN_OK && i == 0)
            first = fingerprint_record(&record);
        else if (status == KILN_OK && !*varies)
            *varies = fingerprint_record(&record) != first;
        kiln_feed_free(&record);
        kiln_feed_free(&decisions);
    }
    return status;
}

static kiln_status conclude(kiln_judged_output *output, findings *found, kiln_error *err)
{
    kiln_measure *measure = &output->measure;
    if (!found->has_floats && measure->kind != KILN_MEASURE_ACCURACY)
        *measure = (kiln_measure){.kind = KILN_MEASURE_AGREEMENT, .name = "agreement"};
    output->has_floats = found->has_floats;
    output->is_probability = found->float_count && found->low >= 0 && found->high <= 1;
    output->sums_to_one = output->is_probability && found->sums_to_one;
    if (found->rms.count)
        output->typical_rms = kiln_quantile(found->rms.items, found->rms.count, 0.5);
    if (found->leads.count)
        output->tie_margin = TIE_SHARE * kiln_quantile(found->leads.items, found->leads.count, 0.5);
    output->peak =
        isnan(measure->argument) ? KILN_MAX(found->high, -found->low) : measure->argument;

    /* With too few classes, any candidate at all would agree. */
    bool ranks = measure->kind == KILN_MEASURE_TOP_K;
    if ((ranks || measure->kind == KILN_MEASURE_COSINE || measure->kind == KILN_MEASURE_CTC ||
         measure->kind == KILN_MEASURE_ACCURACY) &&
        (double)found->least_width <= (ranks ? measure->argument : 1))
        return kiln_fail(err, KILN_ERR_USAGE,
                         "--metric %s cannot judge output '%s', whose rows have only %zu values; "
                         "name the outputs that it is for, as in OUTPUT=%s",
                         measure->name, output->name, found->least_width, measure->name);
    return KILN_OK;
}

static const char *doubt_output(const kiln_judged_output *output, findings *found)
{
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
    return NULL;
}

static const char *find_doubt(kiln_judge *judge, findings *all, bool varies)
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
    if (!varies)
        return "the reference is constant: it gives the same outputs for every held-out sample";
    KILN_EACH (output, judge->outputs) {
        const char *doubt = doubt_output(output, &all[output - judge->outputs.items]);
        if (doubt)
            return kiln_arena_format(judge->arena, "output '%s' %s", output->name, doubt);
    }
    return NULL;
}

static kiln_status survey(kiln_judge *judge, findings *all, kiln_error *err)
{
    const kiln_samples_info *info = kiln_samples_describe(judge->samples);
    bool varies;
    KILN_TRY(look_at_set(judge, info->tuning, all, &varies, err));
    KILN_TRY(look_at_set(judge, info->held_out, all, &varies, err));
    for (size_t i = 0; i < judge->outputs.count; i++)
        KILN_TRY(conclude(&judge->outputs.items[i], &all[i], err));
    judge->doubt = find_doubt(judge, all, varies);
    return KILN_OK;
}

kiln_status kiln_judge_survey(kiln_judge *judge, kiln_error *err)
{
    findings *all = kiln_alloc(judge->outputs.count, sizeof *all);
    for (size_t i = 0; i < judge->outputs.count; i++)
        all[i] = (findings){.least_width = SIZE_MAX, .sums_to_one = true};
    kiln_status status = survey(judge, all, err);
    for (size_t i = 0; i < judge->outputs.count; i++) {
        free(all[i].rms.items);
        free(all[i].leads.items);
    }
    free(all);
    return status;
}
