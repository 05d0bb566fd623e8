#include "verify/samples/inputs.h"

#include <ctype.h>
#include <string.h>

#include "passes/onnx.h"

bool kiln_input_accepts(const kiln_input *input, const kiln_tensor *tensor)
{
    const kiln_tensor *form = &input->form;
    if (form->rank >= 0 && form->rank != tensor->rank)
        return false;
    for (int axis = 0; axis < form->rank; axis++)
        if (form->dims[axis] >= 0 && form->dims[axis] != tensor->dims[axis])
            return false;
    return true;
}

/* The length of "NAME:" or "'NAME':" if `text` starts so, or 0. */
static size_t label_length(const kiln_input *input, const char *text)
{
    size_t length = strlen(input->value->name), quotes = *text == '\'' || *text == '"';
    if (strncmp(text + quotes, input->value->name, length) != 0 ||
        (quotes && text[1 + length] != *text))
        return 0;
    length += 2 * quotes;
    return text[length] == ':' ? length + 1 : 0;
}

/* The input whose label starts `text`. Names may hold colons, so the longest wins. */
static kiln_input *named_input(const kiln_inputs *inputs, const char *text)
{
    kiln_input *best = NULL;
    KILN_EACH (input, *inputs)
        if (label_length(input, text) > (best ? label_length(best, text) : 0))
            best = input;
    return best;
}

/* Reads [1,3,8], (1,3,8), 1x3x8 or 1,3,8, where a size may be a range such as 1..8. Returns what
 * follows, or NULL. */
static const char *parse_dims(const kiln_inputs *inputs, const char *text, kiln_input *stated)
{
    kiln_tensor *shape = &stated->form;
    text += strspn(text, " ");
    int closing = *text == '[' ? ']' : *text == '(' ? ')' : 0;
    if (closing)
        text += 1 + strspn(text + 1, " ");
    while (isdigit((unsigned char)*text) && shape->rank < KILN_MAX_RANK) {
        char *end;
        kiln_size_range *range = &stated->ranges[shape->rank];
        range->least = range->most = strtoll(text, &end, 10);
        if (strncmp(end, "..", 2) == 0 && isdigit((unsigned char)end[2]))
            range->most = strtoll(end + 2, &end, 10);
        if (range->most < range->least)
            return NULL;
        shape->dims[shape->rank++] = range->most > range->least ? -1 : range->least;
        text = end + (closing ? strspn(end, ", ") : *end == 'x' || *end == 'X' || *end == ',');
        if (!closing && named_input(inputs, text))
            return text;
    }
    if (closing)
        return *text == closing ? text + 1 : NULL;
    return shape->rank && (!*text || strchr(" ;", *text) || text[-1] == ',') ? text : NULL;
}

static kiln_status fail_unknown_input(const kiln_inputs *inputs, const char *text, kiln_error *err)
{
    kiln_buffer names = {0};
    KILN_EACH (input, *inputs)
        kiln_buffer_printf(&names, "%s'%s'", names.size_bytes ? ", " : "", input->value->name);
    kiln_fail(err, KILN_ERR_USAGE, "--input-shapes: '%s' names no input; the model has %s", text,
              kiln_buffer_text(&names));
    kiln_buffer_free(&names);
    return err->status;
}

static kiln_status apply_shapes(kiln_inputs *inputs, const char *text, kiln_error *err)
{
    while (*(text += strspn(text, " ,;"))) {
        kiln_input *input = named_input(inputs, text);
        const char *dims = input ? text + label_length(input, text) : text;
        if (!input && inputs->count == 1 && !strchr(text, ':'))
            input = inputs->items;
        if (!input)
            return fail_unknown_input(inputs, text, err);

        kiln_input stated = *input;
        stated.form.rank = 0;
        const char *next = parse_dims(inputs, dims, &stated);
        if (!next)
            return kiln_fail(err, KILN_ERR_USAGE,
                             "--input-shapes: cannot read '%s'; write x:[1,3,224,224], "
                             "x:1x3x224x224 or x:1,3,224,224, and a range as 1..8",
                             text);
        if (!kiln_input_accepts(input, &stated.form))
            return kiln_fail(
                err, KILN_ERR_USAGE, "--input-shapes gives %s for '%s', but the model takes %s",
                kiln_dims_text(stated.form.dims, stated.form.rank).text, input->value->name,
                kiln_dims_text(input->form.dims, input->form.rank).text);
        *input = stated;
        text = next;
    }
    return KILN_OK;
}

kiln_tensor kiln_value_form(const kiln_value *value)
{
    kiln_tensor form = {.dtype = value->type.dtype, .rank = value->type.rank};
    for (int axis = 0; axis < form.rank; axis++)
        form.dims[axis] = KILN_MAX(value->type.dims[axis].size, -1);
    return form;
}

kiln_status kiln_inputs_list(const kiln_model *model, const char *shapes, kiln_inputs *inputs,
                             kiln_error *err)
{
    *inputs = (kiln_inputs){0};
    KILN_EACH (slot, model->graph->inputs) {
        const kiln_value *value = *slot;
        if (kiln_input_has_default(value))
            continue;
        kiln_input input = {value, kiln_value_form(value),
                            .is_encoded = !kiln_dtype_size(value->type.dtype)};
        if (input.is_encoded)
            input.form = (kiln_tensor){.dtype = KILN_UINT8, .rank = 1, .dims = {-1}};
        KILN_PUSH(*inputs, input);
    }
    return shapes ? apply_shapes(inputs, shapes, err) : KILN_OK;
}

kiln_inputs kiln_inputs_list_optional(const kiln_model *model, kiln_arena *arena)
{
    kiln_inputs inputs = {0};
    KILN_EACH (slot, model->graph->inputs) {
        if (!(*slot)->constant)
            continue;
        kiln_value *value = kiln_arena_copy(arena, *slot, 1, sizeof *value);
        kiln_input_unfreeze(value);
        KILN_ARENA_PUSH(arena, inputs,
                        (kiln_input){.value = value, .form = kiln_value_form(value)});
    }
    return inputs;
}

const kiln_input *kiln_inputs_find(const kiln_inputs *inputs, const char *name)
{
    KILN_EACH (input, *inputs)
        if (strcmp(input->value->name, name) == 0)
            return input;
    return NULL;
}
