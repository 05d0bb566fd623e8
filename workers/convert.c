/* The stages of a conversion, in order. */
#include "workers/convert.h"

#include <string.h>
#include <sys/stat.h>

#include "calibration/observe.h"
#include "common/files.h"
#include "passes/fuse/fuse.h"
#include "passes/linear/linear.h"
#include "passes/onnx.h"
#include "passes/repair/repair.h"
#include "passes/schemes/scheme.h"
#include "workers/pipeline/deliver.h"
#include "workers/pipeline/keep.h"
#include "workers/pipeline/recipe.h"
#include "workers/search/policy.h"

/* A fault of repair shows on any sample. */
enum { REPAIR_CHECK_SAMPLES = 2 };

static kiln_status add_source_file(kiln_job *job, const char *path, kiln_sha256 *all,
                                   kiln_error *err)
{
    struct stat info;
    KILN_TRY(kiln_sha256_file(path, &job->source_digest, err));
    kiln_sha256_update(all, &job->source_digest, sizeof job->source_digest);
    job->source_bytes += stat(path, &info) == 0 ? (uint64_t)info.st_size : 0;
    return KILN_OK;
}

/* The source's hash is its file's, or with external data the hash of all its files' hashes. */
static kiln_status measure_source(kiln_job *job, kiln_error *err)
{
    const char *path = job->conversion->model_path;
    char *folder = kiln_path_parent(path);
    kiln_paths files = {0};
    kiln_sha256 *all = kiln_sha256_create();
    kiln_status status = kiln_model_list_external_files(path, &files, err);
    if (status == KILN_OK)
        status = add_source_file(job, path, all, err);
    KILN_EACH (file, files) {
        char *external = kiln_format("%s/%s", folder, *file);
        if (status == KILN_OK)
            status = add_source_file(job, external, all, err);
        free(external);
        free(*file);
    }
    if (files.count)
        job->source_digest = kiln_sha256_finish(all);
    kiln_report_set_hash(job->report, "source", &job->source_digest);
    kiln_sha256_destroy(all);
    free(files.items);
    free(folder);
    return status;
}

static kiln_status import(kiln_job *job, kiln_error *err)
{
    const kiln_conversion *c = job->conversion;
    kiln_job_enter(job, "import", 0);
    KILN_TRY(kiln_model_read(c->model_path, c->scratch, &job->repaired, err));
    KILN_TRY(measure_source(job, err));
    kiln_samples_source source = {job->repaired, c->samples_path,     job->options->input_shapes,
                                  c->scratch,    (uint64_t)job->seed, false};
    KILN_TRY(kiln_samples_open(&source, &job->samples, err));
    kiln_report_set_samples(job->report, job->samples);
    return KILN_OK;
}

static kiln_status run_reference(kiln_job *job, kiln_error *err)
{
    kiln_job_enter(job, "reference", 0.05);
    kiln_judge_setup setup = {.path = job->conversion->model_path,
                              .model = job->repaired,
                              .samples = job->samples,
                              .metric = job->options->metric,
                              .budget = job->budget,
                              .scratch = job->conversion->scratch,
                              .threads = job->machine.threads};
    return kiln_judge_create(&setup, &job->judge, err);
}

static kiln_status repair(kiln_job *job, bool *sound, kiln_error *err)
{
    kiln_job_enter(job, "repair", 0.2);
    KILN_TRY(kiln_repair(job->repaired, kiln_evaluate_constants, err));
    kiln_model_release_pages(job->repaired);

    kiln_job_enter(job, "check", 0.22);
    kiln_score score = {0};
    kiln_sample_set few = kiln_sample_set_first(kiln_job_tuning(job), REPAIR_CHECK_SAMPLES);
    kiln_status status = kiln_judge_score_model(job->judge, job->repaired, KILN_EXECUTOR_REFERENCE,
                                                &job->machine, few, &score, err);
    if (status == KILN_ERR_RUNTIME)
        kiln_fail_within(
            err, "the original runs but its repaired graph does not, which is a fault of Kiln's");
    *sound = status == KILN_OK && (score.passed || score.l2 <= job->budget);
    if (status == KILN_OK && !*sound)
        kiln_report_reject(job->report,
                           "The model is over budget before anything is lowered: %s. %s",
                           score.reason,
                           kiln_judge_is_random(job->judge)
                               ? "Its outputs are random; export it without its sampling ops, or "
                                 "give samples that turn its noise off."
                               : "It may magnify fp32's own rounding; try a larger --max-error.");
    kiln_score_free(&score);
    return status;
}

