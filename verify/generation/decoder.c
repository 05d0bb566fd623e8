#include "verify/generation/decoder.h"

#include <string.h>

#include "verify/samples/inputs.h"

#define STATES "encoder_hidden_states"
#define STATES_MASK "encoder_attention_mask"
#define PAST "past_key_values"

typedef enum {
    ROLE_TOKENS,
    ROLE_MASK,
    ROLE_POSITIONS,
    ROLE_CACHE_POSITIONS,
    ROLE_USES_CACHE,
    ROLE_CONTEXT,
    ROLE_CACHE,
    ROLE_ENCODER_CACHE,
} role;

static const struct {
    const char *name;
    role role;
} named_roles[] = {
    {"input_ids", ROLE_TOKENS},
    {"attention_mask", ROLE_MASK},
    {"position_ids", ROLE_POSITIONS},
    {"cache_position", ROLE_CACHE_POSITIONS},
    {"use_cache_branch", ROLE_USES_CACHE},
    {STATES, ROLE_CONTEXT},
    {STATES_MASK, ROLE_CONTEXT},
};

typedef struct {
    const char *name;
    role role;
    kiln_tensor form;
    size_t output; /* Of a cache: the one that gives its next value. */
} port;

struct kiln_decoder_ports {
    KILN_VECTOR(port) inputs;
    size_t logits;
    bool has_cache, has_mask;
};

static bool find_output(const kiln_model *model, const char *name, size_t *index)
{
    for (*index = 0; *index < model->graph->outputs.count; ++*index)
        if (strcmp(model->graph->outputs.items[*index]->name, name) == 0)
            return true;
    return false;
}

/* Its first axis is the batch, and its one other free axis the length. */
static kiln_status read_cache(const kiln_model *model, kiln_arena *arena, port *p, kiln_error *err)
{
    const char *present = kiln_arena_format(arena, "present%s", p->name + strlen(PAST));
    p->role = strstr(p->name, ".encoder.") ? ROLE_ENCODER_CACHE : ROLE_CACHE;
    if (!find_output(model, present, &p->output))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "the decoder takes '%s' but does not give '%s'; export it with its first "
                         "and later steps merged",
                         p->name, present);
    int free_axes = 0;
    for (int axis = 1; axis < p->form.rank; axis++)
        free_axes += p->form.dims[axis] < 0;
    if (free_axes != 1)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "the decoder's '%s' is %s, so the shape of an empty cache is not known",
                         p->name, kiln_dims_text(p->form.dims, p->form.rank).text);
    return KILN_OK;
}

static kiln_status read_port(const kiln_model *model, bool has_encoder, kiln_arena *arena, port *p,
                             kiln_error *err)
{
    bool is_usable = kiln_dtype_size(p->form.dtype) != 0;
    if (is_usable && strncmp(p->name, PAST, strlen(PAST)) == 0)
        return read_cache(model, arena, p, err);
    for (size_t i = 0; is_usable && i < KILN_COUNT(named_roles); i++) {
        p->role = named_roles[i].role;
        if (strcmp(p->name, named_roles[i].name) == 0 && (has_encoder || p->role != ROLE_CONTEXT))
            return KILN_OK;
    }
    return kiln_fail(err, KILN_ERR_INPUT, "the decoder takes '%s' (%s), which Kiln cannot make",
                     p->name, kiln_dtype_name(p->form.dtype));
}

kiln_status kiln_decoder_ports_read(const kiln_model *model, bool has_encoder, kiln_arena *arena,
                                    const kiln_decoder_ports **ports, kiln_error *err)
{
    kiln_decoder_ports *found = kiln_arena_alloc(arena, 1, sizeof *found);
    bool takes_tokens = false;
    *ports = found;
    KILN_EACH (input, model->graph->inputs) {
        if (kiln_input_has_default(*input))
            continue;
        port p = {kiln_arena_strdup(arena, (*input)->name), .form = kiln_value_form(*input)};
        KILN_TRY(read_port(model, has_encoder, arena, &p, err));
        KILN_ARENA_PUSH(arena, found->inputs, p);
        takes_tokens |= p.role == ROLE_TOKENS;
        found->has_cache |= p.role == ROLE_CACHE;
        found->has_mask |= p.role == ROLE_MASK;
    }
    if (!takes_tokens || !find_output(model, "logits", &found->logits))
        return kiln_fail(err, KILN_ERR_INPUT, "a decoder must take 'input_ids' and give 'logits'");
    return KILN_OK;
}

bool kiln_decoder_has_cache(const kiln_decoder_ports *ports)
{
    return ports->has_cache;
}

static kiln_tensor with_room(kiln_arena *arena, kiln_tensor form)
{
    form.data = kiln_arena_alloc(arena, kiln_tensor_size_bytes(&form), 1);
    return form;
}

