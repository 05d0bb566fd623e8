/* What the parts of a recipe's format share. */
#ifndef KILN_WORKERS_PIPELINE_RECIPE_JSON_H
#define KILN_WORKERS_PIPELINE_RECIPE_JSON_H

#include <jansson.h>

#include "workers/pipeline/recipe.h"

/* Names come from the model and need not be UTF-8, which JSON demands. So they are
 * percent-encoded. */
json_t *kiln_recipe_pack_name(const char *name);
const char *kiln_recipe_unpack_name(const json_t *text, kiln_arena *arena);

/* JSON_REAL takes any number, and JSON_TRUE false too. A failure names `field`. */
kiln_status kiln_recipe_check_type(const json_t *value, const char *field, json_type type,
                                   kiln_error *err);
kiln_status kiln_recipe_member(const json_t *object, const char *field, json_type type,
                               const json_t **value, kiln_error *err);

/* recipe_tensors.c */
json_t *kiln_recipe_pack_tensor(const kiln_tensor_stats *t);
kiln_status kiln_recipe_unpack_tensor(const json_t *packed, kiln_stats *stats, kiln_error *err);

#endif
