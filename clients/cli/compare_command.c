/* kiln compare: two results side by side, from the store or from their reports' files. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/service.h"
#include "clients/outputs.h"
#include "common/files.h"
#include "report/compare.h"

typedef struct {
    const char *operand;
    json_t *label, *report;
    json_t *view; /* NULL for a file. */
} side;

/* A report that was set aside no longer ends in .json. */
static bool names_a_file(const char *operand)
{
    return kiln_path_has_suffix(operand, ".json") ||
           (strstr(kiln_path_name(operand), ".json.") && access(operand, F_OK) == 0);
}

static kiln_status read_file(side *s, kiln_error *err)
{
    kiln_bytes text;
    KILN_TRY(kiln_file_map(s->operand, &text, err));
    kiln_status status = kiln_report_parse(text, &s->report, err);
    kiln_file_unmap(&text);
    return status == KILN_OK ? KILN_OK : kiln_fail_within(err, "%s", s->operand);
}

static kiln_status read_job(side *s, kiln_connection *connection, kiln_error *err)
{
    KILN_TRY(kiln_job_look_up(connection, json_pack("{sO sb}", "job", s->label, "by_name", true),
                              &s->view, err));
    kiln_buffer text = {0};
    kiln_status status = kiln_job_fetch_bytes(connection, s->view, KILN_OUTCOME_REPORT, &text, err);
    if (status == KILN_OK)
        status = kiln_report_parse(kiln_buffer_bytes(&text), &s->report, err);
    kiln_buffer_free(&text);
    return status == KILN_OK ? KILN_OK : kiln_fail_within(err, "%s has no report", s->operand);
}

static kiln_status write_page(const side sides[2], kiln_connection *connection, const char *path,
                              const json_t *comparison, kiln_error *err)
{
    kiln_parcel inputs = {0};
    kiln_outputs outputs = {.paths[KILN_OUTPUT_HTML] = (char *)path, .inputs = &inputs};
    kiln_status status = KILN_OK;
    for (int i = 0; i < 2 && status == KILN_OK; i++) {
        if (sides[i].view)
            status = kiln_outputs_check_not_submitted(path, connection, sides[i].view, err);
        else
            kiln_parcel_spare(&inputs, sides[i].operand);
    }
    kiln_buffer page = {0};
    kiln_comparison_html(comparison, &page);
    if (status == KILN_OK && (status = kiln_outputs_check(&outputs, err)) == KILN_OK)
        status = kiln_file_write(path, kiln_buffer_bytes(&page), err);
    kiln_buffer_free(&page);
    kiln_parcel_free(&inputs);
    return status;
}

static kiln_status show(const side sides[2], kiln_connection *connection,
                        const kiln_arguments *arguments, kiln_error *err)
{
    json_t *comparison =
        kiln_compare((kiln_compared){json_string_value(sides[0].label), sides[0].report},
                     (kiln_compared){json_string_value(sides[1].label), sides[1].report});
    for (int i = 0; i < 2; i++)
        json_object_update_new(json_object_get(comparison, i ? "b" : "a"),
                               json_pack("{sO? sO?}", "job", json_object_get(sides[i].view, "job"),
                                         "version", json_object_get(sides[i].view, "version")));

    const char *page = kiln_argument(arguments, "html");
    kiln_status status = page ? write_page(sides, connection, page, comparison, err) : KILN_OK;
    if (status == KILN_OK && kiln_argument(arguments, "json")) {
        kiln_command_print_json(comparison);
    } else if (status == KILN_OK) {
        kiln_buffer text = {0};
        kiln_comparison_text(comparison, &text);
        fputs(kiln_buffer_text(&text), stdout);
        kiln_buffer_free(&text);
    }
    json_decref(comparison);
    return status;
}

/* `connection` is NULL if both operands are files. */
static kiln_status compare(kiln_connection *connection, const kiln_arguments *arguments,
                           int *exit_status, kiln_error *err)
{
    (void)exit_status;
    side sides[2] = {{0}};
    kiln_status status = KILN_OK;
    for (int i = 0; i < 2 && status == KILN_OK; i++) {
        side *s = &sides[i];
        s->operand = arguments->operands.items[i];
        s->label = kiln_printable_string(s->operand);
        status = !connection || names_a_file(s->operand) ? read_file(s, err)
                                                         : read_job(s, connection, err);
    }
    if (status == KILN_OK)
        status = show(sides, connection, arguments, err);
    for (int i = 0; i < 2; i++) {
        json_decref(sides[i].label);
        json_decref(sides[i].report);
        json_decref(sides[i].view);
    }
    return status;
}

static int run(const kiln_arguments *arguments)
{
    if (!names_a_file(arguments->operands.items[0]) || !names_a_file(arguments->operands.items[1]))
        return kiln_service_converse(arguments, compare);
    kiln_error err;
    return compare(NULL, arguments, NULL, &err) == KILN_OK ? KILN_EXIT_OK : kiln_command_fail(&err);
}

static const kiln_flag flags[] = {
    {"html", "OUT.html", "The comparison as one self-contained page", 0},
    {0},
};

const kiln_command kiln_compare_command = {
    .name = "compare",
    .operands = "A B",
    .least_operands = 2,
    .most_operands = 2,
    .summary = "Set two versions, jobs or report files side by side",
    .examples = "kiln compare reranker@production reranker@4\n"
                "kiln compare 3fa9 last-week.json --html comparison.html\n",
    .flags = {kiln_json_flags, flags, kiln_service_flags},
    .run = run,
};
