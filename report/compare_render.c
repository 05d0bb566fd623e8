/* A comparison for people. */
#include <string.h>

#include "report/compare.h"
#include "report/fields.h"
#include "report/figures.h"
#include "report/grid.h"
#include "report/render.h"

static const char *const sides[] = {"a", "b"};

static void show_name(const json_t *side, kiln_buffer *text)
{
    double version = kiln_member_number(side, "version");
    kiln_buffer_printf(text, "%s", kiln_member_text(side, "name"));
    if (version > 0)
        kiln_buffer_printf(text, "@%.0f", version);
}

static void show_device(const json_t *side, kiln_buffer *text)
{
    const json_t *hardware = json_object_get(side, "hardware");
    const char *device = kiln_member_text(hardware, "device");
    double threads = kiln_member_number(hardware, "threads");
    kiln_buffer_printf(text, "%s", *device ? device : "-");
    if (threads > 0)
        kiln_buffer_printf(text, ", %.0f thread%s", threads, threads > 1 ? "s" : "");
}

static json_t *start_grid(const json_t *comparison, const char *corner)
{
    return json_pack("[[sss]]", corner, kiln_member_text(json_object_get(comparison, "a"), "label"),
                     kiln_member_text(json_object_get(comparison, "b"), "label"));
}

/* A row of which neither side knows anything is left out. */
static json_t *grid_of_figures(const json_t *comparison)
{
    static const kiln_figure_column name = {"Model", show_name}, device = {"Device", show_device};
    static const kiln_figure_column *const rows[] = {&name,
                                                     &kiln_column_verdict,
                                                     &kiln_column_precision,
                                                     &kiln_column_target,
                                                     &kiln_column_error,
                                                     &kiln_column_budget,
                                                     &kiln_column_size,
                                                     &kiln_column_lowered,
                                                     &kiln_column_latency,
                                                     &kiln_column_speedup,
                                                     &kiln_column_stock_speedup,
                                                     &device};
    json_t *grid = start_grid(comparison, "");
    for (size_t i = 0; i < KILN_COUNT(rows); i++) {
        json_t *a = kiln_figure_cell(rows[i], json_object_get(comparison, "a"));
        json_t *b = kiln_figure_cell(rows[i], json_object_get(comparison, "b"));
        json_t *row = json_pack("[soo]", rows[i]->heading, a, b);
        if (!json_equal(a, b) || strcmp(json_string_value(a), "-") != 0)
            json_array_append(grid, row);
        json_decref(row);
    }
    return grid;
}

static void show_lowering(const json_t *layer, kiln_buffer *text)
{
    const char *method = kiln_member_text(layer, "method");
    double error = kiln_member_number(layer, "error");
    kiln_buffer_printf(text, "%s%s%s",
                       json_is_object(layer) ? kiln_member_text(layer, "precision") : "-",
                       *method ? ", " : "", method);
    if (error > 0)
        kiln_buffer_printf(text, " (error %s)", kiln_figure(error).text);
}

static json_t *grid_of_layers(const json_t *comparison)
{
    static const kiln_figure_column lowering = {NULL, show_lowering};
    json_t *grid = start_grid(comparison, "Layer");
    const json_t *layer;
    KILN_EACH_ITEM (layer, json_object_get(comparison, "layers"))
        json_array_append_new(grid,
                              json_pack("[soo]", kiln_member_text(layer, "name"),
                                        kiln_figure_cell(&lowering, json_object_get(layer, "a")),
                                        kiln_figure_cell(&lowering, json_object_get(layer, "b"))));
    return grid;
}

/* The caveats, and the reason of a side that is not verified. */
static json_t *list_notes(const json_t *comparison)
{
    json_t *notes = json_array();
    const json_t *caveat;
    KILN_EACH_ITEM (caveat, json_object_get(comparison, "caveats"))
        json_array_append(notes, json_object_get(caveat, "message"));
    for (size_t i = 0; i < KILN_COUNT(sides); i++) {
        const json_t *side = json_object_get(comparison, sides[i]);
        if (strcmp(kiln_member_text(side, "verdict"), "verified") != 0)
            json_array_append_new(notes,
                                  json_sprintf("%s is %s: %s", kiln_member_text(side, "label"),
                                               kiln_member_text(side, "verdict"),
                                               kiln_member_text(side, "reason")));
    }
    return notes;
}

/* Returns whether any differ. */
static bool count_layers(const json_t *comparison, kiln_buffer *text)
{
    size_t differing = json_array_size(json_object_get(comparison, "layers"));
    double alike = kiln_member_number(comparison, "layers_alike");
    if (differing)
        kiln_buffer_printf(text, "Layers that differ: %zu of %.0f", differing,
                           alike + (double)differing);
    else
        kiln_buffer_printf(text, "Layers lowered alike: %.0f of %.0f", alike, alike);
    return differing;
}

void kiln_comparison_text(const json_t *comparison, kiln_buffer *text)
{
    json_t *figures = grid_of_figures(comparison), *layers = grid_of_layers(comparison);
    json_t *notes = list_notes(comparison), *note;
    kiln_grid_text(figures, text);
    KILN_EACH_ITEM (note, notes) {
        kiln_buffer_printf(text, "%s", note_index ? "" : "\n");
        kiln_buffer_append_printable(text, json_string_value(note));
        kiln_buffer_printf(text, "\n");
    }
    kiln_buffer_printf(text, "\n");
    bool any_differ = count_layers(comparison, text);
    kiln_buffer_printf(text, "\n");
    if (any_differ)
        kiln_grid_text(layers, text);
    json_decref(notes);
    json_decref(layers);
    json_decref(figures);
}

void kiln_comparison_html(const json_t *comparison, kiln_buffer *html)
{
    json_t *figures = grid_of_figures(comparison), *layers = grid_of_layers(comparison);
    json_t *notes = list_notes(comparison), *note;
    kiln_html_open_page(html);
    kiln_buffer_printf(html, "<title>Kiln comparison</title><header class=%s><h1>",
                       json_array_size(notes) ? "unproven" : "verified");
    kiln_html_text(html, kiln_member_text(json_object_get(comparison, "a"), "label"));
    kiln_buffer_printf(html, " <small>and</small> ");
    kiln_html_text(html, kiln_member_text(json_object_get(comparison, "b"), "label"));
    kiln_buffer_printf(html, "</h1>");
    KILN_EACH_ITEM (note, notes) {
        kiln_buffer_printf(html, "<p>");
        kiln_html_text(html, json_string_value(note));
    }
    kiln_buffer_printf(html, "</header>\n<section>");
    kiln_grid_html(figures, "figures", html);
    kiln_buffer_printf(html, "</section><section><h2>");
    bool any_differ = count_layers(comparison, html);
    kiln_buffer_printf(html, "</h2>");
    if (any_differ)
        kiln_grid_html(layers, "layers", html);
    kiln_buffer_printf(html, "</section></html>\n");
    json_decref(notes);
    json_decref(layers);
    json_decref(figures);
}
