#include "workers/pipeline/recipe_json.h"

json_t *kiln_recipe_pack_name(const char *name)
{
    kiln_buffer text = {0};
    for (const unsigned char *at = (const unsigned char *)name; *at; at++)
        kiln_buffer_printf(&text, *at >= 0x80 || *at == '%' ? "%%%02X" : "%c", *at);
    json_t *packed = json_string(kiln_buffer_text(&text));
    kiln_buffer_free(&text);
    return packed;
}

const char *kiln_recipe_unpack_name(const json_t *text, kiln_arena *arena)
{
    char *name = kiln_arena_strdup(arena, json_string_value(text)), *out = name;
    for (const char *at = name; *at; out++) {
        bool escaped = at[0] == '%' && at[1] && at[2];
        *out = escaped ? (char)strtol((char[]){at[1], at[2], 0}, NULL, 16) : *at;
        at += escaped ? 3 : 1;
    }
    *out = '\0';
    return name;
}

kiln_status kiln_recipe_check_type(const json_t *value, const char *field, json_type type,
                                   kiln_error *err)
{
    static const char *const kinds[] = {[JSON_OBJECT] = "an object",
                                        [JSON_ARRAY] = "a list",
                                        [JSON_STRING] = "text, in quotes",
                                        [JSON_INTEGER] = "an integer, with no point or quotes",
                                        [JSON_REAL] = "a number, with no quotes",
                                        [JSON_TRUE] = "true or false, with no quotes"};
    if (!value)
        return kiln_fail(err, KILN_ERR_INPUT, "'%s' is missing", field);
    bool fits = type == JSON_REAL   ? json_is_number(value)
                : type == JSON_TRUE ? json_is_boolean(value)
                                    : json_typeof(value) == type;
    return fits ? KILN_OK : kiln_fail(err, KILN_ERR_INPUT, "'%s' must be %s", field, kinds[type]);
}

kiln_status kiln_recipe_member(const json_t *object, const char *field, json_type type,
                               const json_t **value, kiln_error *err)
{
    *value = json_object_get(object, field);
    return kiln_recipe_check_type(*value, field, type, err);
}
