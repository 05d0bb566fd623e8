#include <limits.h>
#include <string.h>

#include "common/files.h"
#include "common/text.h"
#include "workers/pipeline/recipe_json.h"

enum { LAST_SPLIT = 2 };

static const json_type choice_types[] = {[KILN_CHOICE_FLAG] = JSON_TRUE,
                                         [KILN_CHOICE_NAME] = JSON_STRING,
                                         [KILN_CHOICE_INTEGER] = JSON_INTEGER,
                                         [KILN_CHOICE_REAL] = JSON_REAL};

static json_t *pack_choice(const kiln_choice *choice)
{
    json_t *packed = json_object();
    KILN_EACH_FIELD (field) {
        double number = kiln_choice_get(choice, field);
        json_t *value = field->type == KILN_CHOICE_FLAG   ? json_boolean(number != 0)
                        : field->type == KILN_CHOICE_NAME ? json_string(field->names[(int)number])
                        : field->type == KILN_CHOICE_REAL ? json_real(number)
                                                          : json_integer((json_int_t)number);
        if (field->position > 1)
            json_array_append_new(json_object_get(packed, field->name), value);
        else
            json_object_set_new(packed, field->name,
                                field->position ? json_pack("[o]", value) : value);
    }
    return packed;
}

static kiln_status unpack_field(const json_t *value, const kiln_choice_field *field,
                                kiln_choice *choice, kiln_error *err)
{
    if (field->position) {
        KILN_TRY(kiln_recipe_check_type(value, field->name, JSON_ARRAY, err));
        if (!(value = json_array_get(value, field->position - 1)))
            return kiln_fail(err, KILN_ERR_INPUT, "'%s' is too short", field->name);
    }
    KILN_TRY(kiln_recipe_check_type(value, field->name, choice_types[field->type], err));
    const char *text = json_string_value(value);
    double number = text                     ? kiln_name_index(field->names, text)
                    : json_is_boolean(value) ? json_is_true(value)
                                             : json_number_value(value);
    if (kiln_choice_set(choice, field, number))
        return KILN_OK;
    if (text)
        return kiln_fail(err, KILN_ERR_INPUT, "'%s' cannot be '%s'", field->name, text);
    return kiln_fail(err, KILN_ERR_INPUT, "'%s' holds %g where it must be from %g to %g",
                     field->name, number, field->least, field->most);
}

static kiln_status refuse_field(const char *key, kiln_error *err)
{
    kiln_buffer known = {0};
    KILN_EACH_FIELD (field)
        if (field->position <= 1)
            kiln_buffer_printf(&known, "%s%s", known.data ? ", " : "", field->name);
    kiln_fail(err, KILN_ERR_INPUT, "a choice has no field '%s'; it has %s", key, known.data);
    kiln_buffer_free(&known);
    return KILN_ERR_INPUT;
}

static kiln_status unpack_layer(const json_t *packed, kiln_plan *plan, kiln_error *err)
{
    const json_t *name, *fields, *value;
    const char *key;
    kiln_choice choice = {0};
    KILN_TRY(kiln_recipe_member(packed, "name", JSON_STRING, &name, err));
    KILN_TRY(kiln_recipe_member(packed, "choice", JSON_OBJECT, &fields, err));
    json_object_foreach ((json_t *)fields, key, value) {
        bool is_known = false;
        KILN_EACH_FIELD (field)
            if (strcmp(field->name, key) == 0) {
                KILN_TRY(unpack_field(value, field, &choice, err));
                is_known = true;
            }
        if (!is_known)
            return refuse_field(key, err);
    }
    if (choice.bound_min && !choice.bound_max)
        return kiln_fail(err, KILN_ERR_INPUT, "'bounds' must end above 0, or be [0, 0] for none");
    const char *layer = kiln_recipe_unpack_name(name, plan->arena);
    if (kiln_plan_choice(plan, layer))
        return kiln_fail(err, KILN_ERR_INPUT, "the layer '%s' is listed twice", layer);
    kiln_plan_set(plan, layer, choice);
    return KILN_OK;
}

static json_t *pack_digest(const kiln_digest *digest)
{
    return json_string(kiln_digest_to_hex(digest).text);
}

