/* From the parts' plans to a result: lower, write, verify and time. */
#include <stdio.h>

#include "common/files.h"
#include "protocol/spec.h"
#include "report/json.h"
#include "workers/parts/part.h"
#include "workers/pipeline/describe.h"
#include "workers/pipeline/gain.h"

/* One plan of each part, written into a folder of the scratch space and judged. */
typedef struct {
    size_t index;
    kiln_converted results[KILN_PART_COUNT];
    const char *paths[KILN_PART_COUNT];
    kiln_text_verdict verdict;
} attempt;

static void free_attempt(attempt *a)
{
    for (size_t i = 0; i < KILN_PART_COUNT; i++)
        kiln_converted_free(&a->results[i], false);
}

static kiln_status try_plans(const kiln_parts_job *job, const kiln_text_verifier *verifier,
                             const kiln_part *parts, attempt *a, kiln_error *err)
{
    kiln_arena *arena = job->report->arena;
    const char *folder = kiln_arena_format(arena, "%s/attempt-%zu", verifier->scratch, a->index);
    KILN_TRY(kiln_folder_create(folder, 0700, err));
    a->verdict.verification = kiln_verification_start(arena);
    for (size_t i = 0; i < KILN_PART_COUNT; i++) {
        kiln_delivery_input input = {.settings = job->settings,
                                     .prepared = &parts[i].prepared,
                                     .plans = &parts[i].plans,
                                     .folder = folder,
                                     .file_name = parts[i].file_name,
                                     .progress = job->progress,
                                     .arena = arena};
        size_t index = KILN_MIN(a->index, parts[i].plans.proposal.plan_count - 1);
        bool is_valid;
        KILN_TRY(kiln_deliver_file(&input, index, &a->results[i], &is_valid, err));
        a->paths[i] = a->results[i].path;
        if (!is_valid) {
            a->verdict.verification = a->results[i].verification;
            return KILN_OK;
        }
    }
    return kiln_text_verify(verifier, a->paths, &a->verdict, err);
}

static kiln_status find_best(const kiln_parts_job *job, const kiln_text_verifier *verifier,
                             const kiln_part *parts, attempt *best, kiln_error *err)
{
    size_t count = KILN_MAX(parts[KILN_ENCODER].plans.proposal.plan_count,
                            parts[KILN_DECODER].plans.proposal.plan_count);
    job->report->attempt_count = count;
    for (size_t i = 0; i < count; i++) {
        attempt a = {.index = i};
        kiln_status status = try_plans(job, verifier, parts, &a, err);
        kiln_verdict found = a.verdict.verification.verdict;
        if (status == KILN_OK)
            kiln_progress_log(job->progress, "plan %zu of %zu: %s", i + 1, count,
                              a.verdict.verification.reason);
        if (found > KILN_UNPROVEN || best->verdict.verification.verdict < KILN_UNPROVEN) {
            attempt worse = *best;
            *best = a, a = worse;
        }
        free_attempt(&a);
        if (status != KILN_OK || found == KILN_VERIFIED ||
            (found == KILN_UNPROVEN && verifier->reference->doubt))
            return status;
    }
    return KILN_OK;
}

static kiln_status judge_gain(const kiln_parts_job *job, const kiln_text_verifier *verifier,
                              const kiln_part *parts, const char *const *paths, kiln_error *err)
{
    kiln_report *report = job->report;
    kiln_gain gain = {report->precision, job->settings->policy.for_speed,
                      .lowered = kiln_parts_shares(parts)};
    for (const kiln_part *part = parts; part < parts + KILN_PART_COUNT; part++) {
        gain.source_bytes += part->source.size_bytes;
        gain.converted_bytes += part->result.size_bytes;
    }
    kiln_progress_enter(job->progress, "time", 0.9);
    KILN_TRY(kiln_text_time(verifier, paths, kiln_gain_speedup_in_question(&gain),
                            &report->verification, err));
    kiln_gain_judge(&gain, &report->verification);
    kiln_gain_advise_without_provider(gain.precision, job->machine->device, &report->verification);
    return KILN_OK;
}

static kiln_status move_to_results(const kiln_parts_job *job, const char *path, kiln_error *err)
{
    char *moved =
        path ? kiln_format("%s/%s", job->conversion->results, kiln_path_name(path)) : NULL;
    kiln_status status = !path || rename(path, moved) == 0
                             ? KILN_OK
                             : kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", moved);
    free(moved);
    return status;
}

/* They are the samples' content, so they stay out of the report, which is made to be published. */
static kiln_status write_transcripts(const kiln_parts_job *job, const kiln_text_verdict *verdict,
                                     kiln_error *err)
{
    json_t *list = json_array();
    KILN_EACH (pair, verdict->worst)
        json_array_append_new(list, json_pack("{s:i, s:o, s:o}", "sample", (int)pair->sample,
                                              "original", kiln_json_text(pair->original),
                                              "converted", kiln_json_text(pair->converted)));
    char *path = kiln_format("%s/" KILN_OUTCOME_TRANSCRIPTS, job->conversion->results);
    kiln_status status = json_dump_file(list, path, JSON_INDENT(2)) == 0
                             ? KILN_OK
                             : kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", path);
    free(path);
    json_decref(list);
    return status;
}

kiln_status kiln_parts_deliver(const kiln_parts_job *job, const kiln_text_verifier *verifier,
                               kiln_part parts[KILN_PART_COUNT], kiln_error *err)
{
    kiln_report *report = job->report;
    attempt best = {0};
    kiln_status status = find_best(job, verifier, parts, &best, err);
    for (size_t i = 0; i < KILN_PART_COUNT; i++) {
        parts[i].result = best.results[i];
        if (!parts[i].plans.proposal.reason)
            report->precision = parts[i].plans.proposal.precision;
    }
    KILN_TRY(status);
    report->verification = best.verdict.verification;
    report->attempt = best.index + 1;
    KILN_TRY(write_transcripts(job, &best.verdict, err));
    if (report->verification.verdict != KILN_REJECTED)
        KILN_TRY(judge_gain(job, verifier, parts, best.paths, err));
    if (report->verification.verdict == KILN_REJECTED)
        return KILN_OK;
    for (size_t i = 0; i < KILN_PART_COUNT; i++) {
        KILN_TRY(move_to_results(job, parts[i].result.path, err));
        KILN_TRY(move_to_results(job, parts[i].result.weights_path, err));
    }
    return kiln_parts_write_recipe(job, parts, err);
}
