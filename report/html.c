#include <string.h>

#include "report/generation.h"
#include "report/markup.h"
#include "report/origin.h"
#include "report/render.h"
#include "report/target.h"

static bool has_rows(const json_t *report, const char *key)
{
    return json_array_size(json_object_get(report, key)) > 0;
}

static void open_section(kiln_buffer *html, const char *title, const char *aside)
{
    kiln_buffer_printf(html, "<section><h2>%s <small>%s</small></h2>", title, aside);
}

/* A section for one of the report's lists, if that has anything in it. */
static void add_list(kiln_buffer *html, const json_t *report, const char *key, const char *title,
                     const char *aside, const kiln_column *columns)
{
    if (!has_rows(report, key))
        return;
    open_section(html, title, aside);
    kiln_html_table(html, key, json_object_get(report, key), columns);
    kiln_buffer_printf(html, "</section>\n");
}

/* Likewise for one of its objects. */
static void add_members(kiln_buffer *html, const json_t *report, const char *key, const char *title)
{
    if (!json_object_size(json_object_get(report, key)))
        return;
    open_section(html, title, "");
    kiln_html_members(html, key, json_object_get(report, key));
    kiln_buffer_printf(html, "</section>\n");
}

static void add_header(kiln_buffer *html, const json_t *report)
{
    const char *verdict = kiln_member_text(report, "verdict"),
               *name = kiln_member_text(report, "name");
    bool passed = strcmp(verdict, "verified") == 0 || strcmp(verdict, "unproven") == 0;
    kiln_buffer_printf(html, "<title>Kiln: ");
    kiln_html_text(html, name);
    kiln_buffer_printf(html, "</title><header class=%s><h1><span id=verdict>",
                       passed ? verdict : "rejected");
    kiln_html_text(html, verdict);
    kiln_buffer_printf(html, "</span> &middot; ");
    kiln_html_text(html, name);
    kiln_buffer_printf(html, " &middot; ");
    kiln_html_text(html, kiln_member_text(report, "precision"));
    kiln_buffer_printf(html, "</h1><p id=reason>");
    kiln_html_text(html, kiln_member_text(report, "reason"));
    if (*kiln_member_text(report, "covers")) {
        kiln_buffer_printf(html, "<p id=covers><b>Covers:</b> ");
        kiln_html_text(html, kiln_member_text(report, "covers"));
    }
    if (!kiln_report_target(report)->has_provider) {
        kiln_buffer target = {0};
        kiln_render_target(report, &target);
        kiln_buffer_printf(html, "<p id=target><b>Target:</b> ");
        kiln_html_text(html, target.data);
        kiln_buffer_free(&target);
    }
    if (kiln_is_of_earlier_verifier(report))
        kiln_buffer_printf(html, "<p id=verifier><b>" KILN_EARLIER_VERIFIER_NOTE "</b>");
    double attempt = kiln_member_number(json_object_get(report, "attempt"), "number");
    if (passed && attempt > 1)
        kiln_buffer_printf(html,
                           "<p class=advice>The search's first choice failed on the held-out "
                           "samples. This is choice %.0f, a safer plan fixed beforehand.",
                           attempt);
    const json_t *advice;
    KILN_EACH_ITEM (advice, json_object_get(report, "advice")) {
        kiln_buffer_printf(html, "<p class=advice>");
        kiln_html_text(html, json_is_string(advice) ? json_string_value(advice) : "");
    }
    kiln_buffer_printf(html, "</header>\n");
}

static void add_cards(kiln_buffer *html, const json_t *report)
{
    const json_t *latency = json_object_get(report, "latency");
    const json_t *size = json_object_get(report, "size");
    const json_t *lowered = json_object_get(report, "lowered");
    double error = kiln_member_number(report, "error"), macs = kiln_member_number(lowered, "macs");
    double speedup = kiln_member_number(latency, "speedup");
    double bytes = kiln_member_number(size, "converted_bytes");
    double weights = kiln_member_number(lowered, "weight_bytes");

    kiln_buffer_printf(html, "<div class=cards>");
    if (!isnan(error))
        kiln_buffer_printf(html, "<div>Error<b>%s</b><small>budget %s</small></div>",
                           kiln_figure(error).text,
                           kiln_figure(kiln_member_number(report, "budget")).text);
    if (!isnan(speedup))
        kiln_buffer_printf(html,
                           "<div>Speed-up<b>%.2f&times;</b><small>%s ms, from %s</small></div>",
                           speedup, kiln_figure(kiln_member_number(latency, "converted_ms")).text,
                           kiln_figure(kiln_member_number(latency, "fp32_ms")).text);
    if (bytes > 0)
        kiln_buffer_printf(html, "<div>Size<b>%s</b><small>from %s</small></div>",
                           kiln_quantity(bytes, "B").text,
                           kiln_quantity(kiln_member_number(size, "source_bytes"), "B").text);
    if (macs > 0 || weights > 0)
        kiln_buffer_printf(html,
                           "<div>Multiply-adds lowered<b>%.0f%%</b>"
                           "<small>and %.0f%% of weight bytes</small></div>",
                           100 * macs, 100 * weights);
    kiln_buffer_printf(html, "</div>\n");
}

