#include "report/versions.h"

#include <string.h>
#include <time.h>

#include "report/figures.h"

kiln_figure_text kiln_person(const json_t *row, const char *field)
{
    char name_field[32];
    snprintf(name_field, sizeof name_field, "%s_name", field);
    const char *name = kiln_member_text(row, name_field), *key = kiln_member_text(row, field);
    kiln_figure_text person = {"local"};
    if (*name)
        snprintf(person.text, sizeof person.text, "%s", name);
    else if (*key)
        snprintf(person.text, sizeof person.text, "key %.8s", key);
    return person;
}

kiln_figure_text kiln_date(const json_t *row, const char *field)
{
    time_t seconds = (time_t)(json_integer_value(json_object_get(row, field)) / 1000);
    struct tm local;
    kiln_figure_text date = {"-"};
    if (seconds > 0 && localtime_r(&seconds, &local))
        strftime(date.text, sizeof date.text, "%F %R", &local);
    return date;
}

static void show_version(const json_t *row, kiln_buffer *text)
{
    kiln_buffer_printf(text, "%s@%.0f", kiln_member_text(row, "name"),
                       kiln_member_number(row, "version"));
}

static void show_aliases(const json_t *row, kiln_buffer *text)
{
    const json_t *alias;
    KILN_EACH_ITEM (alias, json_object_get(row, "aliases"))
        kiln_buffer_printf(text, "%s%s", alias_index ? ", " : "",
                           json_is_string(alias) ? json_string_value(alias) : "");
    if (!text->size_bytes)
        kiln_buffer_printf(text, "-");
}

static void show_date(const json_t *row, kiln_buffer *text)
{
    kiln_buffer_printf(text, "%s", kiln_date(row, "created_ms").text);
}

static void show_submitter(const json_t *row, kiln_buffer *text)
{
    kiln_buffer_printf(text, "%s", kiln_person(row, "submitter").text);
}

static void show_source(const json_t *row, kiln_buffer *text)
{
    const char *hash = kiln_member_text(row, "source_hash");
    kiln_buffer_printf(text, "%.8s", *hash ? hash : "-");
}

static void show_measure(const json_t *row, kiln_buffer *text)
{
    const char *measure = kiln_member_text(row, "measure");
    kiln_buffer_printf(text, "%s", *measure ? measure : "-");
}

static void show_error(const json_t *row, kiln_buffer *text)
{
    double error = kiln_member_number(row, "error");
    kiln_buffer_printf(text, "%s", isnan(error) ? "-" : kiln_figure(error).text);
}

#define COLUMN(heading, show) &(const kiln_figure_column){heading, show}

static const kiln_figure_column *const columns[] = {
    COLUMN("Version", show_version),
    COLUMN("Aliases", show_aliases),
    &kiln_column_verdict,
    COLUMN("Date", show_date),
    COLUMN("Submitter", show_submitter),
    COLUMN("Source", show_source),
    &kiln_column_precision,
    &kiln_column_target,
    COLUMN("Measure", show_measure),
    &kiln_column_budget,
    COLUMN("Error", show_error),
    &kiln_column_speedup,
    &kiln_column_stock_speedup,
    &kiln_column_size,
};

json_t *kiln_versions_grid(const json_t *versions)
{
    json_t *headings = json_array(), *grid = json_pack("[o]", headings);
    for (size_t c = 0; c < KILN_COUNT(columns); c++)
        json_array_append_new(headings, json_string(columns[c]->heading));
    const json_t *version;
    KILN_EACH_ITEM (version, versions) {
        json_t *row = json_array();
        for (size_t c = 0; c < KILN_COUNT(columns); c++)
            json_array_append_new(row, kiln_figure_cell(columns[c], version));
        json_array_append_new(grid, row);
    }
    return grid;
}
