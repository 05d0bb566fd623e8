/* Polygraphy's JSON: a feed or a list of them, each array a NumPy file in base64. Lists are walked
 * here and only their elements are parsed, so that one feed is in memory at a time. */
#include <ctype.h>
#include <jansson.h>
#include <limits.h>
#include <openssl/evp.h>
#include <string.h>

#include "common/text.h"
#include "verify/samples/array.h"

static kiln_status add_array(kiln_arrays *arrays, const char *name, const json_t *value,
                             kiln_error *err)
{
    const json_t *text = json_object_get(value, "array");
    size_t length = json_string_length(text);
    if (!length || length > INT_MAX)
        return kiln_fail(
            err, KILN_ERR_INPUT,
            "it is not an array as Polygraphy saves one; use its --save-inputs, or numpy.savez");

    const char *base64 = json_string_value(text);
    uint8_t *data = kiln_arena_alloc(arrays->arena, length, 1);
    int decoded = EVP_DecodeBlock(data, (const uint8_t *)base64, (int)length);
    if (decoded < 3)
        return kiln_fail(err, KILN_ERR_INPUT, "its base64 is damaged");
    int padding = (base64[length - 1] == '=') + (base64[length - 2] == '=');
    return kiln_arrays_add_npy(arrays, name, (kiln_bytes){data, (size_t)(decoded - padding)}, err);
}

static void advance(kiln_bytes *rest, size_t size_bytes)
{
    *rest = (kiln_bytes){rest->data + size_bytes, rest->size_bytes - size_bytes};
}

/* Moves to the next feed, or to the end. */
static void skip_punctuation(kiln_json_feeds *feeds)
{
    for (kiln_bytes *rest = &feeds->rest; (*rest = kiln_text_skip_mark(*rest)).size_bytes;
         advance(rest, 1)) {
        uint8_t next = rest->data[0];
        if (next == (feeds->is_in_list ? ']' : '['))
            feeds->is_in_list = !feeds->is_in_list;
        else if (next != ',' && !isspace(next))
            return;
    }
}

kiln_status kiln_arrays_add_json_feed(kiln_arrays *arrays, kiln_json_feeds *feeds, bool *is_over,
                                      kiln_error *err)
{
    skip_punctuation(feeds);
    kiln_bytes *rest = &feeds->rest;
    *is_over = !rest->size_bytes;
    if (*is_over)
        return feeds->is_in_list ? kiln_fail(err, KILN_ERR_INPUT, "the list of feeds is cut short")
                                 : KILN_OK;
    if (rest->data[0] != '{')
        return kiln_fail(err, KILN_ERR_INPUT, "it is not a JSON object of named arrays");

    json_error_t error;
    json_t *feed = json_loadb((const char *)rest->data, KILN_MIN(rest->size_bytes, (size_t)INT_MAX),
                              JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &error);
    if (!feed)
        return kiln_fail(err, KILN_ERR_INPUT, "it is not JSON, or is cut short: %s", error.text);
    advance(rest, (size_t)error.position);

    kiln_status status = KILN_OK;
    const char *name;
    json_t *value;
    json_object_foreach (feed, name, value) {
        if (status == KILN_OK && add_array(arrays, name, value, err) != KILN_OK)
            status = kiln_fail_within(err, "array '%s'", name);
    }
    json_decref(feed);
    return status;
}