static kiln_tensor copy_of(kiln_arena *arena, kiln_tensor tensor)
{
    tensor.data = kiln_arena_copy(arena, tensor.data, kiln_tensor_size_bytes(&tensor), 1);
    return tensor;
}

static kiln_status read_tensor(kiln_session *session, size_t index, kiln_tensor *tensor,
                               kiln_error *err)
{
    const kiln_output *output;
    KILN_TRY(kiln_session_output(session, index, &output, err));
    if (output->count != 1)
        return kiln_fail(err, KILN_ERR_RUNTIME, "the output '%s' is no tensor",
                         kiln_session_output_name(session, index));
    *tensor = *output->items;
    return KILN_OK;
}

kiln_status kiln_encode(kiln_session *encoder, const kiln_feed *inputs, kiln_feed *context,
                        kiln_error *err)
{
    kiln_tensor states = {0};
    *context = kiln_feed_create(2);
    KILN_TRY(kiln_session_run(encoder, inputs, err));
    KILN_TRY(read_tensor(encoder, 0, &states, err));
    if (states.rank != 3)
        return kiln_fail(err, KILN_ERR_RUNTIME, "the encoder gives %s, not [batch, length, width]",
                         kiln_dims_text(states.dims, states.rank).text);

    const kiln_tensor *given = kiln_feed_find(inputs, "attention_mask");
    kiln_tensor mask = {KILN_INT64, 2, {states.dims[0], states.dims[1]}, NULL};
    mask = given ? copy_of(context->arena, *given) : with_room(context->arena, mask);
    for (size_t i = 0; !given && i < kiln_tensor_count(&mask); i++)
        kiln_tensor_set(&mask, i, 1);
    context->names[0] = STATES, context->tensors[0] = copy_of(context->arena, states);
    context->names[1] = STATES_MASK, context->tensors[1] = mask;
    return KILN_OK;
}

/* A value for each row's tokens from `first` on. */
static kiln_tensor make_by_token(const kiln_decoding *d, const port *p, size_t first,
                                 kiln_arena *arena)
{
    size_t width = d->length - first;
    kiln_tensor made = with_room(
        arena, (kiln_tensor){p->form.dtype, 2, {(int64_t)d->batch, (int64_t)width}, NULL});
    for (size_t row = 0; row < d->batch; row++) {
        int64_t position = 0;
        for (size_t at = 0; at < d->length; at++) {
            int64_t token = d->tokens.items[at * d->batch + row];
            int64_t value = p->role == ROLE_TOKENS ? token : p->role == ROLE_MASK ? 1 : position;
            position += token != KILN_PADDING;
            if (at >= first && token != KILN_PADDING)
                kiln_tensor_set(&made, row * width + at - first, (double)value);
        }
    }
    return made;
}

/* Copies the first `length` of each head into a tensor with more room. */
static kiln_tensor with_more_room(kiln_arena *arena, const kiln_tensor *cache, size_t length,
                                  size_t room)
{
    kiln_tensor form = *cache;
    form.dims[2] = (int64_t)room;
    kiln_tensor larger = with_room(arena, form);
    size_t row_bytes = (size_t)form.dims[3] * kiln_dtype_size(form.dtype);
    for (size_t head = 0; head < (size_t)(form.dims[0] * form.dims[1]); head++)
        memcpy((char *)larger.data + head * room * row_bytes,
               (const char *)cache->data + head * (size_t)cache->dims[2] * row_bytes,
               length * row_bytes);
    return larger;
}

/* Moves the last run's presents to larger buffers, unless they have room for the next. */
static kiln_status make_room(kiln_decoding *d, size_t cached, kiln_error *err)
{
    enum { LEAST_SPARE = 64 };
    kiln_feed larger = {0};
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < d->ports->inputs.count; i++) {
        const port *p = &d->ports->inputs.items[i];
        kiln_tensor present = {0};
        if (p->role != ROLE_CACHE)
            continue;
        if (d->shared_cache.arena && (size_t)d->shared_cache.tensors[i].dims[2] >= d->length)
            return KILN_OK;
        if (!larger.arena)
            larger = kiln_feed_create(d->ports->inputs.count);
        if ((status = read_tensor(d->session, p->output, &present, err)) == KILN_OK)
            larger.tensors[i] = with_more_room(larger.arena, &present, cached,
                                               d->length + d->length / 2 + LEAST_SPARE);
    }
    kiln_feed_free(&d->shared_cache);
    d->shared_cache = larger;
    return status;
}

static kiln_status make_cache(kiln_decoding *d, size_t index, size_t cached, kiln_arena *arena,
                              kiln_tensor *made, kiln_error *err)
{
    const port *p = &d->ports->inputs.items[index];
    kiln_tensor *kept = &d->encoder_cache.tensors[index];
    if (!cached) {
        *made = p->form;
        for (int axis = 0; axis < made->rank; axis++)
            made->dims[axis] = axis ? KILN_MAX(made->dims[axis], 0) : (int64_t)d->batch;
        *made = with_room(arena, *made);
    } else if (kept->data) {
        *made = *kept;
    } else {
        KILN_TRY(read_tensor(d->session, p->output, made, err));
        *made = p->role == ROLE_CACHE ? copy_of(arena, *made)
                                      : (*kept = copy_of(d->encoder_cache.arena, *made));
    }
    return KILN_OK;
}

