#include <string.h>

#include "verify/render.h"
#include "verify/render/markup.h"

enum { MAX_ROWS = 2000, MAX_OPEN_ROWS = 12 };

static const char page_head[] =
    "<!doctype html><html lang=en><meta charset=utf-8>"
    "<meta name=viewport content='width=device-width,initial-scale=1'>"
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none';style-src "
    "'unsafe-inline'\">\n<style>"
    ":root{color-scheme:light dark;--ink:#1c2128;--soft:#5b6470;--line:#d9dee4;--page:#fff;"
    "--card:#f5f7f9;--good:#17803d;--warn:#a15c00;--bad:#c22b2b}"
    "@media(prefers-color-scheme:dark){:root{--ink:#e4e8ed;--soft:#9aa4b0;--line:#363d46;"
    "--page:#14181d;--card:#1e242b;--good:#4cc274;--warn:#e0a030;--bad:#f07070}}"
    "body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--page);"
    "max-width:920px;margin:auto;padding:24px 16px;overflow-wrap:anywhere}"
    "h1{font-size:24px;margin:0}h2{font-size:17px;margin:32px 0 8px}"
    "header{border-left:6px solid var(--tone);padding:2px 16px}header p{margin:6px 0}"
    "#verdict{color:var(--tone)}.verified{--tone:var(--good)}.unproven{--tone:var(--warn)}"
    ".rejected{--tone:var(--bad)}"
    ".cards{display:grid;grid-template-columns:repeat(auto-fit,minmax(170px,1fr));gap:12px;"
    "margin-top:20px}.cards div{background:var(--card);border-radius:8px;padding:10px 14px}"
    ".cards b{display:block;font-size:24px}small,th,summary,.legend{color:var(--soft)}"
    ".scroll{overflow-x:auto}table{border-collapse:collapse;width:100%;font-size:14px}"
    "td,th{text-align:left;padding:4px 14px 4px 0;border-bottom:1px solid var(--line);"
    "font-variant-numeric:tabular-nums;min-width:4.5em}th{font-weight:500;overflow-wrap:normal}"
    "summary{cursor:pointer}svg{width:100%}text{font-size:12px;fill:var(--soft)}"
    ".grid{stroke:var(--line)}.limit{stroke:var(--soft);stroke-dasharray:5 4}"
    ".whisker{stroke:var(--soft)}.chosen{fill:var(--good)}.within{fill:#3b7dd8}"
    ".over{fill:var(--page);stroke:var(--bad);stroke-width:2}"
    ".legend{margin:0 0 8px}.legend i{display:inline-block;width:11px;height:11px;"
    "margin:0 5px 0 14px;background:var(--c)}rect{fill:var(--c)}"
    ".c0{--c:#8b949e}.c1{--c:#3b7dd8}.c2{--c:#e08a1e}.c3{--c:#2aa198}.c4{--c:#a05cc8}"
    ".c5{--c:#d1547a}</style>\n";

void kiln_html_text(kiln_buffer *html, const char *text)
{
    kiln_buffer printable = {0};
    kiln_buffer_append_printable(&printable, text);
    for (const char *at = kiln_buffer_text(&printable); *at; at++) {
        if (strchr("<>&\"'", *at))
            kiln_buffer_printf(html, "&#%d;", *at);
        else
            kiln_buffer_append(html, at, 1);
    }
    kiln_buffer_free(&printable);
}

typedef enum { PLAIN, PERCENT, QUANTITY, WORST_SAMPLES } cell_style;

/* Lists of columns end with a zeroed one. */
typedef struct {
    const char *heading, *key;
    cell_style style;
} column;

static void add_value(kiln_buffer *html, const json_t *value, cell_style style)
{
    double number = json_number_value(value);
    const json_t *item;
    if (json_is_string(value)) {
        kiln_html_text(html, json_string_value(value));
    } else if (json_is_boolean(value)) {
        kiln_buffer_printf(html, json_is_true(value) ? "yes" : "no");
    } else if (style == WORST_SAMPLES) {
        KILN_EACH_ITEM (item, value)
            kiln_buffer_printf(html, "#%.0f&nbsp;<small>%s</small><br>",
                               kiln_field_number(item, "sample"),
                               kiln_figure(kiln_field_number(item, "error")).text);
    } else if (!json_is_number(value)) {
        kiln_buffer_printf(html, "&ndash;");
    } else if (style == PERCENT) {
        kiln_buffer_printf(html, "%.1f%%", 100 * number);
    } else {
        kiln_buffer_printf(
            html, "%s", (style == QUANTITY ? kiln_quantity(number, "") : kiln_figure(number)).text);
    }
}

static void add_cell(kiln_buffer *html, const json_t *row, const column *field)
{
    char *interval_key = kiln_format("%s_interval", field->key);
    const json_t *interval = json_object_get(row, interval_key);
    free(interval_key);
    kiln_buffer_printf(html, "<td>");
    add_value(html, json_object_get(row, field->key), field->style);
    if (!json_is_number(json_array_get(interval, 0)))
        return;
    kiln_buffer_printf(html, "<br><small>");
    add_value(html, json_array_get(interval, 0), field->style);
    kiln_buffer_printf(html, " to ");
    add_value(html, json_array_get(interval, 1), field->style);
    kiln_buffer_printf(html, "</small>");
}

