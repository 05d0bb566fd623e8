#include "broker/page_views.h"

#include <inttypes.h>
#include <string.h>

#include "protocol/spec.h"
#include "protocol/transfer.h"
#include "report/grid.h"
#include "report/render.h"
#include "report/versions.h"

enum { VERSIONS_A_PAGE = 200, JOBS_A_TABLE = 50 };

static void open_page(kiln_buffer *html, const char *title, bool is_front)
{
    kiln_html_open_page(html);
    kiln_buffer_printf(html, "<style>body{max-width:1500px}h1{overflow-wrap:anywhere}"
                             "a{color:var(--blue)}.prose{min-width:0;overflow-wrap:break-word}"
                             "</style><title>");
    kiln_html_text(html, title);
    kiln_buffer_printf(html, "</title>%s<h1>", is_front ? "" : "<p><a href=./>All models</a></p>");
    kiln_html_text(html, title);
    kiln_buffer_printf(html, "</h1>\n");
}

/* Releases the grid. */
static void add_section(kiln_buffer *html, const char *id, const char *title, json_t *grid)
{
    kiln_buffer_printf(html, "<section><h2>%s</h2>", title);
    if (json_array_size(grid) > 1)
        kiln_grid_html(grid, id, html);
    else
        kiln_buffer_printf(html, "<p id=%s>None.</p>", id);
    kiln_buffer_printf(html, "</section>\n");
    json_decref(grid);
}

/* A cell that leads to START followed by `value`. Releases `text`. */
static json_t *link_to(const char *start, const char *value, json_t *text)
{
    kiln_buffer link = {0};
    kiln_buffer_printf(&link, "%s", start);
    kiln_buffer_append_url_escaped(&link, value, "");
    json_t *cell = json_pack("{so ss}", "text", text, "link", kiln_buffer_text(&link));
    kiln_buffer_free(&link);
    return cell;
}

static json_t *link_to_model(const json_t *row)
{
    const char *name = kiln_field_text(row, "name");
    return link_to("model?name=", name, json_string(name));
}

static json_t *link_to_report(const json_t *row, json_t *text)
{
    return link_to("report?job=", kiln_field_text(row, "job"), text);
}

/* On the front page a row leads with its model, and the version is just the number. */
static json_t *link_versions(const json_t *versions, bool is_front)
{
    json_t *grid = kiln_versions_grid(versions);
    const json_t *version;
    KILN_EACH_ITEM (version, versions) {
        json_t *row = json_array_get(grid, version_index + 1);
        json_t *number = json_sprintf("%" PRIu64, kiln_field_count(version, "version"));
        json_array_set_new(row, 0, link_to_report(version, number));
        if (is_front)
            json_array_insert_new(row, 0, link_to_model(version));
    }
    if (is_front)
        json_array_insert_new(json_array_get(grid, 0), 0, json_string("Model"));
    return grid;
}

static kiln_status add_versions(kiln_connection *broker, const kiln_page_query *query,
                                bool is_front, kiln_buffer *html, kiln_error *err)
{
    json_t *fields = json_pack("{sb si so*}", "brief", is_front, "limit", VERSIONS_A_PAGE, "name",
                               is_front ? NULL : kiln_printable_string(query->name));
    if (query->before > 0)
        json_object_set_new(fields, "after",
                            json_pack("{so sI}", "name", kiln_printable_string(query->name),
                                      "version", query->before));
    json_t *reply;
    KILN_TRY(kiln_call(broker, "models", fields, &reply, err));
    const json_t *versions = json_object_get(reply, "versions");
    add_section(html, "versions",
                is_front
                    ? "Models <small>the newest version of each, and those with an alias</small>"
                    : "Versions <small>each number leads to its report</small>",
                link_versions(versions, is_front));
    if (kiln_field_flag(reply, "more")) {
        const json_t *last = json_array_get(versions, json_array_size(versions) - 1);
        kiln_buffer_printf(html, "<p><a id=more href='?before=%" PRIu64 "&amp;name=",
                           kiln_field_count(last, "version"));
        kiln_buffer_append_url_escaped(html, kiln_field_text(last, "name"), "");
        kiln_buffer_printf(html, "'>More</a></p>\n");
    }
    json_decref(reply);
    return KILN_OK;
}

static json_t *describe_state(const json_t *job)
{
    const char *verdict = kiln_field_text(job, "verdict"), *stage = kiln_field_text(job, "stage");
    const char *failure = kiln_field_text(json_object_get(job, "failure"), "message");
    if (*verdict)
        return link_to_report(
            job,
            json_sprintf("%s%s", verdict,
                         kiln_field_flag(job, "earlier_verifier") ? " (earlier verifier)" : ""));
    if (*stage)
        return json_sprintf("running: %s, %.0f%%", stage,
                            100 * kiln_member_number(job, "fraction"));
    return json_sprintf("%s%s%s", kiln_field_text(job, "state"), *failure ? ": " : "", failure);
}

static kiln_status list_jobs(kiln_connection *broker, const char *state, bool is_finished,
                             json_t *grid, kiln_error *err)
{
    json_t *reply;
    const json_t *job;
    KILN_TRY(kiln_call(
        broker, "list",
        json_pack("{ss sb si}", "state", state, "finished", is_finished, "limit", JOBS_A_TABLE),
        &reply, err));
    KILN_EACH_ITEM (job, json_object_get(reply, "jobs"))
        json_array_append_new(
            grid, json_pack("[sososss]", kiln_field_text(job, "job"), link_to_model(job),
                            kiln_field_text(job, "precision"), describe_state(job),
                            kiln_person(job, "submitter").text, kiln_date(job, "submitted_ms").text,
                            kiln_field_text(job, "worker")));
    json_decref(reply);
    return KILN_OK;
}

