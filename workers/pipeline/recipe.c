#include "workers/pipeline/recipe.h"

#include <jansson.h>
#include <math.h>
#include <openssl/evp.h>
#include <string.h>

#include "common/files.h"
#include "common/text.h"

/* Names come from the model and need not be UTF-8, which JSON demands. So they are
 * percent-encoded. */
static json_t *pack_name(const char *name)
{
    kiln_buffer text = {0};
    for (const unsigned char *at = (const unsigned char *)name; *at; at++)
        kiln_buffer_printf(&text, *at >= 0x80 || *at == '%' ? "%%%02X" : "%c", *at);
    json_t *packed = json_string(kiln_buffer_text(&text));
    kiln_buffer_free(&text);
    return packed;
}

static const char *unpack_name(const char *text, kiln_arena *arena)
{
    char *name = kiln_arena_strdup(arena, text ? text : ""), *out = name;
    for (const char *at = name; *at; out++) {
        bool escaped = at[0] == '%' && at[1] && at[2];
        *out = escaped ? (char)strtol((char[]){at[1], at[2], 0}, NULL, 16) : *at;
        at += escaped ? 3 : 1;
    }
    *out = '\0';
    return name;
}

static json_t *pack_floats(const void *floats, size_t count)
{
    size_t size_bytes = count * sizeof(float);
    unsigned char *text = kiln_alloc(KILN_CEIL_DIV(size_bytes, 3) * 4 + 1, 1);
    EVP_EncodeBlock(text, floats, (int)size_bytes);
    json_t *packed = json_string((const char *)text);
    free(text);
    return packed;
}

/* NULL unless `text` holds exactly `count` finite floats. */
static float *unpack_floats(const char *text, size_t count, kiln_arena *arena)
{
    size_t length = strlen(text);
    if (count > length || length > INT32_MAX ||
        length != KILN_CEIL_DIV(count * sizeof(float), 3) * 4)
        return NULL;
    float *floats = kiln_arena_alloc(arena, count + 1, sizeof *floats);
    if (EVP_DecodeBlock((unsigned char *)floats, (const unsigned char *)text, (int)length) < 0)
        return NULL;
    for (size_t i = 0; i < count; i++)
        if (!isfinite(floats[i]))
            return NULL;
    return floats;
}

static json_t *pack_layer(const kiln_plan_entry *entry)
{
    const kiln_choice *c = &entry->choice;
    return json_pack(
        "{s:o, s:{s:s, s:b, s:s, s:s, s:s, s:b, s:f, s:b, s:b, s:b, s:i, s:[ii]}}", "name",
        pack_name(entry->layer), "choice", "precision", kiln_precision_names[c->precision],
        "weight_only", c->weight_only, "scaling", kiln_scaling_names[c->scaling], "grain",
        kiln_granularity_names[c->granularity], "calibration",
        kiln_calibration_names[c->calibration], "wide", c->full_range, "smoothing",
        (double)c->smoothing, "correct_bias", c->correct_bias, "compensate", c->compensate,
        "ties_away", c->ties_away, "rotation", c->rotation, "bounds", c->bound_min, c->bound_max);
}

static kiln_status unpack_choice(const char *field, const char *const names[], const char *text,
                                 int *index, kiln_error *err)
{
    if ((*index = kiln_name_index(names, text)) < 0)
        return kiln_fail(err, KILN_ERR_INPUT, "'%s' cannot be '%s'", field, text);
    return KILN_OK;
}

