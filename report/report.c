#include "report/report.h"

#include <math.h>
#include <string.h>

#include "common/buffer.h"

const char *const kiln_verdict_names[] = {"rejected", "unproven", "verified", NULL};

static const char *format_in(kiln_arena *arena, const char *format, va_list args)
{
    kiln_buffer text = {0};
    kiln_buffer_vprintf(&text, format, args);
    const char *kept = kiln_arena_strdup(arena, kiln_buffer_text(&text));
    kiln_buffer_free(&text);
    return kept;
}

kiln_verification kiln_verification_start(kiln_arena *arena)
{
    return (kiln_verification){.arena = arena, .reason = "Nothing was verified.", .error = NAN};
}

void kiln_verification_decide(kiln_verification *verification, kiln_verdict verdict,
                              const char *format, ...)
{
    va_list args;
    va_start(args, format);
    verification->verdict = verdict;
    verification->reason = format_in(verification->arena, format, args);
    va_end(args);
}

void kiln_verification_advise(kiln_verification *verification, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    KILN_ARENA_PUSH(verification->arena, verification->advice,
                    format_in(verification->arena, format, args));
    va_end(args);
}

kiln_report *kiln_report_create(const char *name, kiln_precision precision, double budget)
{
    kiln_arena *arena = kiln_arena_create();
    kiln_report *report = kiln_arena_alloc(arena, 1, sizeof *report);
    *report = (kiln_report){.arena = arena,
                            .name = name,
                            .precision = precision,
                            .budget = budget,
                            .verification = kiln_verification_start(arena)};
    return report;
}

void kiln_report_destroy(kiln_report *report)
{
    if (report)
        kiln_arena_destroy(report->arena);
}

void kiln_report_add_advice(kiln_report *report, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    KILN_ARENA_PUSH(report->arena, report->advice, format_in(report->arena, format, args));
    va_end(args);
}

void kiln_report_reject(kiln_report *report, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    report->verification.verdict = KILN_REJECTED;
    report->verification.reason = format_in(report->arena, format, args);
    va_end(args);
}

void kiln_report_end_unproven(kiln_report *report, const char *doubt)
{
    kiln_verification_decide(&report->verification, KILN_UNPROVEN,
                             "Nothing was converted, since no result could be verified: %s.",
                             doubt);
    kiln_report_add_advice(report, "--allow-unproven converts the model all the same.");
}

void kiln_report_add_plan(kiln_report *report, const kiln_report_plan *plan)
{
    kiln_report_plan kept = *plan;
    kept.label = kiln_arena_strdup(report->arena, plan->label);
    KILN_ARENA_PUSH(report->arena, report->plans, kept);
}

void kiln_report_add_stage(kiln_report *report, const char *stage, double seconds)
{
    KILN_EACH (known, report->stages) {
        if (strcmp(known->name, stage) == 0) {
            known->seconds += seconds;
            return;
        }
    }
    KILN_ARENA_PUSH(report->arena, report->stages, (kiln_report_stage){stage, seconds});
}
