/* Replaces the value of one field, wherever in the input some JSON stands. */
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include "fuzz/target.h"

int64_t fuzz_awkward_integer(kiln_random *random)
{
    if (kiln_random_below(random, 3))
        return (int64_t)kiln_random_below(random, 14) - 4;
    static const int bits[] = {5, 7, 8, 16, 31, 32, 40, 61, 62, 63};
    uint64_t power = (uint64_t)1 << bits[kiln_random_below(random, KILN_COUNT(bits))];
    uint64_t near = power + kiln_random_below(random, 3) - 1;
    return (int64_t)(kiln_random_below(random, 4) ? near : -near);
}

/* Empty if the colon that it picks has no value after it. */
static kiln_bytes pick_value(kiln_bytes input, kiln_random *random)
{
    const uint8_t *end = input.data + input.size_bytes, *start = end;
    size_t seen = 0;
    for (const uint8_t *at = input.data; (at = memchr(at, ':', (size_t)(end - at))); at++)
        if (kiln_random_below(random, ++seen) == 0)
            start = at + 1;
    json_error_t where;
    json_t *value = json_loadb((const char *)start, (size_t)(end - start),
                               JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &where);
    kiln_bytes found = {start, value ? (size_t)where.position : 0};
    json_decref(value);
    return found;
}

static void append_value(kiln_bytes input, kiln_random *random, kiln_buffer *text)
{
    static const char *const values[] = {
        "null",   "true",    "false",    "[]",      "{}",       "[0,0]",     "[null]",
        "0.5",    "1e308",   "-1e308",   "1e-320",  "\"\"",     "\"..\"",    "\"%s%n\"",
        "\"-1\"", "\"nan\"", "\"int8\"", "\"fp8\"", "\"fp16\"", "\"int16\"", "\"static\"",
    };
    kiln_bytes other = pick_value(input, random);
    switch (kiln_random_below(random, 7)) {
    case 0:
    case 1:
        kiln_buffer_printf(text, "%" PRId64, fuzz_awkward_integer(random));
        break;
    case 2:
        kiln_buffer_printf(text, "\"%" PRId64 "\"", fuzz_awkward_integer(random));
        break;
    case 3: /* Long enough to be cut, and then in the middle of a character. */
        kiln_buffer_printf(text, "\"");
        for (size_t count = kiln_random_below(random, 400); count > 0; count--)
            kiln_buffer_printf(text, "\xE7\xAA\x91");
        kiln_buffer_printf(text, "\"");
        break;
    case 4:
        kiln_buffer_append(text, other.data, other.size_bytes);
        break;
    default:
        kiln_buffer_printf(text, "%s", values[kiln_random_below(random, KILN_COUNT(values))]);
    }
}

void fuzz_mutate_json(kiln_bytes input, kiln_random *random, kiln_buffer *changed)
{
    kiln_bytes old = pick_value(input, random);
    if (!old.size_bytes)
        return;
    size_t start = (size_t)(old.data - input.data), end = start + old.size_bytes;
    kiln_buffer_append(changed, input.data, start);
    append_value(input, random, changed);
    kiln_buffer_append(changed, input.data + end, input.size_bytes - end);
}