static kiln_status unpack_layer(json_t *packed, kiln_plan *plan, kiln_error *err)
{
    const char *name, *precision, *scaling, *granularity, *calibration;
    int weight_only, wide, correct_bias, compensate, ties_away, rotation, low, high;
    double smoothing;
    json_error_t problem;
    if (json_unpack_ex(packed, &problem, 0,
                       "{s:s, s:{s:s, s:b, s:s, s:s, s:s, s:b, s:F, s:b, s:b, s:b, s:i, s:[ii]}}",
                       "name", &name, "choice", "precision", &precision, "weight_only",
                       &weight_only, "scaling", &scaling, "grain", &granularity, "calibration",
                       &calibration, "wide", &wide, "smoothing", &smoothing, "correct_bias",
                       &correct_bias, "compensate", &compensate, "ties_away", &ties_away,
                       "rotation", &rotation, "bounds", &low, &high) != 0)
        return kiln_fail(err, KILN_ERR_INPUT, "%s", problem.text);
    int named[4];
    KILN_TRY(unpack_choice("precision", kiln_precision_names, precision, &named[0], err));
    KILN_TRY(unpack_choice("scaling", kiln_scaling_names, scaling, &named[1], err));
    KILN_TRY(unpack_choice("grain", kiln_granularity_names, granularity, &named[2], err));
    KILN_TRY(unpack_choice("calibration", kiln_calibration_names, calibration, &named[3], err));
    if (named[0] == KILN_PRECISION_AUTO)
        return kiln_fail(err, KILN_ERR_INPUT, "'precision' cannot be 'auto'");
    if (smoothing < 0 || smoothing > 1)
        return kiln_fail(err, KILN_ERR_INPUT, "'smoothing' must be from 0 to 1");
    if (low < INT8_MIN || low > 0 || high < 0 || high > INT8_MAX)
        return kiln_fail(err, KILN_ERR_INPUT, "'bounds' must be from -128 to 0, and from 0 to 127");
    kiln_plan_set(plan, unpack_name(name, plan->arena),
                  (kiln_choice){.precision = (kiln_precision)named[0],
                                .weight_only = weight_only,
                                .scaling = (kiln_scaling)named[1],
                                .granularity = (kiln_granularity)named[2],
                                .calibration = (kiln_calibration)named[3],
                                .full_range = wide,
                                .smoothing = (float)smoothing,
                                .correct_bias = correct_bias,
                                .compensate = compensate,
                                .rotation = rotation,
                                .ties_away = ties_away,
                                .bound_min = low,
                                .bound_max = high});
    return KILN_OK;
}

static json_t *pack_tensor(const kiln_tensor_stats *t)
{
    json_t *dims = json_array();
    for (int i = 0; i < t->rank; i++)
        json_array_append_new(dims, json_integer(t->dims[i]));
    json_t *packed =
        json_pack("{s:o, s:f, s:o, s:b, s:f, s:o}", "name", pack_name(t->name), "elements",
                  t->elements_per_sample, "dims", dims, "non_finite", t->has_non_finite, "rms",
                  t->rms, "ranges", pack_floats(t->ranges, 2 * KILN_CALIBRATION_COUNT));
    size_t count = t->channel_count;
    if (count)
        json_object_set_new(packed, "channels",
                            json_pack("{s:i, s:I, s:o, s:o, s:o, s:o}", "axis", t->channel_axis,
                                      "count", (json_int_t)count, "min",
                                      pack_floats(t->channel_min, count), "max",
                                      pack_floats(t->channel_max, count), "mean",
                                      pack_floats(t->channel_mean, count), "rms",
                                      pack_floats(t->channel_rms, count)));
    return packed;
}

static bool unpack_channels(json_t *packed, kiln_tensor_stats *t, kiln_arena *arena)
{
    const char *min, *max, *mean, *rms;
    json_int_t count;
    if (json_unpack(packed, "{s:i, s:I, s:s, s:s, s:s, s:s}", "axis", &t->channel_axis, "count",
                    &count, "min", &min, "max", &max, "mean", &mean, "rms", &rms) != 0)
        return false;
    t->channel_count = (size_t)count;
    t->channel_min = unpack_floats(min, t->channel_count, arena);
    t->channel_max = unpack_floats(max, t->channel_count, arena);
    t->channel_mean = unpack_floats(mean, t->channel_count, arena);
    t->channel_rms = unpack_floats(rms, t->channel_count, arena);
    return t->channel_min && t->channel_max && t->channel_mean && t->channel_rms;
}

static bool unpack_tensor(json_t *packed, kiln_stats *stats)
{
    const char *name, *text;
    double elements, rms;
    int non_finite;
    json_t *dims, *channels = NULL;
    if (json_unpack(packed, "{s:s, s:F, s:o, s:b, s:F, s:s, s?o}", "name", &name, "elements",
                    &elements, "dims", &dims, "non_finite", &non_finite, "rms", &rms, "ranges",
                    &text, "channels", &channels) != 0)
        return false;
    const float *ranges = unpack_floats(text, 2 * KILN_CALIBRATION_COUNT, stats->arena);
    if (!ranges || json_array_size(dims) > KILN_MAX_RANK)
        return false;

    kiln_tensor_stats *t = kiln_stats_request(stats, unpack_name(name, stats->arena), 0, 0);
    t->call_count = 1;
    t->elements_per_sample = elements;
    t->has_non_finite = non_finite;
    t->rms = rms;
    memcpy(t->ranges, ranges, sizeof t->ranges);
    t->rank = (int)json_array_size(dims);
    for (int i = 0; i < t->rank; i++)
        t->dims[i] = json_integer_value(json_array_get(dims, (size_t)i));
    return !channels || unpack_channels(channels, t, stats->arena);
}