kiln_status kiln_recipe_write(const kiln_recipe *recipe, const char *path, kiln_error *err)
{
    json_t *kept = json_array(), *layers = json_array(), *tensors = json_array();
    KILN_EACH (node, recipe->plan->kept_nodes)
        json_array_append_new(kept, kiln_recipe_pack_name(*node));
    KILN_EACH (entry, recipe->plan->entries)
        json_array_append_new(layers,
                              json_pack("{s:o, s:o}", "name", kiln_recipe_pack_name(entry->layer),
                                        "choice", pack_choice(&entry->choice)));
    for (size_t i = 0; recipe->stats && i < recipe->stats->tensors.count; i++)
        if (recipe->stats->tensors.items[i]->call_count)
            json_array_append_new(tensors,
                                  kiln_recipe_pack_tensor(recipe->stats->tensors.items[i]));

    const struct {
        const char *field;
        json_t *value;
    } members[] = {
        {"kiln_recipe", json_integer(KILN_RECIPE_VERSION)},
        {"precision", json_string(kiln_precision_names[recipe->precision])},
        {"metric", recipe->metric ? kiln_recipe_pack_name(recipe->metric) : json_null()},
        {"max_error", json_real(recipe->budget)},
        {"default_budget", json_boolean(recipe->has_default_budget)},
        {"seed", json_integer(recipe->seed)},
        {"split", json_integer(recipe->split)},
        {"source", pack_digest(&recipe->source)},
        {"graph", pack_digest(&recipe->graph)},
        {"samples", pack_digest(&recipe->samples)},
        {"result", pack_digest(&recipe->result)},
        {"between_layers", json_string(kiln_precision_names[recipe->plan->precision])},
        {"target", json_string(kiln_target_names[recipe->plan->target])},
        {"kept", kept},
        {"layers", layers},
        {"tensors", tensors},
    };
    json_t *root = json_object();
    for (size_t i = 0; i < KILN_COUNT(members); i++)
        json_object_set_new(root, members[i].field, members[i].value);
    char *text = json_dumps(root, JSON_INDENT(1));
    kiln_status status =
        text ? kiln_file_write(path, (kiln_bytes){(const uint8_t *)text, strlen(text)}, err)
             : kiln_fail(err, KILN_ERR_INTERNAL, "the recipe has no JSON form");
    free(text);
    json_decref(root);
    return status;
}

static kiln_status read_integer(const json_t *root, const char *field, int least, int most,
                                int *number, kiln_error *err)
{
    const json_t *value;
    KILN_TRY(kiln_recipe_member(root, field, JSON_INTEGER, &value, err));
    if (json_integer_value(value) < least || json_integer_value(value) > most)
        return kiln_fail(err, KILN_ERR_INPUT, "'%s' must be from %d to %d", field, least, most);
    *number = (int)json_integer_value(value);
    return KILN_OK;
}

static kiln_status read_flag(const json_t *root, const char *field, bool *flag, kiln_error *err)
{
    *flag = json_is_true(json_object_get(root, field));
    return kiln_recipe_check_type(json_object_get(root, field), field, JSON_TRUE, err);
}

static kiln_status read_precision(const json_t *root, const char *field, kiln_precision *precision,
                                  kiln_error *err)
{
    const json_t *name;
    KILN_TRY(kiln_recipe_member(root, field, JSON_STRING, &name, err));
    int index = kiln_name_index(kiln_precision_names, json_string_value(name));
    if (index < 0 || index == KILN_PRECISION_AUTO)
        return kiln_fail(err, KILN_ERR_INPUT, "'%s' cannot be '%s'", field,
                         json_string_value(name));
    *precision = (kiln_precision)index;
    return KILN_OK;
}

static kiln_status read_digest(const json_t *root, const char *field, kiln_digest *digest,
                               kiln_error *err)
{
    const json_t *hex;
    KILN_TRY(kiln_recipe_member(root, field, JSON_STRING, &hex, err));
    return kiln_digest_from_hex(json_string_value(hex), digest)
               ? KILN_OK
               : kiln_fail(err, KILN_ERR_INPUT, "'%s' must be a SHA-256, in hexadecimal", field);
}

/* Version 1 says only whether the job had --format qdq. */
static kiln_status read_target(const json_t *root, kiln_target *target, kiln_error *err)
{
    if (!json_object_get(root, "target") && json_object_get(root, "flat_qdq")) {
        bool is_qdq;
        KILN_TRY(read_flag(root, "flat_qdq", &is_qdq, err));
        *target = is_qdq ? KILN_TARGET_TENSORRT : KILN_TARGET_KILN;
        return KILN_OK;
    }
    const json_t *name;
    KILN_TRY(kiln_recipe_member(root, "target", JSON_STRING, &name, err));
    int index = kiln_name_index(kiln_target_names, json_string_value(name));
    if (index < 0)
        return kiln_fail(err, KILN_ERR_INPUT, "'target' cannot be '%s'", json_string_value(name));
    *target = (kiln_target)index;
    return KILN_OK;
}

