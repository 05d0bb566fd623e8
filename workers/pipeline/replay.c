#include "workers/pipeline/replay.h"

#include <string.h>

#include "passes/conv/conv.h"

/* The statistics of fewer samples could give one of them away. */
enum { LEAST_PUBLISHED_SAMPLES = 8 };

static kiln_status refuse_flag(const char *name, kiln_error *err)
{
    return kiln_fail(
        err, KILN_ERR_USAGE,
        "--%s does not go with --recipe, which settles that; leave it out, or edit the "
        "recipe",
        name);
}

static kiln_status refuse_overrides(const kiln_job_options *options, kiln_error *err)
{
    static const char *const overrides[] = {"calibration", "scaling", "rounding", "quant-bounds",
                                            "activations", "smooth",  "rotate",   "correct-bias",
                                            "compensate",  NULL};
    kiln_buffer value = {0};
    const char *given = NULL;
    for (size_t i = 0; kiln_job_option_at(i) && !given; i++)
        if (kiln_name_index(overrides, kiln_job_option_at(i)->name) >= 0 &&
            kiln_job_option_print(options, i, &value))
            given = kiln_job_option_at(i)->name;
    kiln_buffer_free(&value);
    return given ? refuse_flag(given, err) : KILN_OK;
}

kiln_status kiln_replay_settle(const kiln_recipe *recipe, kiln_job_options *options,
                               kiln_error *err)
{
    const kiln_job_options unset = kiln_job_options_default();
    if (options->precision != unset.precision && options->precision != recipe->precision)
        return refuse_flag("precision", err);
    if (options->seed != unset.seed && options->seed != recipe->seed)
        return refuse_flag("seed", err);
    if (options->target != unset.target && options->target != recipe->plan->target)
        return refuse_flag("target", err);
    if (options->max_bytes > 0)
        return refuse_flag("max-size", err);
    KILN_TRY(refuse_overrides(options, err));

    bool changes_measure = options->metric && recipe->version > 1 &&
                           !(recipe->metric && strcmp(recipe->metric, options->metric) == 0);
    if (changes_measure && options->max_error < 0)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "the recipe's budget is for %s, so --metric %s needs --max-error too",
                         recipe->metric ? recipe->metric : "relative L2", options->metric);
    if (!options->metric)
        options->metric = recipe->metric;
    if (options->max_error < 0 && !recipe->has_default_budget)
        options->max_error = recipe->budget;
    if (options->goal == KILN_GOAL_DEFAULT)
        options->goal = KILN_GOAL_SIZE;
    options->precision = recipe->precision;
    options->target = recipe->plan->target;
    options->seed = recipe->seed; /* So that the samples which tuned it are not held out now. */
    return KILN_OK;
}

static bool has_same_weights(const kiln_recipe *recipe, const kiln_report *report)
{
    return kiln_digest_equal(&recipe->source, &report->hashes.source);
}

kiln_status kiln_replay_check_model(const kiln_recipe *recipe, const kiln_report *report,
                                    kiln_error *err)
{
    if (has_same_weights(recipe, report) ||
        kiln_digest_equal(&recipe->graph, &report->hashes.graph))
        return KILN_OK;
    return kiln_fail(
        err, KILN_ERR_INPUT, "the recipe was made for another model, with the hash %.12s, %s",
        kiln_digest_to_hex(&recipe->source).text,
        recipe->version > 1 ? "and another graph; convert this one without --recipe"
                            : "and its format does not say which graph that has; replay it on that "
                              "model with --save-recipe, and the new recipe takes other weights");
}

/* A mistyped name would be passed over without a word. */
static kiln_status check_exists(const kiln_model *fused, const char *kind, const char *name,
                                kiln_error *err)
{
    const kiln_node *node = kiln_map_get(&fused->node_names, name);
    if (node && node->graph)
        return KILN_OK;
    return kiln_fail(err, KILN_ERR_INPUT,
                     "the recipe names the %s '%s', which the model lacks; mend the name, or "
                     "convert without --recipe",
                     kind, name);
}

/* A node that the recipe or a flag keeps stays fp32, whatever its choice says. */
static kiln_status complete_plan(const kiln_prepared *prepared, kiln_plan *plan, kiln_error *err)
{
    KILN_EACH (node, plan->kept_nodes)
        KILN_TRY(check_exists(prepared->fused, "kept node", *node, err));
    KILN_EACH (node, prepared->blank_plan->kept_nodes)
        kiln_plan_keep(plan, *node);
    KILN_EACH (entry, plan->entries) {
        KILN_TRY(check_exists(prepared->fused, "layer", entry->layer, err));
        if (kiln_plan_keeps(plan, entry->layer))
            entry->choice = (kiln_choice){0};
    }
    return KILN_OK;
}

/* The choice that asks for just what took effect. A 16-bit layer that was only stored narrow stays
 * a 16-bit one, and a calibration that nothing needs does no harm. */