static kiln_status fuse(kiln_job *job, kiln_error *err)
{
    kiln_job_enter(job, "fuse", 0.25);
    job->fused = kiln_model_clone(job->repaired);
    if (job->blank_plan->flat_qdq) {
        KILN_TRY(kiln_fuse_standard(job->fused, err));
        KILN_TRY(kiln_fuse_linear_without_residual(job->fused, err));
    } else {
        KILN_TRY(kiln_fuse(job->fused, err));
    }
    return kiln_job_find_kept_nodes(job, err);
}

static kiln_status observe(kiln_job *job, kiln_precision precision, kiln_error *err)
{
    job->stats = kiln_stats_create();
    if (precision == KILN_PRECISION_FP32)
        return KILN_OK;
    kiln_job_enter(job, "observe", 0.3);
    job->stats->rowless_samples = kiln_job_tuning(job).count / 2;
    kiln_schemes_request_stats(&job->policy, job->fused, job->stats);
    return kiln_observe(job->fused, job->samples, kiln_job_tuning(job), &job->machine, job->stats,
                        err);
}

static kiln_status check_recipe_fits(const kiln_job *job, const kiln_recipe *recipe,
                                     kiln_error *err)
{
    if (!kiln_digest_equal(&recipe->source, &job->source_digest))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "the recipe was made for another model, with the hash %.12s; convert this "
                         "one without --recipe",
                         kiln_digest_to_hex(&recipe->source).text);
    if (kiln_recipe_needs_samples(recipe) &&
        !kiln_digest_equal(&recipe->samples, &kiln_samples_describe(job->samples)->digest))
        return kiln_fail(
            err, KILN_ERR_INPUT,
            "the recipe rounds its weights to suit the samples that it was made on, with "
            "the hash %.12s; give those with --samples",
            kiln_digest_to_hex(&recipe->samples).text);
    return KILN_OK;
}

/* A mistyped name would leave its layer in fp32 without a word. */
static kiln_status check_layers_exist(const kiln_job *job, const kiln_plan *plan, kiln_error *err)
{
    KILN_EACH (entry, plan->entries)
        if (!kiln_map_get(&job->fused->node_names, entry->layer))
            return kiln_fail(err, KILN_ERR_INPUT,
                             "the recipe names the layer '%s', which the model lacks; mend the "
                             "name, or convert without --recipe",
                             entry->layer);
    return KILN_OK;
}

/* Takes the recipe's plan and, if they suffice, its statistics. */
static kiln_status replay(kiln_job *job, kiln_recipe *recipe, kiln_search_result *proposal,
                          kiln_error *err)
{
    KILN_TRY(check_layers_exist(job, recipe->plan, err));
    *proposal =
        (kiln_search_result){recipe->precision, 1, .plans = {kiln_plan_clone(recipe->plan)}};
    if (kiln_recipe_needs_samples(recipe))
        return observe(job, recipe->precision, err);
    job->stats = recipe->stats;
    recipe->stats = NULL;
    return KILN_OK;
}

static void log_search(void *job, const char *stage, double fraction, const char *line)
{
    if (line)
        kiln_job_log(job, "%s", line);
    else
        kiln_job_enter(job, stage, fraction);
}

static kiln_status search(kiln_job *job, kiln_search_result *result, kiln_error *err)
{
    kiln_plan_evaluator *evaluator = kiln_plan_evaluator_create(
        &(kiln_plan_evaluator_setup){job->fused, job->repaired, job->stats, job->cache, job->judge,
                                     job->samples, &job->machine, job->budget});
    kiln_search_input input = {.model = job->fused,
                               .stats = job->stats,
                               .blank_plan = job->blank_plan,
                               .policy = &job->policy,
                               .tuning = kiln_job_tuning(job),
                               .evaluator = evaluator,
                               .budget = job->budget,
                               .has_metric = job->options->metric != NULL,
                               .time_limit_s = job->options->time_limit_s,
                               .log = log_search,
                               .log_context = job};
    kiln_status status = kiln_search(&input, result, err);
    kiln_plan_evaluator_destroy(evaluator);
    KILN_EACH (t, result->trials)
        kiln_report_add_plan(job->report, &(kiln_report_plan){t->label, t->error, t->bound, t->ms,
                                                              t->lowered_macs, t->chosen});
    KILN_EACH (advice, result->advice)
        kiln_report_add_advice(job->report, "%s", *advice);
    if (result->reason) {
        kiln_report_set_model(job->report, job->fused);
        kiln_report_reject(job->report, "%s", result->reason);
    }
    return status;
}

