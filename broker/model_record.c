#include "broker/model_record.h"

#include <stdio.h>

void kiln_model_record_pack(const kiln_registered_model *model, kiln_buffer *bytes)
{
    json_t *aliases = json_array();
    KILN_EACH (alias, model->aliases)
        json_array_append_new(
            aliases, json_pack("{ss sI sI so so}", "alias", alias->name, "version",
                               (json_int_t)alias->version, "moved_ms", (json_int_t)alias->moved_ms,
                               "by", kiln_printable_string(alias->mover.key.text), "by_name",
                               kiln_printable_string(alias->mover.name)));
    json_t *record = json_pack("{ss sI so}", "name", model->name, "last_version",
                               (json_int_t)model->last_version, "aliases", aliases);
    kiln_message_pack(record, bytes);
    json_decref(record);
}

static bool restore_alias(const json_t *record, kiln_registered_model *model)
{
    uint64_t version = kiln_field_count(record, "version");
    const char *name = kiln_field_text(record, "alias");
    kiln_error malformed;
    if (!version || version > model->last_version ||
        kiln_alias_check_name(name, &malformed) != KILN_OK)
        return false;
    kiln_alias alias = {.version = (uint32_t)version,
                        .moved_ms = kiln_field_count(record, "moved_ms")};
    kiln_identity *mover = &alias.mover;
    snprintf(alias.name, sizeof alias.name, "%s", name);
    snprintf(mover->key.text, sizeof mover->key.text, "%s", kiln_field_text(record, "by"));
    snprintf(mover->name, sizeof mover->name, "%s", kiln_field_text(record, "by_name"));
    KILN_PUSH(model->aliases, alias);
    return true;
}

bool kiln_model_record_restore(kiln_bytes bytes, uint64_t number, kiln_registry *registry)
{
    json_t *record, *alias;
    kiln_error malformed;
    kiln_message_unpack(bytes, &record, &malformed);
    uint64_t last_version = kiln_field_count(record, "last_version");
    kiln_registered_model *model =
        last_version && last_version <= INT32_MAX
            ? kiln_registry_restore(registry, kiln_field_text(record, "name"), number,
                                    (uint32_t)last_version)
            : NULL;
    bool is_whole = model != NULL;
    size_t index;
    json_array_foreach (json_object_get(record, "aliases"), index, alias)
        is_whole = is_whole && restore_alias(alias, model);
    json_decref(record);
    return is_whole;
}
