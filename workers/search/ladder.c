#include "workers/search/ladder.h"

#include <math.h>
#include <string.h>

#include "passes/conv/conv.h"
#include "passes/float/float.h"
#include "passes/linear/linear.h"
#include "passes/weights/weights.h"
#include "verify/device.h"

/* A method that costs time in every run must cut the error to this share to be taken. */
static const double costly_method_share = 0.9, rotation_share = 0.96;

/* Of the time that int8 saves, the share left with full 8-bit weights on a CPU. */
static const double full_range_speed_share = 0.4;

typedef struct {
    const kiln_job *job;
    kiln_ladder *ladder;
    double total_macs, total_bytes;
    kiln_effort effort;
    bool uses_patches; /* int8 convolutions become PatchConv, and not QuantConv. */
} builder;

static bool is_half(kiln_precision precision)
{
    return precision == KILN_PRECISION_FP16 || precision == KILN_PRECISION_BF16;
}

static double estimate(const kiln_job *job, const kiln_layer *layer, const kiln_choice *choice)
{
    if (choice->weight_only)
        return kiln_weight_only_estimate_error(layer, choice);
    if (is_half(choice->precision)) /* Input, weight and output are each rounded once. */
        return choice->precision == KILN_PRECISION_FP16 ? 0x1.8p-12 : 0x1.8p-9;
    if (layer->kind == KILN_LAYER_CONV)
        return kiln_conv_estimate_error(layer->node, choice, job->stats);
    if (choice->precision == KILN_PRECISION_FP8)
        return kiln_fp8_estimate_error(layer->node, choice, job->stats);
    return kiln_linear_estimate_error(layer->node, choice, job->stats);
}

static kiln_rung rung_of(const builder *b, kiln_choice choice)
{
    return (kiln_rung){choice, pow(estimate(b->job, &b->ladder->layer, &choice), 2), 0};
}

/* Takes `choice` if its error is under `share` of the best so far. */
static void consider(const builder *b, kiln_rung *best, kiln_choice choice, double share)
{
    kiln_rung rung = rung_of(b, choice);
    if (rung.noise < best->noise * share * share)
        *best = rung;
}

static double worth_of(const builder *b, const kiln_choice *choice)
{
    const kiln_layer *layer = &b->ladder->layer;
    const kiln_value *weight = kiln_node_input(layer->node, layer->weight_slot);
    size_t stored_bytes = kiln_dtype_size(kiln_storage_dtype(choice->precision));
    double elements = weight->constant ? (double)kiln_tensor_count(weight->constant) : 0;
    double size = stored_bytes ? elements * (double)(4 - stored_bytes) / b->total_bytes : 0;
    double speed = choice->weight_only ? 0 : b->ladder->macs / b->total_macs;
    if (choice->full_range && b->job->machine.device == KILN_DEVICE_CPU)
        speed *= full_range_speed_share;
    return b->job->for_speed ? speed + 0.02 * size : size + 0.25 * speed;
}

static void add(const builder *b, kiln_rung rung)
{
    kiln_ladder *ladder = b->ladder;
    if (!(rung.noise < (ladder->count ? ladder->rungs[ladder->count - 1].noise : INFINITY)))
        return;
    rung.worth = worth_of(b, &rung.choice);
    ladder->rungs[ladder->count++] = rung;
}

static void choose_calibration(const builder *b, kiln_rung *best)
{
    for (kiln_choice choice = best->choice; !b->job->options->calibration &&
                                            choice.scaling == KILN_SCALING_STATIC &&
                                            ++choice.calibration < KILN_CALIBRATION_COUNT;)
        consider(b, best, choice, 1);
}

/* The extremes of a few rows are no guide to those of the next, and smoothing by them does harm
 * that the same rows cannot show. Rotation needs none. */
static bool must_rotate_to_smooth(const kiln_job *job, const kiln_ladder *ladder)
{
    enum { LEAST_ROWS = 32 };
    const kiln_value *weight = kiln_node_input(ladder->layer.node, ladder->layer.weight_slot);
    if (ladder->layer.kind != KILN_LAYER_LINEAR || job->options->smooth == KILN_SWITCH_ON ||
        job->options->rotate == KILN_SWITCH_OFF ||
        !kiln_rotation_fits(KILN_MIN_ROTATION, (size_t)kiln_value_dim(weight, 0)))
        return false;
    double macs = ladder->macs * (double)kiln_job_tuning(job).count;
    return macs < LEAST_ROWS * (double)kiln_tensor_count(weight->constant);
}

