/* The runtime's messages name the source line and the C++ function that raised them, which can be
 * several times as long as the cause. */
#include <ctype.h>
#include <string.h>

#include "verify/ort/runtime.h"

/* Past "/folder/file.cc:12 ", or NULL if `text` does not start so. */
static const char *skip_source_line(const char *text)
{
    const char *colon = text + strcspn(text, " :");
    if (*colon != ':' || !isdigit((unsigned char)colon[1]))
        return NULL;
    const char *end = colon + 1 + strspn(colon + 1, "0123456789");
    const char *dot = memrchr(text, '.', (size_t)(colon - text));
    bool is_source =
        dot && (!strncmp(dot, ".cc:", 4) || !strncmp(dot, ".h:", 3) || !strncmp(dot, ".cpp:", 5));
    return is_source && *end == ' ' ? end + 1 : NULL;
}

/* Past the next space that lies outside all brackets. */
static const char *skip_word(const char *text)
{
    for (int depth = 0; *text && (depth > 0 || *text != ' '); text++)
        depth += (*text == '(' || *text == '[') - (*text == ')' || *text == ']');
    return text + (*text == ' ');
}

static const char *skip_signature(const char *text)
{
    const char *arguments = strchr(text, '('), *scope = strstr(text, "::");
    if (!arguments || !scope || scope > arguments)
        return text;
    text = skip_word(arguments);
    while (!strncmp(text, "const ", 6) || !strncmp(text, "[with ", 6))
        text = skip_word(text);
    return text;
}

void kiln_runtime_append_cause(kiln_buffer *cause, const char *message)
{
    const char *failed = strstr(message, " failed:");
    if (failed && strncmp(message, "Load model from ", 16) == 0)
        message = failed + strlen(" failed:");
    for (const char *at = message; *at;) {
        const char *after = at == message || at[-1] == ' ' ? skip_source_line(at) : NULL;
        if (after)
            at = skip_signature(after);
        else if (at[strspn(at, " \n")])
            kiln_buffer_append(cause, at++, 1);
        else
            break;
    }
}
