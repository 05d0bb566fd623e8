/* Finds a function in a serialised model. The runtime does not show a provider the bodies, and a
 * provider may link no protobuf library, so this steps over two levels of fields by itself. It
 * touches none of the weights' pages. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/fingerprint.h"
#include "kernels/provider/glue.h"

enum { MODEL_FUNCTIONS = 25, FUNCTION_NAME = 1, FUNCTION_DOMAIN = 10 };
enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };

static bool take_varint(kiln_bytes *rest, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && rest->size_bytes; shift += 7) {
        uint8_t byte = *rest->data++;
        rest->size_bytes--;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* Moves past the next length-delimited field `number`. False at the end, or at damage. */
static bool take_field(kiln_bytes *rest, uint64_t number, kiln_bytes *field)
{
    uint64_t tag, ignored;
    while (take_varint(rest, &tag)) {
        uint64_t wire = tag & 7, size = wire == WIRE_64_BITS ? 8 : wire == WIRE_32_BITS ? 4 : 0;
        bool is_known = size || (wire == WIRE_VARINT && take_varint(rest, &ignored)) ||
                        (wire == WIRE_BYTES && take_varint(rest, &size));
        if (!is_known || size > rest->size_bytes)
            return false;
        *field = (kiln_bytes){rest->data, size};
        *rest = (kiln_bytes){rest->data + size, rest->size_bytes - size};
        if (wire == WIRE_BYTES && tag >> 3 == number)
            return true;
    }
    return false;
}

static bool has_text(kiln_bytes message, uint64_t number, const char *text)
{
    kiln_bytes field;
    while (take_field(&message, number, &field))
        if (field.size_bytes == strlen(text) && memcmp(field.data, text, field.size_bytes) == 0)
            return true;
    return false;
}

bool kiln_model_has_body(kiln_bytes model, const char *name, const char *body)
{
    bool found = false;
    kiln_bytes function;
    while (take_field(&model, MODEL_FUNCTIONS, &function)) {
        if (!has_text(function, FUNCTION_NAME, name) ||
            !has_text(function, FUNCTION_DOMAIN, KILN_OP_DOMAIN))
            continue;
        char text[KILN_BODY_TEXT_BYTES];
        snprintf(text, sizeof text, "%016" PRIx64,
                 kiln_fingerprint(function.data, function.size_bytes));
        if (strcmp(text, body) != 0)
            return false;
        found = true;
    }
    return found;
}