static void choose_smoothing(const builder *b, kiln_rung *best)
{
    static const float alphas[] = {0.3F, 0.5F, 0.65F, 0.8F};
    if (b->job->options->smooth == KILN_SWITCH_OFF || b->job->blank_plan->flat_qdq ||
        (best->choice.scaling != KILN_SCALING_STATIC && must_rotate_to_smooth(b->job, b->ladder)))
        return;
    kiln_choice choice = best->choice;
    kiln_rung smoothed = {.noise = INFINITY};
    for (size_t i = 0; i < KILN_COUNT(alphas); i++) {
        choice.smoothing = alphas[i];
        consider(b, &smoothed, choice, 1);
    }
    if (isfinite(smoothed.noise) && (b->job->options->smooth == KILN_SWITCH_ON ||
                                     smoothed.noise < best->noise * costly_method_share))
        *best = smoothed;
}

static kiln_patch_fit patch_fit(const builder *b)
{
    return b->uses_patches ? kiln_conv_patch_fit(b->ladder->layer.node) : KILN_PATCH_FITS_NOT;
}

/* The first int8 choice to try, as the options leave it. */
static kiln_choice int8_start(const builder *b)
{
    const kiln_job_options *options = b->job->options;
    kiln_choice choice = {.precision = KILN_PRECISION_INT8,
                          .scaling = KILN_SCALING_ROW,
                          .correct_bias = options->correct_bias != KILN_SWITCH_OFF,
                          .compensate = options->compensate == KILN_SWITCH_AUTO
                                            ? b->effort == KILN_EFFORT_COMPENSATE
                                            : options->compensate == KILN_SWITCH_ON,
                          .ties_away = options->rounding && strcmp(options->rounding, "away") == 0};
    if (options->calibration)
        choice.calibration = kiln_name_index(kiln_calibration_names, options->calibration);
    if (options->quant_bounds) {
        char *comma;
        choice.bound_min = (int)strtol(options->quant_bounds, &comma, 10);
        choice.bound_max = (int)strtol(comma + 1, NULL, 10);
    }
    bool is_conv = b->ladder->layer.kind == KILN_LAYER_CONV;
    if (options->scaling)
        choice.scaling = kiln_name_index(kiln_scaling_names, options->scaling);
    else if (options->calibration || options->quant_bounds || choice.ties_away)
        choice.scaling = KILN_SCALING_STATIC;
    if (b->job->blank_plan->flat_qdq || (is_conv && choice.scaling != KILN_SCALING_TENSOR))
        choice.scaling = patch_fit(b) ? KILN_SCALING_ROW_AFFINE : KILN_SCALING_STATIC;
    return choice;
}

static kiln_rung best_int8(const builder *b, kiln_choice start)
{
    kiln_rung best = rung_of(b, start);
    choose_calibration(b, &best);
    choose_smoothing(b, &best);
    kiln_choice affine = best.choice;
    affine.scaling = KILN_SCALING_ROW_AFFINE;
    if (best.choice.scaling == KILN_SCALING_ROW && !b->job->options->scaling &&
        b->effort >= KILN_EFFORT_SPREAD)
        consider(b, &best, affine, costly_method_share);
    return best;
}

/* On the stock runtime a rotation costs in proportion to its size, so the smaller goes first. */
static void choose_rotation(const builder *b, kiln_choice choice, kiln_rung *best)
{
    static const int rotations[] = {KILN_MIN_ROTATION, 32, 64, KILN_MAX_ROTATION};
    const kiln_layer *layer = &b->ladder->layer;
    kiln_switch wanted = b->job->options->rotate;
    if (wanted == KILN_SWITCH_OFF ||
        (wanted == KILN_SWITCH_AUTO && b->effort < KILN_EFFORT_SPREAD) ||
        choice.scaling == KILN_SCALING_STATIC || choice.scaling == KILN_SCALING_TENSOR)
        return;
    int64_t depth = kiln_value_dim(kiln_node_input(layer->node, layer->weight_slot),
                                   layer->kind == KILN_LAYER_CONV);
    choice.smoothing = b->job->options->smooth == KILN_SWITCH_OFF ? 0 : 0.5F;
    for (size_t i = 0; i < KILN_COUNT(rotations); i++) {
        choice.rotation = rotations[i];
        /* 32, which is cheap, and the longest that fits. */
        if (kiln_rotation_fits(choice.rotation, (size_t)depth) &&
            (choice.rotation == 32 || !kiln_rotation_fits(2 * choice.rotation, (size_t)depth)))
            consider(b, best, choice,
                     wanted == KILN_SWITCH_ON && !best->choice.rotation ? INFINITY
                                                                        : rotation_share);
    }
}

