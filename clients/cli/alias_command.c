/* kiln alias: sets, deletes and shows the words that stand for a model's versions. */
#include <inttypes.h>
#include <string.h>

#include "clients/cli/service.h"
#include "report/versions.h"

static void print_alias(const json_t *alias)
{
    uint64_t version = kiln_field_count(alias, "version");
    uint64_t previous = kiln_field_count(alias, "previous");
    kiln_buffer line = {0}, printable = {0};
    kiln_buffer_printf(&line, "%s@%s ", kiln_field_text(alias, "name"),
                       kiln_field_text(alias, "alias"));
    if (version)
        kiln_buffer_printf(&line, "is version %" PRIu64 "%s, set by %s at %s", version,
                           kiln_field_flag(alias, "earlier_verifier") ? " (earlier verifier)" : "",
                           kiln_person(alias, "by").text, kiln_date(alias, "moved_ms").text);
    else
        kiln_buffer_printf(&line, "is deleted");
    if (previous && previous != version)
        kiln_buffer_printf(&line, "; it was version %" PRIu64, previous);
    kiln_buffer_append_printable(&printable, kiln_buffer_text(&line));
    puts(kiln_buffer_text(&printable));
    kiln_buffer_free(&printable);
    kiln_buffer_free(&line);
}

static void print_aliases(const kiln_arguments *arguments, const json_t *aliases)
{
    const json_t *alias;
    if (kiln_argument(arguments, "json"))
        kiln_command_print_json(aliases);
    else if (json_is_object(aliases))
        print_alias(aliases);
    else if (!json_array_size(aliases))
        puts("no aliases");
    else
        KILN_EACH_ITEM (alias, aliases)
            print_alias(alias);
}

/* Fails unless `fields` name a model's alias that exists. Without an alias, it finds them all. */
static kiln_status look_up(kiln_connection *connection, json_t *fields, json_t **found,
                           kiln_error *err)
{
    json_t *reply, *alias;
    KILN_TRY(kiln_call(connection, "aliases", json_incref(fields), &reply, err));
    const char *wanted = kiln_field_text(fields, "alias");
    json_t *aliases = json_object_get(reply, "aliases");
    *found = json_object_get(fields, "alias") ? NULL : json_incref(aliases);
    KILN_EACH_ITEM (alias, aliases)
        if (strcmp(kiln_field_text(alias, "alias"), wanted) == 0 && !*found)
            *found = json_incref(alias);
    json_decref(reply);
    return *found ? KILN_OK
                  : kiln_fail(err, KILN_ERR_NOT_FOUND, "'%s' has no alias '%s'",
                              kiln_field_text(fields, "name"), wanted);
}

/* The broker lets a deletion be repeated, so a mistyped alias is caught here. */
static kiln_status delete_alias(kiln_connection *connection, json_t *fields, json_t **reply,
                                kiln_error *err)
{
    json_t *old;
    KILN_TRY(look_up(connection, fields, &old, err));
    json_decref(old);
    json_object_set_new(fields, "delete", json_true());
    return kiln_call(connection, "alias", json_incref(fields), reply, err);
}

static kiln_status talk(kiln_connection *connection, const kiln_arguments *arguments,
                        int *exit_status, kiln_error *err)
{
    (void)exit_status;
    const char *operand = arguments->operands.items[0], *at = strrchr(operand, '@');
    const char *version = arguments->operands.count > 1 ? arguments->operands.items[1] : NULL;
    bool deletes = kiln_argument(arguments, "delete");
    if ((version || deletes) && (!at || (version && deletes)))
        return kiln_fail(err, KILN_ERR_USAGE,
                         "alias takes NAME@ALIAS, and then either a version or --delete");

    char *name = at ? kiln_format("%.*s", (int)(at - operand), operand) : kiln_strdup(operand);
    json_t *fields = json_pack("{so so* so*}", "name", kiln_printable_string(name), "alias",
                               at ? kiln_printable_string(at + 1) : NULL, "to",
                               version ? kiln_printable_string(version) : NULL);
    json_t *reply = NULL;
    kiln_status status = deletes ? delete_alias(connection, fields, &reply, err)
                         : version
                             ? kiln_call(connection, "alias", json_incref(fields), &reply, err)
                             : look_up(connection, fields, &reply, err);
    json_object_del(reply, "v");
    json_object_del(reply, "id");
    if (status == KILN_OK)
        print_aliases(arguments, reply);
    json_decref(reply);
    json_decref(fields);
    free(name);
    return status;
}

static int run(const kiln_arguments *arguments)
{
    return kiln_service_converse(arguments, talk);
}

static const kiln_flag flags[] = {{"delete", NULL, "Delete the alias", 0}, {0}};

const kiln_command kiln_alias_command = {
    .name = "alias",
    .operands = "NAME@ALIAS [VERSION] | NAME",
    .least_operands = 1,
    .most_operands = 2,
    .summary = "Point an alias at a verified version, or show who did",
    .examples = "kiln alias reranker@production 3\n"
                "kiln alias reranker@production staging\n"
                "kiln alias reranker@staging --delete\n"
                "kiln alias reranker\n",
    .flags = {flags, kiln_json_flags, kiln_service_flags},
    .run = run,
};