/* `cached` tokens of each row are in the cache, and are not fed again. */
static kiln_status make_input(kiln_decoding *d, size_t index, size_t cached, kiln_feed *inputs,
                              kiln_error *err)
{
    const port *p = &d->ports->inputs.items[index];
    kiln_tensor *made = &inputs->tensors[index];
    inputs->names[index] = p->name;
    switch (p->role) {
    case ROLE_TOKENS:
    case ROLE_POSITIONS:
    case ROLE_MASK:
        *made = make_by_token(d, p, p->role == ROLE_MASK ? 0 : cached, inputs->arena);
        break;
    case ROLE_CACHE_POSITIONS:
        *made = with_room(inputs->arena,
                          (kiln_tensor){p->form.dtype, 1, {(int64_t)(d->length - cached)}, NULL});
        for (size_t at = cached; at < d->length; at++)
            kiln_tensor_set(made, at - cached, (double)at);
        break;
    case ROLE_USES_CACHE:
        *made =
            with_room(inputs->arena, (kiln_tensor){p->form.dtype, p->form.rank != 0, {1}, NULL});
        kiln_tensor_set(made, 0, cached > 0);
        break;
    case ROLE_CONTEXT:
        *made = *kiln_feed_find(d->context, p->name);
        break;
    case ROLE_CACHE:
    case ROLE_ENCODER_CACHE:
        if (inputs->bound) {
            *made = d->shared_cache.tensors[index];
            inputs->bound[p->output] = made;
            break;
        }
        return make_cache(d, index, cached, inputs->arena, made, err);
    }
    return KILN_OK;
}

kiln_status kiln_decoding_prepare(kiln_decoding *d, const int64_t *tokens, size_t count,
                                  kiln_error *err)
{
    for (size_t i = 0; i < count * d->batch; i++)
        if (tokens[i] == KILN_PADDING && !d->ports->has_mask)
            return kiln_fail(err, KILN_ERR_INPUT,
                             "the decoder has no mask, so it takes no padding");
    size_t cached = d->ports->has_cache ? d->length : 0;
    for (size_t at = 0; at < count; at++)
        for (size_t row = 0; row < d->batch; row++)
            KILN_PUSH(d->tokens, tokens[row * count + at]);
    d->length += count, d->count = count;
    if (!d->encoder_cache.arena)
        d->encoder_cache = kiln_feed_create(d->ports->inputs.count);

    kiln_feed inputs = kiln_feed_create(d->ports->inputs.count);
    kiln_status status = KILN_OK;
    if (d->shares_cache && cached) {
        status = make_room(d, cached, err);
        inputs.bound = (const kiln_tensor **)kiln_arena_alloc(
            inputs.arena, kiln_session_output_count(d->session), sizeof(void *));
    }
    for (size_t i = 0; status == KILN_OK && i < inputs.count; i++)
        status = make_input(d, i, cached, &inputs, err);
    kiln_feed_free(&d->inputs); /* Only now: the last outputs may point into it. */
    d->inputs = inputs;
    return status;
}

kiln_status kiln_decoding_run(kiln_decoding *d, const int64_t *tokens, size_t count,
                              kiln_error *err)
{
    KILN_TRY(kiln_decoding_prepare(d, tokens, count, err));
    KILN_TRY(kiln_session_run(d->session, &d->inputs, err));
    KILN_TRY(read_tensor(d->session, d->ports->logits, &d->logits, err));
    const kiln_tensor *logits = &d->logits;
    if (logits->dtype != KILN_FLOAT32 || logits->rank != 3 ||
        logits->dims[0] != (int64_t)d->batch || logits->dims[1] < (int64_t)count ||
        logits->dims[2] < 2)
        return kiln_fail(err, KILN_ERR_RUNTIME,
                         "the decoder's logits are %s %s, not float32 [%zu, %zu, vocabulary]",
                         kiln_dtype_name(logits->dtype),
                         kiln_dims_text(logits->dims, logits->rank).text, d->batch, count);
    return KILN_OK;
}

const float *kiln_decoding_logits(const kiln_decoding *d, size_t row, size_t index)
{
    size_t length = (size_t)d->logits.dims[1], at = row * length + length - d->count + index;
    return (const float *)d->logits.data + at * kiln_decoding_vocabulary(d);
}

void kiln_decoding_free(kiln_decoding *decoding)
{
    free(decoding->tokens.items);
    kiln_feed_free(&decoding->inputs);
    kiln_feed_free(&decoding->encoder_cache);
    kiln_feed_free(&decoding->shared_cache);
    *decoding = (kiln_decoding){0};
}