static kiln_status plan_and_deliver(kiln_job *job, kiln_recipe *recipe, kiln_error *err)
{
    kiln_search_result proposal = {0};
    kiln_status status = recipe->plan ? replay(job, recipe, &proposal, err)
                                      : observe(job, job->options->precision, err);
    if (status == KILN_OK && !recipe->plan)
        status = search(job, &proposal, err);

    bool delivered = false;
    kiln_digest result;
    if (status == KILN_OK && proposal.plan_count) {
        json_object_set_new(job->report, "precision",
                            json_string(kiln_precision_names[proposal.precision]));
        status = kiln_job_deliver(job, &proposal, &delivered, &result, err);
    }
    if (delivered && recipe->plan && !kiln_digest_equal(&result, &recipe->result))
        kiln_report_add_advice(
            job->report, "These are not the bytes that the recipe first gave: it was edited, or "
                         "made by another version or on another kind of processor.");
    kiln_search_result_free(&proposal);
    return status;
}

static kiln_status run_stages(kiln_job *job, kiln_recipe *recipe, kiln_error *err)
{
    bool sound;
    KILN_TRY(import(job, err));
    if (recipe->plan)
        KILN_TRY(check_recipe_fits(job, recipe, err));
    KILN_TRY(run_reference(job, err));
    KILN_TRY(repair(job, &sound, err));
    if (sound) {
        KILN_TRY(fuse(job, err));
        KILN_TRY(plan_and_deliver(job, recipe, err));
    }
    kiln_job_enter(job, "report", 1);
    char *path = kiln_format("%s/" KILN_RESULT_REPORT, job->conversion->results);
    kiln_status status = kiln_report_write(job->report, path, err);
    free(path);
    return status;
}

/* A recipe settles all but the budget. Its seed is kept so that the samples which tuned it are not
 * held out this time. */
static void configure(kiln_job *job, const kiln_recipe *recipe)
{
    const kiln_job_options *options = job->options;
    kiln_policy *policy = &job->policy;
    if (recipe->plan) {
        policy->precision = recipe->precision;
        policy->flat_qdq = recipe->plan->flat_qdq;
        policy->fp16_activations = recipe->plan->precision == KILN_PRECISION_FP16;
        policy->for_speed = options->goal == KILN_GOAL_SPEED;
    }
    kiln_precision precision = policy->precision;
    job->blank_plan = kiln_plan_create(precision);
    job->blank_plan->flat_qdq = policy->flat_qdq;
    job->seed = recipe->plan ? recipe->seed : options->seed;
    job->budget = options->max_error >= 0 ? options->max_error
                  : recipe->plan          ? recipe->budget
                                          : kiln_precision_default_budget(precision);
    job->report = kiln_report_create(job->conversion->name, kiln_precision_names[precision],
                                     job->budget, &job->machine);
}

/* The provider adds to the file, so it gets a copy among the results. */
static kiln_status copy_tuning(const char *from, const char *to, kiln_error *err)
{
    kiln_bytes known;
    KILN_TRY(kiln_file_map(from, &known, err));
    kiln_status status = kiln_file_write(to, known, err);
    kiln_file_unmap(&known);
    return status;
}

kiln_status kiln_convert(const kiln_conversion *c, kiln_error *err)
{
    const kiln_job_options *options = &c->options;
    kiln_policy policy;
    KILN_TRY(kiln_policy_read(options, c->device, c->samples_path != NULL, &policy, err));

    char *tuning_path =
        c->device == KILN_DEVICE_CUDA ? kiln_format("%s/" KILN_RESULT_TUNING, c->results) : NULL;
    kiln_job job = {.conversion = c,
                    .options = options,
                    .policy = policy,
                    .machine = {c->device, c->device_index,
                                options->threads ? options->threads : c->threads, tuning_path,
                                options->autotune},
                    .cache = kiln_weight_cache_create()};
    kiln_recipe recipe = {0};
    kiln_status status = c->recipe_path ? kiln_recipe_read(c->recipe_path, &recipe, err) : KILN_OK;
    if (status == KILN_OK && tuning_path && c->tuning_path)
        status = copy_tuning(c->tuning_path, tuning_path, err);
    if (status == KILN_OK) {
        configure(&job, &recipe);
        status = run_stages(&job, &recipe, err);
    }

    kiln_recipe_free(&recipe);
    kiln_weight_cache_destroy(job.cache);
    kiln_plan_destroy(job.blank_plan);
    kiln_stats_destroy(job.stats);
    kiln_judge_destroy(job.judge);
    kiln_samples_destroy(job.samples);
    kiln_model_destroy(job.fused);
    kiln_model_destroy(job.repaired);
    json_decref(job.report);
    free(tuning_path);
    return status;
}