static kiln_choice choice_in_effect(const kiln_plan_entry *entry, const kiln_plan *applied)
{
    const kiln_choice *done = kiln_plan_choice(applied, entry->layer);
    if (!done || done->precision == KILN_PRECISION_FP32)
        return (kiln_choice){0};
    kiln_choice choice = *done;
    choice.weight_only = entry->choice.weight_only, choice.calibration = entry->choice.calibration;
    return choice;
}

/* The first field that took no effect. Only int8 kernels have methods, so a choice that is edited
 * to anything else may keep its old ones. */
static const kiln_choice_field *ignored_field(const kiln_plan_entry *entry,
                                              const kiln_plan *applied)
{
    const kiln_choice *asked = &entry->choice, done = choice_in_effect(entry, applied);
    bool has_methods = asked->precision == KILN_PRECISION_INT8 && !asked->weight_only;
    KILN_EACH_FIELD (field) {
        double value = kiln_choice_get(asked, field);
        if (value != 0 && value != kiln_choice_get(&done, field) &&
            (has_methods || field->offset == offsetof(kiln_choice, precision)))
            return field;
    }
    return NULL;
}

/* A search of the first format could ask for methods to no effect, but not for this. */
static bool is_impossible_rotation(const kiln_model *fused, const kiln_plan_entry *entry)
{
    const kiln_choice *choice = &entry->choice;
    kiln_matrix w;
    return choice->rotation && choice->precision == KILN_PRECISION_INT8 && !choice->weight_only &&
           (choice->scaling == KILN_SCALING_STATIC ||
            !kiln_layer_matrix(kiln_map_get(&fused->node_names, entry->layer), &w) ||
            !kiln_rotation_fits(choice->rotation, w.inputs));
}

static kiln_status check_rotations(const kiln_model *fused, const kiln_plan *plan, kiln_error *err)
{
    KILN_EACH (entry, plan->entries)
        if (is_impossible_rotation(fused, entry))
            return kiln_fail(
                err, KILN_ERR_INPUT,
                "the recipe's layer '%s' cannot have a 'rotation' of %d: it must be 16, "
                "32, 64 or 128, divide the input's channels, and go with row scaling",
                entry->layer, entry->choice.rotation);
    return KILN_OK;
}

/* The job's precision names the result, so it must be that of some layer. Any job may be left with
 * fp16 alone. */
static kiln_status check_precision(const kiln_recipe *recipe, kiln_error *err)
{
    kiln_precision other = KILN_PRECISION_FP32;
    KILN_EACH (entry, recipe->plan->entries) {
        kiln_precision own = entry->choice.precision;
        bool is_promoted = recipe->precision == KILN_PRECISION_INT4 && own == KILN_PRECISION_INT8;
        if ((own != KILN_PRECISION_FP32 && own == recipe->precision) || is_promoted)
            return KILN_OK;
        if (own != KILN_PRECISION_FP32 && own != KILN_PRECISION_FP16)
            other = own;
    }
    if (other == KILN_PRECISION_FP32)
        return KILN_OK;
    return kiln_fail(err, KILN_ERR_INPUT,
                     "the recipe's 'precision' is %s, but its layers are %s; make them agree",
                     kiln_precision_names[recipe->precision], kiln_precision_names[other]);
}

static const char *last_note_on(const kiln_model *model, const char *layer)
{
    const char *reason = "that does not suit this layer, or the rest of its choice";
    KILN_EACH (note, model->notes)
        if (note->node && strcmp(note->node, layer) == 0)
            reason = note->reason;
    return reason;
}

/* Lowers the plan, and fails with KILN_ERR_INPUT on the first field that takes no effect. */
static kiln_status check_obeyed(const kiln_model *fused, const kiln_plans *plans, kiln_error *err)
{
    const kiln_plan *plan = plans->proposal.plans[0];
    kiln_lowering lowering = {kiln_model_clone(fused), plan, plans->stats, plans->cache,
                              kiln_plan_create(plan->precision)};
    kiln_status status = kiln_lower(&lowering, err);
    KILN_EACH (entry, plan->entries) {
        const kiln_choice_field *field = ignored_field(entry, lowering.applied);
        if (field && status == KILN_OK)
            status =
                kiln_fail(err, KILN_ERR_INPUT, "the recipe's layer '%s' cannot have its '%s': %s",
                          entry->layer, field->name, last_note_on(lowering.model, entry->layer));
    }
    kiln_plan_destroy(lowering.applied);
    kiln_model_destroy(lowering.model);
    return status;
}

static bool has_extremes(const kiln_stats *stats, const kiln_value *value)
{
    const kiln_tensor_stats *seen = kiln_stats_find(stats, value->name);
    return !seen || kiln_recipe_keeps_extremes(seen);
}

/* Does a recipe of that format hold all of `stats` that the plan needs? */
static bool stats_suffice(const kiln_model *fused, const kiln_plan *plan, const kiln_stats *stats,
                          int version)
{
    KILN_EACH (entry, plan->entries) {
        const kiln_choice *choice = &entry->choice;
        const kiln_node *node = kiln_map_get(&fused->node_names, entry->layer);
        if (choice->gptq)
            return false;
        if (version > 1 && (choice->smoothing > 0 || choice->outliers) && !choice->rotation &&
            kiln_node_input(node, 0) &&
            !(has_extremes(stats, kiln_node_input(node, 0)) &&
              (node->fused || has_extremes(stats, kiln_activated_output(node).value))))
            return false;
    }
    return true;
}

