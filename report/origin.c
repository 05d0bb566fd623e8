/* What a report says of a job that began with a name and raw samples. A client wrote those fields,
 * so all of them are someone else's text. */
#include "report/origin.h"

#include <string.h>

#include "report/markup.h"

enum { NAMED_SKIPS = 3, SHORT_REVISION = 12 };

static void add_line(kiln_buffer *text, const char *label, kiln_buffer *line)
{
    kiln_buffer_printf(text, "  %-9s", label);
    kiln_buffer_append_printable(text, kiln_buffer_text(line));
    kiln_buffer_printf(text, "\n");
    kiln_buffer_free(line);
}

static void add_source(const json_t *source, kiln_buffer *text)
{
    const char *revision = kiln_member_text(source, "revision");
    double error = kiln_member_number(json_object_get(source, "export_check"), "error");
    kiln_buffer line = {0};
    kiln_buffer_printf(&line, "%s%s%.*s", kiln_member_text(source, "name"), *revision ? " at " : "",
                       SHORT_REVISION, revision);
    if (*kiln_member_text(source, "onnx"))
        kiln_buffer_printf(&line, ", its own %s", kiln_member_text(source, "onnx"));
    else if (!isnan(error))
        kiln_buffer_printf(&line, ", exported within %s of PyTorch", kiln_figure(error).text);
    else if (*kiln_member_text(source, "exporter"))
        kiln_buffer_printf(&line, ", exported and not checked");
    add_line(text, "source", &line);
}

static void add_raw_samples(const json_t *samples, kiln_buffer *text)
{
    static const char *const counts[][2] = {
        {"truncated", "truncated"}, {"skipped", "skipped"}, {"left_out", "left out at random"}};
    kiln_buffer line = {0};
    kiln_buffer_printf(&line, "%.0f used", kiln_member_number(samples, "used"));
    for (size_t i = 0; i < KILN_COUNT(counts); i++)
        if (kiln_member_number(samples, counts[i][0]) > 0)
            kiln_buffer_printf(&line, ", %.0f %s", kiln_member_number(samples, counts[i][0]),
                               counts[i][1]);
    add_line(text, "samples", &line);

    const json_t *item;
    for (size_t i = 0;
         i < NAMED_SKIPS && (item = json_array_get(json_object_get(samples, "skips"), i)); i++) {
        kiln_buffer_printf(&line, "%s: %s", kiln_member_text(item, "place"),
                           kiln_member_text(item, "reason"));
        add_line(text, "skipped", &line);
    }
    KILN_EACH_ITEM (item, json_object_get(samples, "notes")) {
        kiln_buffer_printf(&line, "%s", json_is_string(item) ? json_string_value(item) : "");
        add_line(text, "note", &line);
    }
}

void kiln_render_origin(const json_t *report, kiln_buffer *text)
{
    const json_t *task = json_object_get(report, "task");
    if (json_object_get(report, "source"))
        add_source(json_object_get(report, "source"), text);
    if (task) {
        const char *budget = kiln_member_text(task, "budget");
        kiln_buffer line = {0};
        kiln_buffer_printf(&line, "%s%s%s", kiln_member_text(task, "name"),
                           *budget ? "; the budget is that " : "", budget);
        add_line(text, "task", &line);
    }
    if (json_object_get(report, "raw_samples"))
        add_raw_samples(json_object_get(report, "raw_samples"), text);
}

static void add_preview(kiln_buffer *html, const json_t *preview)
{
    static const char base64[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=";
    const char *jpeg = kiln_member_text(preview, "jpeg");
    kiln_buffer_printf(html, "<td>");
    kiln_html_text(html, kiln_member_text(preview, "place"));
    kiln_buffer_printf(html, "<td style='white-space:normal;text-align:left'>");
    if (*jpeg && !jpeg[strspn(jpeg, base64)])
        kiln_buffer_printf(html, "<img alt='' src='data:image/jpeg;base64,%s'>", jpeg);
    char *copy = kiln_strdup(kiln_member_text(preview, "text")), *lines = copy;
    for (const char *line; (line = strsep(&lines, "\n"));) {
        kiln_html_text(html, line);
        kiln_buffer_printf(html, "%s", lines ? "<br>" : "");
    }
    free(copy);
}

static void add_transcripts(kiln_buffer *html, const json_t *transcripts, size_t sample)
{
    const json_t *pair;
    KILN_EACH_ITEM (pair, transcripts) {
        if (kiln_member_number(pair, "sample") != (double)sample)
            continue;
        for (int i = 0; i < 2; i++) {
            kiln_buffer_printf(html, "<td style='white-space:normal;text-align:left'>");
            kiln_html_text(html, kiln_member_text(pair, i ? "converted" : "original"));
        }
    }
}

static void add_worst_samples(kiln_buffer *html, const json_t *report, const json_t *previews)
{
    const json_t *output, *worst, *transcripts = json_object_get(report, "transcripts");
    kiln_buffer_printf(html,
                       "<section><h2>Worst samples</h2><table id=worst>"
                       "<tr><th>Output<th>Error<th>%s%s",
                       previews ? "Where<th>Sample" : "Sample",
                       transcripts ? "<th>Original<th>Converted" : "");
    KILN_EACH_ITEM (output, json_object_get(report, "outputs"))
        KILN_EACH_ITEM (worst, json_object_get(output, "worst_samples")) {
            size_t sample = (size_t)json_integer_value(json_object_get(worst, "sample"));
            kiln_buffer_printf(html, "<tr>");
            kiln_html_cell(html, output, "name", KILN_CELL_PLAIN);
            kiln_html_cell(html, worst, "error", KILN_CELL_PLAIN);
            if (previews)
                add_preview(html, json_array_get(previews, sample));
            else
                kiln_html_cell(html, worst, "sample", KILN_CELL_PLAIN);
            add_transcripts(html, transcripts, sample);
        }
    kiln_buffer_printf(html, "</table></section>\n");
}

void kiln_html_origin(kiln_buffer *html, const json_t *report)
{
    kiln_buffer text = {0};
    kiln_render_origin(report, &text);
    if (text.size_bytes) {
        kiln_buffer_printf(html,
                           "<section><h2>Source</h2><p id=source style=white-space:pre-wrap>");
        char *lines = text.data;
        for (const char *line; (line = strsep(&lines, "\n"));) {
            kiln_html_text(html, line + strspn(line, " "));
            kiln_buffer_printf(html, "\n");
        }
        kiln_buffer_printf(html, "</section>\n");
    }
    kiln_buffer_free(&text);
    if ((json_array_size(json_object_get(report, "previews")) ||
         json_array_size(json_object_get(report, "transcripts"))) &&
        json_array_size(json_object_get(report, "outputs")))
        add_worst_samples(html, report, json_object_get(report, "previews"));
}
