/* kiln page: asks the broker for a link to its page. */
#include "clients/cli/service.h"
#include "report/versions.h"

enum { DEFAULT_HOURS = 12, MAX_HOURS = 30 * 24 };

static kiln_status ask_for_link(kiln_connection *connection, const kiln_arguments *arguments,
                                int *exit_status, kiln_error *err)
{
    (void)exit_status;
    int hours = DEFAULT_HOURS;
    KILN_TRY(kiln_argument_int(arguments, "hours", 1, MAX_HOURS, &hours, err));
    json_t *reply;
    KILN_TRY(
        kiln_call(connection, "page", json_pack("{si}", "seconds", hours * 3600), &reply, err));
    json_t *link = kiln_printable_string(kiln_field_text(reply, "link"));
    puts(json_string_value(link));
    fflush(stdout);
    kiln_command_tell("whoever has this link can read every report until %s",
                      kiln_date(reply, "expires_ms").text);
    json_decref(link);
    json_decref(reply);
    return KILN_OK;
}

static int run(const kiln_arguments *arguments)
{
    return kiln_service_converse(arguments, ask_for_link);
}

static const kiln_flag flags[] = {
    {"hours", "N", "How long the link works (default: 12, at most 720)", 0},
    {0},
};

const kiln_command kiln_page_command = {
    .name = "page",
    .summary = "Print a private link to the broker's page of models, jobs and workers",
    .examples = "kiln broker --store store --page 9411 &\nkiln page --store store\n",
    .flags = {flags, kiln_service_flags},
    .run = run,
};