static kiln_status read_plan(const json_t *root, kiln_plan *plan, kiln_error *err)
{
    const json_t *kept, *layers, *item;
    size_t i;
    KILN_TRY(read_precision(root, "between_layers", &plan->precision, err));
    KILN_TRY(read_target(root, &plan->target, err));
    KILN_TRY(kiln_recipe_member(root, "kept", JSON_ARRAY, &kept, err));
    KILN_TRY(kiln_recipe_member(root, "layers", JSON_ARRAY, &layers, err));
    json_array_foreach (kept, i, item) {
        if (!json_is_string(item))
            return kiln_fail(err, KILN_ERR_INPUT, "kept[%zu] must be a node's name, in quotes", i);
        kiln_plan_keep(plan, kiln_recipe_unpack_name(item, plan->arena));
    }
    json_array_foreach (layers, i, item)
        if (unpack_layer(item, plan, err) != KILN_OK)
            return kiln_fail_within(err, "layers[%zu]", i);
    return KILN_OK;
}

static kiln_status read_tensors(const json_t *root, kiln_recipe *recipe, kiln_error *err)
{
    const json_t *tensors, *item;
    size_t i;
    KILN_TRY(kiln_recipe_member(root, "tensors", JSON_ARRAY, &tensors, err));
    recipe->stats = json_array_size(tensors) ? kiln_stats_create() : NULL;
    json_array_foreach (tensors, i, item)
        if (kiln_recipe_unpack_tensor(item, recipe->stats, err) != KILN_OK)
            return kiln_fail_within(err, "tensors[%zu]", i);
    return KILN_OK;
}

static kiln_status read_terms(const json_t *root, kiln_recipe *recipe, kiln_error *err)
{
    const json_t *budget, *metric = json_object_get(root, "metric");
    KILN_TRY(read_precision(root, "precision", &recipe->precision, err));
    KILN_TRY(read_integer(root, "seed", INT_MIN, INT_MAX, &recipe->seed, err));
    KILN_TRY(kiln_recipe_member(root, "max_error", JSON_REAL, &budget, err));
    if ((recipe->budget = json_number_value(budget)) < 0)
        return kiln_fail(err, KILN_ERR_INPUT, "'max_error' cannot be negative");
    if (!json_is_null(metric) && (metric || recipe->version > 1)) {
        KILN_TRY(kiln_recipe_check_type(metric, "metric", JSON_STRING, err));
        recipe->metric = kiln_recipe_unpack_name(metric, recipe->plan->arena);
    }
    KILN_TRY(read_digest(root, "source", &recipe->source, err));
    KILN_TRY(read_digest(root, "samples", &recipe->samples, err));
    KILN_TRY(read_digest(root, "result", &recipe->result, err));
    recipe->split = 1;
    if (recipe->version == 1)
        return KILN_OK;
    KILN_TRY(read_flag(root, "default_budget", &recipe->has_default_budget, err));
    KILN_TRY(read_integer(root, "split", 1, LAST_SPLIT, &recipe->split, err));
    return read_digest(root, "graph", &recipe->graph, err);
}

static kiln_status unpack_recipe(const json_t *root, kiln_recipe *recipe, kiln_error *err)
{
    if (!json_object_get(root, "kiln_recipe"))
        return kiln_fail(err, KILN_ERR_INPUT, "it is not a recipe; save one with --save-recipe");
    KILN_TRY(read_integer(root, "kiln_recipe", 1, INT_MAX, &recipe->version, err));
    if (recipe->version > KILN_RECIPE_VERSION)
        return kiln_fail(err, KILN_ERR_INPUT, "it has the newer format %d; upgrade Kiln",
                         recipe->version);
    recipe->plan = kiln_plan_create(KILN_PRECISION_FP32);
    KILN_TRY(read_terms(root, recipe, err));
    KILN_TRY(read_plan(root, recipe->plan, err));
    return read_tensors(root, recipe, err);
}

kiln_status kiln_recipe_read(const char *path, kiln_recipe *recipe, kiln_error *err)
{
    char *text;
    *recipe = (kiln_recipe){0};
    KILN_TRY(kiln_text_read(path, &text, err));
    json_error_t problem;
    json_t *root = json_loads(text, JSON_REJECT_DUPLICATES, &problem);
    kiln_status status = root ? unpack_recipe(root, recipe, err)
                              : kiln_fail(err, KILN_ERR_INPUT, "line %d is not JSON: %s",
                                          problem.line, problem.text);
    json_decref(root);
    free(text);
    return status == KILN_OK ? KILN_OK : kiln_fail_within(err, "cannot read the recipe");
}

void kiln_recipe_free(kiln_recipe *recipe)
{
    kiln_plan_destroy(recipe->plan);
    kiln_stats_destroy(recipe->stats);
    *recipe = (kiln_recipe){0};
}