static bool any_row_has(const json_t *rows, const char *key)
{
    const json_t *row;
    KILN_EACH_ITEM (row, rows)
        if (json_object_get(row, key) && !json_is_null(json_object_get(row, key)))
            return true;
    return false;
}

/* Columns that no row fills are left out, and a long table starts folded. */
static void add_table(kiln_buffer *html, const char *id, const json_t *rows, const column *columns)
{
    size_t count = json_array_size(rows);
    bool folded = count > MAX_OPEN_ROWS;
    uint32_t shown = 0;
    if (folded)
        kiln_buffer_printf(html, "<details><summary>%zu rows%s</summary>", count,
                           count > MAX_ROWS ? "; the JSON report has them all" : "");
    kiln_buffer_printf(html, "<div class=scroll><table id=%s><tr>", id);
    for (int i = 0; columns[i].key; i++) {
        if (any_row_has(rows, columns[i].key)) {
            shown |= 1U << i;
            kiln_buffer_printf(html, "<th>%s", columns[i].heading);
        }
    }
    for (size_t row = 0; row < count && row < MAX_ROWS; row++) {
        kiln_buffer_printf(html, "\n<tr>");
        for (int i = 0; columns[i].key; i++)
            if (shown >> i & 1)
                add_cell(html, json_array_get(rows, row), &columns[i]);
    }
    kiln_buffer_printf(html, "</table></div>%s\n", folded ? "</details>" : "");
}

/* A section for one of the report's lists, if that has anything in it. */
static void add_section(kiln_buffer *html, const json_t *report, const char *key, const char *title,
                        void (*chart)(kiln_buffer *, const json_t *), const column *columns)
{
    const json_t *rows = json_object_get(report, key);
    if (!json_array_size(rows))
        return;
    kiln_buffer_printf(html, "<h2>%s</h2>", title);
    if (chart)
        chart(html, report);
    add_table(html, key, rows, columns);
}

/* Likewise for one of its objects, a row for each member. */
static void add_members(kiln_buffer *html, const json_t *report, const char *key, const char *title)
{
    json_t *object = json_object_get(report, key), *value;
    const char *name;
    if (!json_object_size(object))
        return;
    kiln_buffer_printf(html, "<h2>%s</h2><table id=%s>", title, key);
    json_object_foreach(object, name, value)
    {
        kiln_buffer_printf(html, "<tr><th width=160>");
        kiln_html_text(html, name);
        kiln_buffer_printf(html, "<td>");
        add_value(html, value, PLAIN);
    }
    kiln_buffer_printf(html, "</table>\n");
}

static void add_header(kiln_buffer *html, const json_t *report)
{
    const char *verdict = kiln_field_text(report, "verdict"),
               *name = kiln_field_text(report, "name");
    bool passed = strcmp(verdict, "verified") == 0 || strcmp(verdict, "unproven") == 0;
    kiln_buffer_printf(html, "<title>Kiln: ");
    kiln_html_text(html, name);
    kiln_buffer_printf(html, "</title><header class=%s><h1><span id=verdict>",
                       passed ? verdict : "rejected");
    kiln_html_text(html, verdict);
    kiln_buffer_printf(html, "</span> &middot; ");
    kiln_html_text(html, name);
    kiln_buffer_printf(html, " &middot; ");
    kiln_html_text(html, kiln_field_text(report, "precision"));
    kiln_buffer_printf(html, "</h1><p id=reason>");
    kiln_html_text(html, kiln_field_text(report, "reason"));
    const json_t *advice;
    KILN_EACH_ITEM (advice, json_object_get(report, "advice")) {
        kiln_buffer_printf(html, "<p class=advice>");
        add_value(html, advice, PLAIN);
    }
    kiln_buffer_printf(html, "</header>\n");
}

static void add_cards(kiln_buffer *html, const json_t *report)
{
    const json_t *latency = json_object_get(report, "latency");
    const json_t *size = json_object_get(report, "size");
    const json_t *lowered = json_object_get(report, "lowered");
    double error = kiln_field_number(report, "error"), macs = kiln_field_number(lowered, "macs");
    double speedup = kiln_field_number(latency, "speedup");
    double bytes = kiln_field_number(size, "converted_bytes");
    double weights = kiln_field_number(lowered, "weight_bytes");

    kiln_buffer_printf(html, "<div class=cards>");
    if (!isnan(error))
        kiln_buffer_printf(html, "<div>Error<b>%s</b><small>budget %s</small></div>",
                           kiln_figure(error).text,
                           kiln_figure(kiln_field_number(report, "budget")).text);
    if (!isnan(speedup))
        kiln_buffer_printf(html,
                           "<div>Speed-up<b>%.2f&times;</b><small>%s ms, from %s ms</small></div>",
                           speedup, kiln_figure(kiln_field_number(latency, "converted_ms")).text,
                           kiln_figure(kiln_field_number(latency, "fp32_ms")).text);
    if (bytes > 0)
        kiln_buffer_printf(html, "<div>Size<b>%s</b><small>from %s</small></div>",
                           kiln_quantity(bytes, "B").text,
                           kiln_quantity(kiln_field_number(size, "source_bytes"), "B").text);
    if (macs > 0 || weights > 0)
        kiln_buffer_printf(html,
                           "<div>Multiply-adds lowered<b>%.0f%%</b>"
                           "<small>and %.0f%% of weight bytes</small></div>",
                           100 * macs, 100 * weights);
    kiln_buffer_printf(html, "</div>\n");
}