kiln_status kiln_recipe_write(const kiln_recipe *recipe, const char *path, kiln_error *err)
{
    json_t *kept = json_array(), *layers = json_array(), *tensors = json_array();
    KILN_EACH (node, recipe->plan->kept_nodes)
        json_array_append_new(kept, pack_name(*node));
    KILN_EACH (entry, recipe->plan->entries)
        json_array_append_new(layers, pack_layer(entry));
    KILN_EACH (tensor, recipe->stats->tensors)
        if ((*tensor)->call_count)
            json_array_append_new(tensors, pack_tensor(*tensor));

    json_t *root = json_pack(
        "{s:i, s:s, s:f, s:i, s:s, s:s, s:s, s:s, s:b, s:o, s:o, s:o}", "kiln_recipe",
        KILN_RECIPE_VERSION, "precision", kiln_precision_names[recipe->precision], "max_error",
        recipe->budget, "seed", recipe->seed, "source", kiln_digest_to_hex(&recipe->source).text,
        "samples", kiln_digest_to_hex(&recipe->samples).text, "result",
        kiln_digest_to_hex(&recipe->result).text, "between_layers",
        kiln_precision_names[recipe->plan->precision], "flat_qdq", recipe->plan->flat_qdq, "kept",
        kept, "layers", layers, "tensors", tensors);
    char *text = json_dumps(root, JSON_INDENT(1));
    kiln_status status =
        text ? kiln_file_write(path, (kiln_bytes){(const uint8_t *)text, strlen(text)}, err)
             : kiln_fail(err, KILN_ERR_INTERNAL, "the recipe has no JSON form");
    free(text);
    json_decref(root);
    return status;
}

static kiln_status unpack_lists(json_t *kept, json_t *layers, json_t *tensors, kiln_recipe *recipe,
                                kiln_error *err)
{
    for (size_t i = 0; i < json_array_size(kept); i++)
        kiln_plan_keep(recipe->plan, unpack_name(json_string_value(json_array_get(kept, i)),
                                                 recipe->plan->arena));
    for (size_t i = 0; i < json_array_size(layers); i++)
        if (unpack_layer(json_array_get(layers, i), recipe->plan, err) != KILN_OK)
            return kiln_fail_within(err, "layers[%zu]", i);
    for (size_t i = 0; i < json_array_size(tensors); i++)
        if (!unpack_tensor(json_array_get(tensors, i), recipe->stats))
            return kiln_fail(err, KILN_ERR_INPUT, "tensors[%zu] has a missing or wrong field", i);
    return KILN_OK;
}

static kiln_status unpack_recipe(json_t *root, kiln_recipe *recipe, kiln_error *err)
{
    const json_t *stated = json_object_get(root, "kiln_recipe");
    json_int_t version = json_integer_value(stated);
    if (stated && !json_is_integer(stated))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "'kiln_recipe' must be an integer, with no point or quotes");
    if (version < 1)
        return kiln_fail(err, KILN_ERR_INPUT, "it is not a recipe; save one with --save-recipe");
    if (version > KILN_RECIPE_VERSION)
        return kiln_fail(err, KILN_ERR_INPUT, "it has the newer format %lld; upgrade Kiln",
                         version);

    const char *precision, *source, *samples, *result, *between;
    int flat_qdq;
    json_t *kept, *layers, *tensors;
    json_error_t problem;
    if (json_unpack_ex(root, &problem, 0, "{s:s, s:F, s:i, s:s, s:s, s:s, s:s, s:b, s:o, s:o, s:o}",
                       "precision", &precision, "max_error", &recipe->budget, "seed", &recipe->seed,
                       "source", &source, "samples", &samples, "result", &result, "between_layers",
                       &between, "flat_qdq", &flat_qdq, "kept", &kept, "layers", &layers, "tensors",
                       &tensors) != 0)
        return kiln_fail(err, KILN_ERR_INPUT, "%s", problem.text);

    int job_precision = kiln_name_index(kiln_precision_names, precision);
    int between_precision = kiln_name_index(kiln_precision_names, between);
    if (job_precision < 0 || between_precision < 0 || recipe->budget < 0 ||
        !kiln_digest_from_hex(source, &recipe->source) ||
        !kiln_digest_from_hex(samples, &recipe->samples) ||
        !kiln_digest_from_hex(result, &recipe->result))
        return kiln_fail(err, KILN_ERR_INPUT, "a precision, a hash or max_error is wrong");
    recipe->precision = (kiln_precision)job_precision;
    recipe->plan = kiln_plan_create((kiln_precision)between_precision);
    recipe->plan->flat_qdq = flat_qdq;
    recipe->stats = kiln_stats_create();
    return unpack_lists(kept, layers, tensors, recipe, err);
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

bool kiln_recipe_needs_samples(const kiln_recipe *recipe)
{
    KILN_EACH (entry, recipe->plan->entries)
        if (entry->choice.compensate)
            return true;
    return false;
}
