/* kiln models: the versions that a store holds. */
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "clients/cli/service.h"
#include "report/grid.h"
#include "report/versions.h"

enum { DEFAULT_ROWS = 200 };

typedef struct {
    bool as_json; /* Then rows are printed as they come, since there may be very many. */
    json_t *rows;
    size_t count;
    uint64_t total;
} listing;

static void take_rows(listing *list, json_t *rows)
{
    const json_t *row;
    KILN_EACH_ITEM (row, rows) {
        if (list->as_json) {
            char *text = json_dumps(row, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
            printf("%s\n  %s", list->count ? "," : "[", text);
            free(text);
        }
        list->count++;
    }
    if (!list->as_json)
        json_array_extend(list->rows, rows);
}

static json_t *place_after(const json_t *row, json_int_t offset)
{
    return json_pack("{ss sI}", "name", kiln_field_text(row, "name"), "version",
                     (json_int_t)kiln_field_count(row, "version") + offset);
}

static kiln_status gather(kiln_connection *connection, json_t *fields, size_t limit, listing *list,
                          kiln_error *err)
{
    for (bool more = true; more && list->count < limit;) {
        json_t *page;
        json_object_set_new(fields, "limit", json_integer((json_int_t)(limit - list->count)));
        KILN_TRY(kiln_call(connection, "models", json_deep_copy(fields), &page, err));
        json_t *rows = json_object_get(page, "versions");
        take_rows(list, rows);
        list->total = kiln_field_count(page, "total");
        if ((more = kiln_field_flag(page, "more") && json_array_size(rows)))
            json_object_set_new(fields, "after",
                                place_after(json_array_get(rows, json_array_size(rows) - 1), 0));
        json_decref(page);
    }
    return KILN_OK;
}

/* NAME@VERSION or NAME@ALIAS lists that one version, unless it can only be a name with an @. */
static kiln_status gather_tagged(kiln_connection *connection, const char *text, json_t *fields,
                                 size_t limit, listing *list, kiln_error *err)
{
    json_t *view;
    kiln_status status = kiln_call(
        connection, "job", json_pack("{so}", "job", kiln_printable_string(text)), &view, err);
    if (status == KILN_ERR_NOT_FOUND)
        return gather(connection, fields, limit, list, &(kiln_error){0}) == KILN_OK ? KILN_OK
                                                                                    : status;
    KILN_TRY(status);
    json_object_set(fields, "name", json_object_get(view, "name"));
    json_object_set_new(fields, "after", place_after(view, 1));
    json_decref(view);
    status = gather(connection, fields, 1, list, err);
    list->total = list->count;
    return status;
}

/* A store too large to show whole is shown by each model's newest version and its aliases. */
static kiln_status gather_overview(kiln_connection *connection, json_t *fields, listing *list,
                                   kiln_error *err)
{
    json_t *page;
    KILN_TRY(kiln_call(connection, "models", json_pack("{si}", "limit", 1), &page, err));
    bool is_large = kiln_field_count(page, "total") > DEFAULT_ROWS;
    json_decref(page);
    json_object_set_new(fields, "brief", json_boolean(is_large));
    return gather(connection, fields, DEFAULT_ROWS, list, err);
}

static void print_table(const listing *list, const json_t *fields)
{
    json_t *grid = kiln_versions_grid(list->rows);
    kiln_buffer text = {0};
    kiln_grid_text(grid, &text);
    fputs(list->count ? kiln_buffer_text(&text) : "no verified versions\n", stdout);
    if (list->count < list->total)
        printf("%zu of %" PRIu64 " versions%s; %s--limit or --json shows more\n", list->count,
               list->total,
               kiln_field_flag(fields, "brief") ? ": each model's newest, and those with an alias"
                                                : "",
               *kiln_field_text(fields, "name") ? "" : "a NAME, ");
    kiln_buffer_free(&text);
    json_decref(grid);
}

static kiln_status list_models(kiln_connection *connection, const kiln_arguments *arguments,
                               int *exit_status, kiln_error *err)
{
    (void)exit_status;
    const char *name = arguments->operands.count ? arguments->operands.items[0] : NULL;
    listing list = {.as_json = kiln_argument(arguments, "json")};
    int limit = list.as_json ? INT_MAX : DEFAULT_ROWS;
    KILN_TRY(kiln_argument_int(arguments, "limit", 1, INT_MAX, &limit, err));
    if (name && !*name)
        return kiln_fail(err, KILN_ERR_USAGE, "the model's name is empty");

    list.rows = json_array();
    json_t *fields = json_pack("{so}", "name", kiln_printable_string(name ? name : ""));
    kiln_status status;
    if (name && strchr(name, '@'))
        status = gather_tagged(connection, name, fields, (size_t)limit, &list, err);
    else if (name || list.as_json || kiln_argument(arguments, "limit"))
        status = gather(connection, fields, (size_t)limit, &list, err);
    else
        status = gather_overview(connection, fields, &list, err);

    if (status == KILN_OK && list.as_json)
        puts(list.count ? "\n]" : "[]");
    else if (status == KILN_OK)
        print_table(&list, fields);
    json_decref(fields);
    json_decref(list.rows);
    return status;
}

static int run(const kiln_arguments *arguments)
{
    return kiln_service_converse(arguments, list_models);
}

static const kiln_flag flags[] = {
    {"limit", "N", "At most this many versions (default: 200, or all with --json)", 'n'},
    {0},
};

const kiln_command kiln_models_command = {
    .name = "models",
    .operands = "[NAME]",
    .most_operands = 1,
    .summary = "List the verified versions of every model, or of one",
    .examples = "kiln models\nkiln models reranker --json\nkiln models reranker@production\n",
    .flags = {flags, kiln_json_flags, kiln_service_flags},
    .run = run,
};