static void add_latency(kiln_buffer *html, const json_t *report)
{
    static const char *const rows[][4] = {
        {"fp32", "fp32_ms", "fp32_p95_ms", ""},
        {"result, on the stock runtime", "stock_ms", "stock_p95_ms", "stock_speedup"},
        {"result, through Kiln's provider", "converted_ms", "converted_p95_ms", "speedup"},
    };
    const json_t *latency = json_object_get(report, "latency");
    if (isnan(kiln_field_number(latency, "fp32_ms")))
        return;
    bool has_stock = json_object_get(latency, "stock_ms");
    kiln_buffer_printf(html, "<h2>Latency</h2><table id=latency>"
                             "<tr><th>Model<th>Median (ms)<th>p95 (ms)<th>Speed-up");
    for (size_t row = 0; row < KILN_COUNT(rows); row += has_stock ? 1 : 2) {
        kiln_buffer_printf(html, "<tr><td>%s", row && !has_stock ? "result" : rows[row][0]);
        for (size_t i = 1; i < KILN_COUNT(rows[row]); i++)
            add_cell(html, latency, &(column){.key = rows[row][i]});
    }
    kiln_buffer_printf(html, "</table>%s\n",
                       json_is_true(json_object_get(latency, "noisy"))
                           ? "<p><small>The timing was noisy.</small></p>"
                           : "");
}

static const column output_columns[] = {
    {"Output", "name", PLAIN},
    {"Measure", "measure", PLAIN},
    {"Error", "error", PLAIN},
    {"Relative L2", "rel_l2", PLAIN},
    {"Top-1 agreement", "top1_agreement", PERCENT},
    {"Agreement at 0.5", "threshold_agreement", PERCENT},
    {"Ties excused", "excused_ties", PLAIN},
    {"Worst samples", "worst_samples", WORST_SAMPLES},
    {0},
};
static const column run_columns[] = {
    {"Run", "name", PLAIN},     {"Passed", "passed", PLAIN},
    {"Error", "error", PLAIN},  {"Kernel calls", "kernel_calls", PLAIN},
    {"Worst", "reason", PLAIN}, {0},
};
static const column plan_columns[] = {
    {"Plan", "label", PLAIN},
    {"Error", "error", PLAIN},
    {"Upper bound", "bound", PLAIN},
    {"Latency (ms)", "ms", PLAIN},
    {"Multiply-adds lowered", "lowered_macs", PERCENT},
    {"Chosen", "chosen", PLAIN},
    {0},
};
static const column layer_columns[] = {
    {"Layer", "name", PLAIN},
    {"Kind", "kind", PLAIN},
    {"Precision", "precision", PLAIN},
    {"Method", "method", PLAIN},
    {"Error", "error", PLAIN},
    {"Multiply-adds", "macs", QUANTITY},
    {0},
};
static const column declined_columns[] = {
    {"Pass", "pass", PLAIN}, {"Node", "node", PLAIN}, {"Reason", "reason", PLAIN}, {0}};
static const column stage_columns[] = {
    {"Stage", "name", PLAIN}, {"Seconds", "seconds", PLAIN}, {0}};

void kiln_render_html(const json_t *report, kiln_buffer *html)
{
    kiln_buffer_append(html, page_head, sizeof page_head - 1);
    add_header(html, report);
    add_cards(html, report);
    add_section(html, report, "outputs", "Outputs <small>with 95% confidence intervals</small>",
                NULL, output_columns);
    add_section(html, report, "runs", "Runs on the held-out samples", NULL, run_columns);
    add_latency(html, report);
    add_section(html, report, "plans", "Plans tried <small>on the tuning samples</small>",
                kiln_html_plan_plot, plan_columns);
    add_section(html, report, "layers", "Layers", kiln_html_layer_chart, layer_columns);
    add_members(html, report, "ops", "Fusions made");
    add_section(html, report, "declined", "Declined", NULL, declined_columns);
    add_section(html, report, "stages", "Time by stage", NULL, stage_columns);
    add_members(html, report, "samples", "Samples");
    add_members(html, report, "hardware", "Hardware");
    add_members(html, report, "versions", "Versions");
    add_members(html, report, "hashes", "SHA-256");
    kiln_buffer_printf(html, "</html>\n");
}
