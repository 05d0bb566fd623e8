#include <string.h>

#include "report/fields.h"
#include "report/generation.h"
#include "report/origin.h"
#include "report/render.h"
#include "report/target.h"

enum { MAX_OUTPUTS = 6 };

static void add_bound(const json_t *output, const char *key, kiln_buffer *text)
{
    double bound = kiln_member_number(output, key);
    if (!isnan(bound))
        kiln_buffer_printf(text, " (at most %s)", kiln_figure(bound).text);
}

/* What else it was held to, and why. */
static void add_checks(const json_t *output, kiln_buffer *text)
{
    double changed = kiln_member_number(output, "changed_answers");
    double budget = kiln_member_number(output, "changed_answers_budget");
    double channel_error = kiln_member_number(output, "channel_error");
    if (!isnan(changed)) {
        kiln_buffer_printf(text, "  %-9s  read as ", "");
        kiln_buffer_append_printable(text, kiln_member_text(output, "read_as"));
        kiln_buffer_printf(text, ": %.1f%% of answers changed (in use at most %.1f%%",
                           100 * changed,
                           100 * kiln_member_number(output, "changed_answers_bound"));
        if (!isnan(budget))
            kiln_buffer_printf(text, ", of %g%% allowed", 100 * budget);
        kiln_buffer_printf(text, ")\n");
    }
    if (!isnan(kiln_member_number(output, "accuracy")))
        kiln_buffer_printf(text, "  %-9s  accuracy %.1f%%, and %.1f%% in fp32\n", "",
                           100 * kiln_member_number(output, "accuracy"),
                           100 * kiln_member_number(output, "fp32_accuracy"));
    if (!isnan(kiln_member_number(output, "lost_neighbours")))
        kiln_buffer_printf(text,
                           "  %-9s  %.1f%% of nearest neighbours lost (in use at most %.1f%%, of "
                           "%.3g%% allowed)\n",
                           "", 100 * kiln_member_number(output, "lost_neighbours"),
                           100 * kiln_member_number(output, "lost_neighbours_bound"),
                           100 * kiln_member_number(output, "lost_neighbours_budget"));
    if (!isnan(channel_error)) {
        kiln_buffer_printf(text, "  %-9s  ", "");
        kiln_buffer_append_printable(text, kiln_member_text(output, "channels"));
        kiln_buffer_printf(text, " alone: relative L2 %s", kiln_figure(channel_error).text);
        add_bound(output, "channel_error_bound", text);
        kiln_buffer_printf(text, "\n");
    }
}

static void add_output(const json_t *output, kiln_buffer *text)
{
    const char *measure = kiln_member_text(output, "measure");
    double rel_l2 = kiln_member_number(output, "rel_l2"),
           error = kiln_member_number(output, "error");
    double top1 = kiln_member_number(output, "top1_agreement");
    double ties = kiln_member_number(output, "excused_ties");
    kiln_buffer_append_printable(text, kiln_member_text(output, "name"));
    if (isnan(rel_l2) && isnan(error)) {
        kiln_buffer_printf(text, ": not finite");
    } else if (!*measure || strcmp(measure, "rel_l2") == 0) {
        kiln_buffer_printf(text, ": relative L2 %s", kiln_figure(rel_l2).text);
        add_bound(output, "bound", text);
        if (!isnan(top1))
            kiln_buffer_printf(text, ", top-1 agreement %.1f%%", 100 * top1);
    } else {
        kiln_buffer_printf(text, ": %s by ", kiln_figure(error).text);
        kiln_buffer_append_printable(text, measure);
        add_bound(output, "bound", text);
        if (!isnan(rel_l2) && strcmp(measure, "agreement") != 0 &&
            strcmp(kiln_member_text(output, "read_as"), "detections") != 0)
            kiln_buffer_printf(text, ", relative L2 %s", kiln_figure(rel_l2).text);
    }
    if (ties > 0)
        kiln_buffer_printf(text, ", near-ties excused: %.0f", ties);
    kiln_buffer_printf(text, "\n");
    add_checks(output, text);
}

static void add_outputs(const json_t *outputs, kiln_buffer *text)
{
    size_t count = json_array_size(outputs);
    for (size_t i = 0; i < count && i < MAX_OUTPUTS; i++) {
        kiln_buffer_printf(text, "  %-9s", i ? "" : "error");
        add_output(json_array_get(outputs, i), text);
    }
    if (count > MAX_OUTPUTS)
        kiln_buffer_printf(text, "  %-9sand %zu more outputs\n", "", count - MAX_OUTPUTS);
}