static json_t *create_job_grid(void)
{
    return json_pack("[[sssssss]]", "Job", "Model", "Precision", "State", "Submitter", "Submitted",
                     "Worker");
}

static kiln_status add_jobs(kiln_connection *broker, kiln_buffer *html, kiln_error *err)
{
    json_t *queue = create_job_grid(), *finished = create_job_grid();
    kiln_status status = list_jobs(broker, "running", false, queue, err);
    if (status == KILN_OK)
        status = list_jobs(broker, "queued", false, queue, err);
    if (status == KILN_OK)
        status = list_jobs(broker, "", true, finished, err);
    add_section(html, "queue", "Queue <small>newest first</small>", queue);
    add_section(html, "finished", "Finished lately", finished);
    return status;
}

static json_t *list_workers(const json_t *status)
{
    json_t *grid = json_pack("[[sssss]]", "Worker", "Machine", "Device", "Memory", "Job");
    const json_t *worker;
    KILN_EACH_ITEM (worker, json_object_get(status, "workers")) {
        const char *job = kiln_field_text(worker, "job");
        const char *sickness = kiln_field_text(worker, "sick");
        char *state = *sickness ? kiln_format("sick: %s", sickness) : kiln_strdup("idle");
        double memory_bytes = kiln_member_number(worker, "memory_mib") * 0x1p20;
        json_array_append_new(grid,
                              json_pack("[sssss]", kiln_field_text(worker, "worker"),
                                        kiln_field_text(worker, "description"),
                                        kiln_field_text(worker, "device"),
                                        kiln_quantity(memory_bytes, "B").text, *job ? job : state));
        free(state);
    }
    return grid;
}

static void add_counts(const json_t *status, kiln_buffer *html)
{
    const char *state;
    json_t *count;
    kiln_buffer_printf(html, "<div class=cards id=counts>");
    json_object_foreach (json_object_get(status, "jobs"), state, count)
        kiln_buffer_printf(html, "<div><b>%lld</b> %s</div>", json_integer_value(count), state);
    kiln_buffer_printf(html, "<div><b>%s</b> stored</div></div>\n",
                       kiln_quantity(kiln_member_number(status, "store_bytes"), "B").text);
}

static kiln_status render_front(kiln_connection *broker, const kiln_page_query *query,
                                kiln_buffer *html, kiln_error *err)
{
    json_t *overview;
    KILN_TRY(kiln_call(broker, "status", NULL, &overview, err));
    open_page(html, "Kiln", true);
    add_counts(overview, html);
    kiln_status status = add_versions(broker, query, true, html, err);
    add_section(html, "workers", "Workers", list_workers(overview));
    json_decref(overview);
    return status == KILN_OK ? add_jobs(broker, html, err) : status;
}

static kiln_status render_model(kiln_connection *broker, const kiln_page_query *query,
                                kiln_buffer *html, kiln_error *err)
{
    json_t *reply;
    const json_t *alias;
    KILN_TRY(kiln_call(broker, "aliases",
                       json_pack("{so}", "name", kiln_printable_string(query->name)), &reply, err));
    json_t *grid = json_pack("[[ssss]]", "Alias", "Version", "Set by", "Date");
    KILN_EACH_ITEM (alias, json_object_get(reply, "aliases"))
        json_array_append_new(
            grid, json_pack("[soss]", kiln_field_text(alias, "alias"),
                            json_sprintf("%" PRIu64, kiln_field_count(alias, "version")),
                            kiln_person(alias, "by").text, kiln_date(alias, "moved_ms").text));
    json_decref(reply);
    open_page(html, query->name, false);
    add_section(html, "aliases", "Aliases", grid);
    return add_versions(broker, query, false, html, err);
}

static kiln_status download_report(kiln_connection *broker, const char *job, kiln_buffer *text,
                                   kiln_error *err)
{
    kiln_buffer packed = {0};
    json_t *outcome = NULL;
    kiln_status status =
        kiln_call_with_payload(broker, "job", json_pack("{so}", "job", kiln_printable_string(job)),
                               (kiln_bytes){0}, NULL, &packed, err);
    if (status == KILN_OK)
        kiln_message_unpack(kiln_buffer_bytes(&packed), &outcome, err);
    const json_t *file = kiln_files_find(outcome, KILN_OUTCOME_REPORT);
    if (status == KILN_OK)
        status = file ? kiln_download_bytes(broker, file, text, err)
                      : kiln_fail(err, KILN_ERR_NOT_FOUND, "this job has no report");
    json_decref(outcome);
    kiln_buffer_free(&packed);
    return status;
}

static kiln_status render_report(kiln_connection *broker, const kiln_page_query *query,
                                 kiln_buffer *html, kiln_error *err)
{
    kiln_buffer text = {0};
    kiln_status status = download_report(broker, query->job, &text, err);
    json_t *report = json_loadb(kiln_buffer_text(&text), text.size_bytes, 0, NULL);
    if (status == KILN_OK && !report)
        status = kiln_fail(err, KILN_ERR_STORE, "this job's report is not JSON");
    if (status == KILN_OK)
        kiln_render_html(report, html);
    json_decref(report);
    kiln_buffer_free(&text);
    return status;
}

kiln_status kiln_page_render(kiln_connection *broker, const kiln_page_query *query,
                             kiln_buffer *html, kiln_error *err)
{
    if (!*query->view)
        return render_front(broker, query, html, err);
    if (strcmp(query->view, "model") == 0)
        return render_model(broker, query, html, err);
    if (strcmp(query->view, "report") == 0)
        return render_report(broker, query, html, err);
    return kiln_fail(err, KILN_ERR_NOT_FOUND, "there is no such page");
}