static void add_charts(kiln_buffer *html, const json_t *report)
{
    kiln_buffer_printf(html, "<div class=pair>");
    if (has_rows(report, "plans")) {
        open_section(html, "Plans tried", "on the tuning samples");
        kiln_html_plan_plot(html, report);
        kiln_buffer_printf(html, "</section>");
    }
    if (has_rows(report, "layers")) {
        open_section(html, "Error by layer", "that lowering it causes");
        kiln_html_layer_chart(html, report);
        kiln_buffer_printf(html, "</section>");
    }
    kiln_buffer_printf(html, "</div>\n");
}

static void add_latency(kiln_buffer *html, const json_t *report)
{
    static const char *const rows[][4] = {
        {"fp32", "fp32_ms", "fp32_p95_ms", ""},
        {"result, stock runtime", "stock_ms", "stock_p95_ms", "stock_speedup"},
        {"result, Kiln's provider", "converted_ms", "converted_p95_ms", "speedup"},
    };
    const json_t *latency = json_object_get(report, "latency");
    if (isnan(kiln_member_number(latency, "fp32_ms")))
        return;
    bool has_stock =
        json_object_get(latency, "stock_ms") && kiln_report_target(report)->has_provider;
    open_section(html, "Latency",
                 json_is_true(json_object_get(latency, "noisy")) ? "in ms; the timing was noisy"
                                                                 : "in ms");
    kiln_buffer_printf(html, "<table id=latency><tr><th>Model<th>Median<th>p95<th>Speed-up");
    for (size_t row = 0; row < KILN_COUNT(rows); row += has_stock ? 1 : 2) {
        kiln_buffer_printf(html, "<tr><td>%s", row && !has_stock ? "result" : rows[row][0]);
        for (size_t i = 1; i < KILN_COUNT(rows[row]); i++)
            kiln_html_cell(html, latency, rows[row][i], i == 3 ? KILN_CELL_RATIO : KILN_CELL_PLAIN);
    }
    kiln_buffer_printf(html, "</table>");
    double over_fp16 = kiln_member_number(latency, "speedup_over_fp16");
    if (!isnan(over_fp16))
        kiln_buffer_printf(html, "<p>The result is %.2f&times; as fast as fp16, which takes %s ms.",
                           over_fp16, kiln_figure(kiln_member_number(latency, "fp16_ms")).text);
    kiln_buffer_printf(html, "</section>\n");
}

static void add_stages(kiln_buffer *html, const json_t *report)
{
    const json_t *stages = json_object_get(report, "stages"), *stage;
    double longest = 1e-9;
    KILN_EACH_ITEM (stage, stages)
        longest = fmax(longest, kiln_member_number(stage, "seconds"));
    if (!json_array_size(stages))
        return;
    open_section(html, "Time by stage", "in seconds");
    kiln_buffer_printf(html, "<table id=stages>");
    KILN_EACH_ITEM (stage, stages) {
        kiln_buffer_printf(html, "<tr>");
        kiln_html_cell(html, stage, "name", KILN_CELL_PLAIN);
        kiln_html_cell(html, stage, "seconds", KILN_CELL_PLAIN);
        kiln_buffer_printf(html, "<td width=55%%><div class=bar style='width:%.1f%%'></div>",
                           fmax(100 * kiln_member_number(stage, "seconds") / longest, 0));
    }
    kiln_buffer_printf(html, "</table></section>\n");
}

