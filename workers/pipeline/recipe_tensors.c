/* The statistics in a recipe. */
#include <math.h>
#include <openssl/evp.h>
#include <string.h>

#include "workers/pipeline/recipe_json.h"

static json_t *pack_floats(const void *floats, size_t count)
{
    size_t size_bytes = count * sizeof(float);
    unsigned char *text = kiln_alloc(KILN_CEIL_DIV(size_bytes, 3) * 4 + 1, 1);
    EVP_EncodeBlock(text, floats, (int)size_bytes);
    json_t *packed = json_string((const char *)text);
    free(text);
    return packed;
}

static kiln_status unpack_floats(const json_t *object, const char *field, size_t count,
                                 kiln_arena *arena, float **floats, kiln_error *err)
{
    const json_t *text;
    KILN_TRY(kiln_recipe_member(object, field, JSON_STRING, &text, err));
    size_t length = json_string_length(text);
    bool fits = count <= length && length <= INT32_MAX &&
                length == KILN_CEIL_DIV(count * sizeof(float), 3) * 4;
    *floats = kiln_arena_alloc(arena, fits ? count + 1 : 1, sizeof **floats);
    fits =
        fits && EVP_DecodeBlock((unsigned char *)*floats,
                                (const unsigned char *)json_string_value(text), (int)length) >= 0;
    for (size_t i = 0; fits && i < count; i++)
        fits = isfinite((*floats)[i]);
    return fits ? KILN_OK
                : kiln_fail(err, KILN_ERR_INPUT, "'%s' must hold %zu finite floats", field, count);
}

json_t *kiln_recipe_pack_tensor(const kiln_tensor_stats *t)
{
    json_t *dims = json_array();
    for (int i = 0; i < t->rank; i++)
        json_array_append_new(dims, json_integer(t->dims[i]));
    json_t *packed =
        json_pack("{s:o, s:f, s:o, s:b, s:f, s:o}", "name", kiln_recipe_pack_name(t->name),
                  "elements", t->elements_per_sample, "dims", dims, "non_finite", t->has_non_finite,
                  "rms", t->rms, "ranges", pack_floats(t->ranges, 2 * KILN_CALIBRATION_COUNT));
    size_t count = t->channel_count;
    if (!count)
        return packed;
    json_t *channels = json_pack("{s:i, s:I, s:o, s:o}", "axis", t->channel_axis, "count",
                                 (json_int_t)count, "mean", pack_floats(t->channel_mean, count),
                                 "rms", pack_floats(t->channel_rms, count));
    if (kiln_recipe_keeps_extremes(t)) {
        json_object_set_new(channels, "min", pack_floats(t->channel_min, count));
        json_object_set_new(channels, "max", pack_floats(t->channel_max, count));
    }
    json_object_set_new(packed, "channels", channels);
    return packed;
}

static kiln_status unpack_channels(const json_t *packed, kiln_tensor_stats *t, kiln_arena *arena,
                                   kiln_error *err)
{
    const json_t *axis, *stated;
    KILN_TRY(kiln_recipe_check_type(packed, "channels", JSON_OBJECT, err));
    KILN_TRY(kiln_recipe_member(packed, "axis", JSON_INTEGER, &axis, err));
    KILN_TRY(kiln_recipe_member(packed, "count", JSON_INTEGER, &stated, err));
    size_t count = t->channel_count = (size_t)json_integer_value(stated);
    t->channel_axis = (int)json_integer_value(axis);
    KILN_TRY(unpack_floats(packed, "mean", count, arena, &t->channel_mean, err));
    KILN_TRY(unpack_floats(packed, "rms", count, arena, &t->channel_rms, err));
    if (!json_object_get(packed, "min") && !kiln_recipe_keeps_extremes(t)) {
        t->channel_min = t->channel_max = kiln_arena_alloc(arena, count, sizeof(float));
        return KILN_OK;
    }
    KILN_TRY(unpack_floats(packed, "min", count, arena, &t->channel_min, err));
    return unpack_floats(packed, "max", count, arena, &t->channel_max, err);
}

kiln_status kiln_recipe_unpack_tensor(const json_t *packed, kiln_stats *stats, kiln_error *err)
{
    const json_t *name, *elements, *dims, *non_finite, *rms;
    float *ranges;
    KILN_TRY(kiln_recipe_member(packed, "name", JSON_STRING, &name, err));
    KILN_TRY(kiln_recipe_member(packed, "elements", JSON_REAL, &elements, err));
    KILN_TRY(kiln_recipe_member(packed, "dims", JSON_ARRAY, &dims, err));
    KILN_TRY(kiln_recipe_member(packed, "non_finite", JSON_TRUE, &non_finite, err));
    KILN_TRY(kiln_recipe_member(packed, "rms", JSON_REAL, &rms, err));
    KILN_TRY(
        unpack_floats(packed, "ranges", 2 * KILN_CALIBRATION_COUNT, stats->arena, &ranges, err));
    if (json_array_size(dims) > KILN_MAX_RANK)
        return kiln_fail(err, KILN_ERR_INPUT, "'dims' has more than %d axes", KILN_MAX_RANK);

    kiln_tensor_stats *t =
        kiln_stats_request(stats, kiln_recipe_unpack_name(name, stats->arena), 0, 0);
    t->call_count = 1;
    t->elements_per_sample = json_number_value(elements);
    t->has_non_finite = json_is_true(non_finite);
    t->rms = json_number_value(rms);
    memcpy(t->ranges, ranges, sizeof t->ranges);
    t->rank = (int)json_array_size(dims);
    for (int i = 0; i < t->rank; i++)
        t->dims[i] = json_integer_value(json_array_get(dims, (size_t)i));
    const json_t *channels = json_object_get(packed, "channels");
    return channels ? unpack_channels(channels, t, stats->arena, err) : KILN_OK;
}