static void add_int8(const builder *b)
{
    bool is_flat = b->job->blank_plan->flat_qdq;
    kiln_choice choice = int8_start(b);
    kiln_rung best = best_int8(b, choice);
    choose_rotation(b, choice, &best);
    add(b, best);
    best.choice.full_range = true;
    if (!is_flat)
        add(b, rung_of(b, best.choice));
}

static void add_fp8(const builder *b)
{
    const char *scaling = b->job->options->scaling;
    kiln_choice choice = {.precision = KILN_PRECISION_FP8, .scaling = KILN_SCALING_ROW};
    kiln_choice blocks = {KILN_PRECISION_FP8, .scaling = KILN_SCALING_BLOCK,
                          .granularity = KILN_GRANULARITY_BLOCK};
    if (scaling)
        choice.scaling = kiln_name_index(kiln_scaling_names, scaling);
    if (choice.scaling == KILN_SCALING_TENSOR || choice.scaling == KILN_SCALING_STATIC)
        choice.granularity = KILN_GRANULARITY_TENSOR;
    kiln_rung best = rung_of(b, choice.scaling == KILN_SCALING_BLOCK ? blocks : choice);
    if (!scaling)
        consider(b, &best, blocks, costly_method_share);
    add(b, best);
}

static void add_kernels(const builder *b, kiln_precision precision)
{
    kiln_layer_kind kind = b->ladder->layer.kind;
    if (kind == KILN_LAYER_TABLE || b->job->fused->opset < KILN_OP_MIN_OPSET)
        return;
    if (precision == KILN_PRECISION_INT8)
        add_int8(b);
    else if (precision == KILN_PRECISION_FP8 && kind == KILN_LAYER_LINEAR)
        add_fp8(b);
    else if (is_half(precision) || (precision != KILN_PRECISION_FP8 && kind == KILN_LAYER_CONV))
        add(b, rung_of(b, (kiln_choice){.precision = precision}));
}

static void add_lowered_rungs(const builder *b, kiln_precision precision)
{
    const kiln_job *job = b->job;
    kiln_node *node = b->ladder->layer.node;
    if (b->ladder->layer.kind != KILN_LAYER_TABLE && b->ladder->macs == 0) {
        kiln_model_note(job->fused, "plan", node, "no sample reached it, so it stays in fp32");
        return;
    }
    kiln_patch_fit fit = precision == KILN_PRECISION_INT8 ? patch_fit(b) : KILN_PATCH_FITS_NOT;
    if (fit != KILN_PATCH_FITS_FP32)
        add_kernels(b, precision);
    if (fit) /* Beside PatchConv, a weight stored narrow would cost two changes of layout. */
        return;
    if (kiln_storage_dtype(precision))
        add(b, rung_of(b, (kiln_choice){precision, .weight_only = true}));
    if (kiln_dtype_size(kiln_storage_dtype(precision)) == 1 && !job->for_speed)
        add(b, rung_of(b, (kiln_choice){KILN_PRECISION_FP16, .weight_only = true}));
}

/* Only the CPU's provider has PatchConv, and each convolution that cannot be one interrupts it. */
bool kiln_ladders_suit_patches(const kiln_job *job)
{
    enum { FITS_PER_MISFIT = 4 };
    const kiln_job_options *options = job->options;
    if (job->blank_plan->flat_qdq || job->machine.device != KILN_DEVICE_CPU ||
        kiln_device_declines(KILN_DEVICE_CPU, KILN_FAMILY_PATCH_CONV))
        return false;
    if (options->scaling)
        return strncmp(options->scaling, "row", strlen("row")) == 0;
    size_t fits = 0, misfits = 0;
    KILN_EACH_NODE (node, job->fused)
        if (kiln_node_is(node, "Conv"))
            ++*(kiln_conv_patch_fit(node) ? &fits : &misfits);
    return job->for_speed && !options->calibration && fits && fits >= FITS_PER_MISFIT * misfits;
}

static builder builder_for(const kiln_job *job, kiln_effort effort, bool uses_patches)
{
    builder b = {job, NULL, 1, kiln_model_fp32_bytes(job->fused) + 1, effort, uses_patches};
    KILN_EACH_NODE (node, job->fused)
        b.total_macs += kiln_node_macs(node, job->stats);
    return b;
}