static void add_probes(const json_t *report, kiln_buffer *text)
{
    const json_t *probes = json_object_get(report, "probes"), *probe, *worst = NULL;
    size_t passed = 0;
    KILN_EACH_ITEM (probe, probes) {
        double error = kiln_member_number(probe, "error");
        passed += json_is_true(json_object_get(probe, "passed"));
        if (!worst || isnan(error) || error > kiln_member_number(worst, "error"))
            worst = probe;
    }
    if (worst) {
        double error = kiln_member_number(worst, "error");
        kiln_buffer_printf(text, "  probes   %zu of %zu passed; at worst %s, on ", passed,
                           json_array_size(probes),
                           isnan(error) ? "a failure" : kiln_figure(error).text);
        kiln_buffer_append_printable(text, kiln_member_text(worst, "name"));
        kiln_buffer_printf(text, "\n");
    }
    if (*kiln_member_text(report, "covers")) {
        kiln_buffer_printf(text, "  covers   ");
        kiln_buffer_append_printable(text, kiln_member_text(report, "covers"));
        kiln_buffer_printf(text, "\n");
    }
}

static void add_gains(const json_t *report, kiln_buffer *text)
{
    const json_t *size = json_object_get(report, "size");
    double before = kiln_member_number(size, "source_bytes");
    double after = kiln_member_number(size, "converted_bytes");
    if (before > 0 && after > 0)
        kiln_buffer_printf(text, "  size     %s -> %s (%.0f%%)\n", kiln_quantity(before, "B").text,
                           kiln_quantity(after, "B").text, 100 * after / before);

    const json_t *lowered = json_object_get(report, "lowered");
    double macs = kiln_member_number(lowered, "macs");
    double weights = kiln_member_number(lowered, "weight_bytes");
    if (macs > 0 || weights > 0)
        kiln_buffer_printf(text, "  lowered  %.0f%% of multiply-adds, %.0f%% of weight bytes\n",
                           100 * macs, 100 * weights);

    const json_t *latency = json_object_get(report, "latency");
    double speedup = kiln_member_number(latency, "speedup");
    double stock = kiln_member_number(latency, "stock_speedup");
    if (isnan(speedup))
        return;
    kiln_buffer_printf(text, "  speed-up %.2fx: %s ms -> %s ms", speedup,
                       kiln_figure(kiln_member_number(latency, "fp32_ms")).text,
                       kiln_figure(kiln_member_number(latency, "converted_ms")).text);
    if (!isnan(stock) && kiln_report_target(report)->has_provider)
        kiln_buffer_printf(text, "; %.2fx without Kiln's provider", stock);
    double over_fp16 = kiln_member_number(latency, "speedup_over_fp16");
    if (!isnan(over_fp16))
        kiln_buffer_printf(text, "; %.2fx over fp16", over_fp16);
    kiln_buffer_printf(text, "%s\n",
                       json_is_true(json_object_get(latency, "noisy")) ? " (noisy timing)" : "");
}

static void add_target(const json_t *report, kiln_buffer *text)
{
    if (kiln_report_target(report)->has_provider)
        return;
    kiln_buffer_printf(text, "  target   ");
    kiln_render_target(report, text);
    kiln_buffer_printf(text, "\n");
}

void kiln_render_summary(const json_t *report, kiln_buffer *text)
{
    const char *precision = kiln_member_text(report, "precision");
    kiln_buffer_append_printable(text, kiln_member_text(report, "verdict"));
    kiln_buffer_printf(text, ": ");
    kiln_buffer_append_printable(text, kiln_member_text(report, "name"));
    kiln_buffer_printf(text, "%s", *precision ? ", " : "");
    kiln_buffer_append_printable(text, precision);
    kiln_buffer_printf(text, "\n  ");
    kiln_buffer_append_printable(text, kiln_member_text(report, "reason"));
    kiln_buffer_printf(text, "\n");

    kiln_render_origin(report, text);
    add_target(report, text);
    add_outputs(json_object_get(report, "outputs"), text);
    kiln_render_generation(report, text);
    add_probes(report, text);
    add_gains(report, text);
    if (kiln_is_of_earlier_verifier(report))
        kiln_buffer_printf(text, "  note     " KILN_EARLIER_VERIFIER_NOTE "\n");
    const json_t *advice;
    KILN_EACH_ITEM (advice, json_object_get(report, "advice")) {
        kiln_buffer_printf(text, "  note     ");
        kiln_buffer_append_printable(text, json_is_string(advice) ? json_string_value(advice) : "");
        kiln_buffer_printf(text, "\n");
    }
}