static const kiln_column output_columns[] = {
    {"Output", "name", KILN_CELL_PROSE},
    {"Read as", "read_as", KILN_CELL_PLAIN},
    {"Measure", "measure", KILN_CELL_PLAIN},
    {"Error", "error", KILN_CELL_PLAIN},
    {"Upper bound", "bound", KILN_CELL_PLAIN},
    {"Answers changed, at most", "changed_answers_bound", KILN_CELL_PERCENT},
    {"Accuracy", "accuracy", KILN_CELL_PERCENT},
    {"Accuracy in fp32", "fp32_accuracy", KILN_CELL_PERCENT},
    {"Neighbours lost, at most", "lost_neighbours_bound", KILN_CELL_PERCENT},
    {"Small channels' error", "channel_error", KILN_CELL_PLAIN},
    {"Relative L2", "rel_l2", KILN_CELL_UNLESS_ERROR},
    {"Top-1 agreement", "top1_agreement", KILN_CELL_PERCENT},
    {"Agreement at 0.5", "threshold_agreement", KILN_CELL_PERCENT},
    {"Ties excused", "excused_ties", KILN_CELL_UNLESS_ZERO},
    {"Worst samples", "worst_samples", KILN_CELL_WORST_SAMPLES},
    {0},
};
static const kiln_column run_columns[] = {
    {"Run", "name", KILN_CELL_RUN},
    {"Passed", "passed", KILN_CELL_PLAIN},
    {"Error", "error", KILN_CELL_PLAIN},
    {"Kernel calls", "kernel_calls", KILN_CELL_PLAIN},
    {0},
};
static const kiln_column probe_columns[] = {
    {"Probe", "name", KILN_CELL_PROSE},
    {"Passed", "passed", KILN_CELL_PLAIN},
    {"Error", "error", KILN_CELL_PLAIN},
    {"Worst run", "run", KILN_CELL_RUN},
    {0},
};
static const kiln_column part_columns[] = {
    {"Part", "role", KILN_CELL_PLAIN},
    {"File", "file", KILN_CELL_PROSE},
    {"Bytes before", "source_bytes", KILN_CELL_QUANTITY},
    {"Bytes after", "converted_bytes", KILN_CELL_QUANTITY},
    {"Multiply-adds lowered", "lowered_macs", KILN_CELL_PERCENT},
    {0},
};
static const kiln_column plan_columns[] = {
    {"#", "label", KILN_CELL_ROW_NUMBER},
    {"Plan", "label", KILN_CELL_PROSE},
    {"Error", "error", KILN_CELL_PLAIN},
    {"Upper bound", "bound", KILN_CELL_PLAIN},
    {"Latency (ms)", "ms", KILN_CELL_PLAIN},
    {"Multiply-adds lowered", "lowered_macs", KILN_CELL_PERCENT},
    {"Chosen", "chosen", KILN_CELL_PLAIN},
    {0},
};
static const kiln_column layer_columns[] = {
    {"Layer", "name", KILN_CELL_PROSE},
    {"Kind", "kind", KILN_CELL_PLAIN},
    {"Precision", "precision", KILN_CELL_PLAIN},
    {"Method", "method", KILN_CELL_PROSE},
    {"Error", "error", KILN_CELL_PLAIN},
    {"Multiply-adds", "macs", KILN_CELL_QUANTITY},
    {0},
};
static const kiln_column declined_columns[] = {
    {"Pass", "pass", KILN_CELL_PLAIN},
    {"Node", "node", KILN_CELL_PROSE},
    {"Reason", "reason", KILN_CELL_PROSE},
    {0},
};

void kiln_render_html(const json_t *report, kiln_buffer *html)
{
    kiln_html_open_page(html);
    add_header(html, report);
    add_cards(html, report);
    kiln_html_origin(html, report);
    kiln_html_generation(html, report);
    add_charts(html, report);
    add_list(html, report, "outputs", "Outputs", "with 95% confidence intervals", output_columns);
    kiln_buffer_printf(html, "<div class=pair>");
    add_list(html, report, "runs", "Runs", "on the held-out samples", run_columns);
    add_latency(html, report);
    kiln_buffer_printf(html, "</div>");
    add_list(html, report, "probes", "Probes", "each held to twice the budget", probe_columns);
    add_list(html, report, "parts", "Parts", "", part_columns);
    add_list(html, report, "plans", "Plans", "", plan_columns);
    add_list(html, report, "layers", "Layers", "", layer_columns);
    add_list(html, report, "declined", "Declined", "", declined_columns);
    kiln_buffer_printf(html, "<div class=facts>");
    add_stages(html, report);
    add_members(html, report, "ops", "Fusions made");
    add_members(html, report, "samples", "Samples");
    add_members(html, report, "hardware", "Hardware");
    add_members(html, report, "versions", "Versions");
    kiln_buffer_printf(html, "</div>");
    add_members(html, report, "hashes", "SHA-256");
    kiln_buffer_printf(html, "</html>\n");
}
