/* The options that a recipe settles. */
#include <stdio.h>
#include <string.h>

#include "clients/jobs.h"
#include "common/files.h"
#include "common/text.h"

static json_t *read_recipe(const char *path)
{
    kiln_bytes content;
    if (kiln_file_map(path, &content, &(kiln_error){0}) != KILN_OK)
        return NULL;
    kiln_bytes text = kiln_text_skip_mark(content);
    json_t *recipe = json_loadb((const char *)text.data, text.size_bytes, 0, NULL);
    kiln_file_unmap(&content);
    return recipe;
}

static kiln_status refuse(const json_t *given, const char *name, const char *settled,
                          kiln_error *err)
{
    return kiln_fail(err, KILN_ERR_USAGE,
                     "--%s %s does not go with a recipe whose %s is %s; leave out one or the other",
                     name, kiln_field_text(given, name), name, settled);
}

static kiln_status follow_target(kiln_job_options *options, const json_t *given,
                                 const json_t *recipe, kiln_error *err)
{
    int target = kiln_name_index(kiln_target_names, kiln_field_text(recipe, "target"));
    if (target < 0)
        target = kiln_field_flag(recipe, "flat_qdq") ? KILN_TARGET_TENSORRT : KILN_TARGET_KILN;
    const char *flag = json_object_get(given, "target") ? "target" : "format";
    if (json_object_get(given, flag) && (kiln_target)target != options->target)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "--%s %s does not go with a recipe whose target is %s; leave out one or "
                         "the other",
                         flag, kiln_field_text(given, flag), kiln_target_names[target]);
    options->target = (kiln_target)target;
    return KILN_OK;
}

static kiln_status follow(kiln_job_options *options, const json_t *given, const json_t *recipe,
                          kiln_error *err)
{
    const char *precision = kiln_field_text(recipe, "precision");
    const char *asked = kiln_field_text(given, "precision");
    int index = kiln_name_index(kiln_precision_names, precision);
    if (index < 0)
        return KILN_OK;
    if (*asked && strcmp(asked, "auto") != 0 && strcmp(asked, precision) != 0)
        return refuse(given, "precision", precision, err);
    options->precision = (kiln_precision)index;

    const json_t *seed = json_object_get(recipe, "seed");
    if (json_object_get(given, "seed") && json_is_integer(seed) &&
        json_integer_value(seed) != options->seed) {
        char digits[32];
        snprintf(digits, sizeof digits, "%lld", json_integer_value(seed));
        return refuse(given, "seed", digits, err);
    }
    return follow_target(options, given, recipe, err);
}

kiln_status kiln_job_options_follow_recipe(kiln_job_options *options, const json_t *given,
                                           const char *recipe_path, kiln_error *err)
{
    json_t *recipe = read_recipe(recipe_path);
    kiln_status status = follow(options, given, recipe, err);
    json_decref(recipe);
    return status;
}