static kiln_status calibrate(const kiln_planning *planning, bool leaves_headroom, kiln_plans *plans,
                             kiln_error *err)
{
    const kiln_plan *plan = plans->proposal.plans[0];
    KILN_EACH (entry, plan->entries)
        if (entry->choice.scaling == KILN_SCALING_STATIC && entry->choice.precision &&
            kiln_samples_describe(planning->samples)->generated)
            return kiln_fail(err, KILN_ERR_USAGE,
                             "the recipe's layer '%s' needs a static range, which generated inputs "
                             "cannot give; give real inputs with --samples",
                             entry->layer);
    return kiln_plans_observe(planning, plan, leaves_headroom, plans, err);
}

kiln_status kiln_replay_plan(const kiln_planning *planning, kiln_recipe *recipe,
                             kiln_report *report, kiln_plans *plans, kiln_error *err)
{
    const kiln_model *fused = planning->prepared->fused;
    kiln_plan *plan = kiln_plan_clone(recipe->plan);
    *plans = (kiln_plans){.proposal = {recipe->precision, 1, .plans = {plan}},
                          .cache = kiln_weight_cache_create()};
    KILN_TRY(complete_plan(planning->prepared, plan, err));
    KILN_TRY(check_precision(recipe, err));
    KILN_TRY(check_rotations(fused, plan, err));
    bool is_first_format = recipe->version == 1, is_retrained = !has_same_weights(recipe, report);
    if (is_first_format && !planning->options->metric)
        kiln_report_add_advice(report,
                               "The recipe's format has no measure, so this verdict is on "
                               "relative L2. If it was made with --metric, give that again.");

    if (!is_retrained && recipe->stats &&
        stats_suffice(fused, plan, recipe->stats, recipe->version)) {
        plans->stats = recipe->stats, recipe->stats = NULL;
        plans->has_recipe_stats = true;
        if (check_obeyed(fused, plans, err) == KILN_OK)
            return KILN_OK;
        /* An edit may need statistics that the first job did not gather. */
        if (!is_first_format)
            kiln_stats_destroy(plans->stats), plans->stats = NULL, plans->has_recipe_stats = false;
    }
    if (!plans->stats)
        KILN_TRY(calibrate(planning, !is_first_format, plans, err));

    /* Other weights can overflow where the first did not, and that layer is better left alone. */
    kiln_status status = check_obeyed(fused, plans, err);
    if (status != KILN_ERR_INPUT || !(is_retrained || is_first_format))
        return status;
    kiln_report_add_advice(report, "Not all of the recipe applies: %s.", err->message);
    return KILN_OK;
}

static bool may_publish_stats(const kiln_planning *planning, const kiln_plans *plans,
                              const kiln_recipe *followed)
{
    const kiln_samples_info *samples = kiln_samples_describe(planning->samples);
    if (plans->has_recipe_stats && followed->version > 1)
        return true;
    if (plans->has_recipe_stats && !kiln_digest_equal(&followed->samples, &samples->digest))
        return false;
    return samples->generated ||
           KILN_MIN(samples->tuning.count, samples->distinct_count / 2) >= LEAST_PUBLISHED_SAMPLES;
}

kiln_status kiln_replay_save(const kiln_planning *planning, const kiln_plans *plans,
                             const kiln_converted *result, const kiln_recipe *followed,
                             const char *path, kiln_report *report, kiln_error *err)
{
    if (followed->plan && has_same_weights(followed, report) &&
        !kiln_digest_equal(&result->digest, &followed->result))
        kiln_report_add_advice(report, "These are not the bytes that the recipe first gave: it was "
                                       "edited, calibrated on other samples, or made by another "
                                       "version or on another kind of processor.");
    kiln_recipe recipe = {.precision = plans->proposal.precision,
                          .metric = planning->options->metric,
                          .budget = planning->settings->budget,
                          .has_default_budget = planning->options->max_error < 0,
                          .seed = planning->settings->seed,
                          .split = planning->settings->split,
                          .source = report->hashes.source,
                          .graph = report->hashes.graph,
                          .samples = kiln_samples_describe(planning->samples)->digest,
                          .result = result->digest,
                          .plan = kiln_plan_clone(plans->proposal.plans[result->plan_index])};
    KILN_EACH (entry, recipe.plan->entries)
        entry->choice = choice_in_effect(entry, result->applied);
    if (may_publish_stats(planning, plans, followed) &&
        stats_suffice(planning->prepared->fused, recipe.plan, plans->stats, KILN_RECIPE_VERSION))
        recipe.stats = plans->stats;
    kiln_status status = kiln_recipe_write(&recipe, path, err);
    kiln_plan_destroy(recipe.plan);
    return status == KILN_OK ? kiln_sha256_file(path, &report->hashes.recipe, err) : status;
}