static bool corrects_plain_rungs(const builder *b)
{
    kiln_switch wanted = b->job->options->correct_bias;
    return wanted == KILN_SWITCH_AUTO ? b->effort >= KILN_EFFORT_SPREAD : wanted == KILN_SWITCH_ON;
}

/* For the rungs that only round: weight-only and 16-bit ones. Returns whether the first changed. */
static bool choose_correction(const builder *b, kiln_ladder *ladder)
{
    if (!kiln_drift_can_correct(&ladder->layer))
        return false;
    bool before = ladder->rungs[0].choice.correct_bias;
    for (kiln_rung *rung = ladder->rungs; rung < ladder->rungs + ladder->count; rung++)
        if (rung->choice.weight_only || is_half(rung->choice.precision))
            rung->choice.correct_bias = corrects_plain_rungs(b);
    return ladder->rungs[0].choice.correct_bias != before;
}

static void build(builder *b, kiln_ladder *ladder, kiln_layer layer, kiln_precision precision)
{
    *ladder = (kiln_ladder){layer, kiln_node_macs(layer.node, b->job->stats), .gain = 1};
    b->ladder = ladder;
    if (!kiln_plan_keeps(b->job->blank_plan, layer.node->name))
        add_lowered_rungs(b, precision);
    choose_correction(b, ladder);
    ladder->count++; /* A zeroed rung is fp32. */
    kiln_model_release_pages(b->job->fused);
}

void kiln_ladders_build(const kiln_job *job, kiln_precision precision, bool uses_patches,
                        kiln_ladders *ladders)
{
    builder b = builder_for(job, KILN_EFFORT_PLAIN, uses_patches);
    kiln_layers layers = {0};
    kiln_layers_find(job->fused, &layers);
    KILN_EACH (layer, layers) {
        kiln_ladder ladder;
        build(&b, &ladder, *layer, precision);
        KILN_PUSH(*ladders, ladder);
    }
    free(layers.items);
}

bool kiln_ladders_try_harder(const kiln_job *job, kiln_effort effort, bool uses_patches,
                             kiln_ladders *ladders)
{
    bool changed = false;
    if (job->blank_plan->flat_qdq)
        return false;
    builder b = builder_for(job, effort, uses_patches);
    KILN_EACH (ladder, *ladders) {
        changed |= choose_correction(&b, ladder);
        if (!kiln_ladder_has_kernel(ladder) ||
            ladder->rungs[0].choice.precision != KILN_PRECISION_INT8)
            continue;
        /* Each method changes what is best for the others, so all is chosen afresh. */
        kiln_choice before = ladder->rungs[0].choice;
        build(&b, ladder, ladder->layer, KILN_PRECISION_INT8);
        changed |= ladder->rungs[0].choice.rotation != before.rotation ||
                   ladder->rungs[0].choice.scaling != before.scaling ||
                   ladder->rungs[0].choice.compensate != before.compensate;
    }
    return changed;
}

size_t kiln_ladder_alternatives(const kiln_job *job, const kiln_ladder *ladder, kiln_choice *others)
{
    static const float alphas[KILN_MAX_ALTERNATIVES] = {0.9F, 0.75F, 0.5F, 0};
    const kiln_job_options *options = job->options;
    const kiln_choice *first = &ladder->rungs[0].choice;
    size_t count = 0;
    if (!kiln_ladder_has_kernel(ladder) || first->precision != KILN_PRECISION_INT8)
        return 0;
    for (size_t i = 0; i < KILN_MAX_ALTERNATIVES; i++) {
        kiln_choice other = *first;
        if (first->scaling == KILN_SCALING_STATIC && !options->calibration)
            other.calibration = (kiln_calibration)(i % KILN_CALIBRATION_COUNT);
        if (first->scaling == KILN_SCALING_ROW && !options->scaling && !first->rotation)
            other.scaling = KILN_SCALING_ROW_AFFINE;
        if (first->scaling != KILN_SCALING_STATIC && options->smooth == KILN_SWITCH_AUTO &&
            (first->rotation || !must_rotate_to_smooth(job, ladder)))
            other.smoothing = alphas[i];
        const kiln_choice *last = count ? &others[count - 1] : first;
        if (other.calibration != last->calibration || other.scaling != last->scaling ||
            other.smoothing != last->smoothing)
            others[count++] = other;
    }
    return count;
}

void kiln_ladder_drop_kernels(kiln_ladder *ladder)
{
    while (kiln_ladder_has_kernel(ladder))
        memmove(ladder->rungs, ladder->rungs + 1, --ladder->count * sizeof *ladder->rungs);
}
