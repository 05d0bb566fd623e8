/* The definition of CachedAttention. decoding.h describes it. */
#include "kernels/reference/cached_attention.h"
#include "kernels/ops/families.h"

static const kiln_op_input slots[KILN_CACHED_INPUT_COUNT] = {
    {.name = "q"},         {.name = "new_k"},  {.name = "new_v"},  {.name = "wide_keep"},
    {.name = "wide_mask"}, {.name = "past_k"}, {.name = "past_v"}, {.name = "span"},
};

static const char *const outputs[] = {"y", "present_k", "present_v"};

static size_t output_count(const kiln_op_spec *spec)
{
    (void)spec;
    return KILN_COUNT(outputs);
}

static bool has_input(const kiln_op_spec *spec, size_t slot)
{
    return kiln_attention_family.has_input(spec, slot);
}

static bool is_valid(const kiln_op_spec *spec)
{
    return spec->attention.dtype == KILN_FLOAT32 && kiln_attention_family.is_valid(spec);
}

/* Defines `used`, the length of the past that counts, and `total`. */
static void write_lengths(kiln_buffer *text)
{
    kiln_buffer_printf(text, "none = Constant <value_ints = [0]> ()\n"
                             "two = Constant <value_ints = [2]> ()\n"
                             "last = Constant <value_ints = [-1]> ()\n"
                             "room = Shape <start = 2, end = 3> (past_k)\n"
                             "count = Shape <start = 2, end = 3> (added_k)\n"
                             "whole = Shape <start = -1> (span)\n"
                             "least = Max (count, two)\n"
                             "says_nothing = Less (whole, least)\n"
                             "before = Sub (whole, count)\n"
                             "limit = Where (says_nothing, room, before)\n"
                             "used = Min (room, limit)\n"
                             "total = Add (used, count)\n");
}

static void write_cache(char name, kiln_buffer *text)
{
    kiln_buffer_printf(text,
                       "used_%1$c = Slice (past_%1$c, none, used, two)\n"
                       "spare_%1$c = Slice (past_%1$c, total, room, two)\n"
                       "%1$c = Concat <axis = 2> (used_%1$c, added_%1$c)\n"
                       "present_%1$c = Concat <axis = 2> (%1$c, spare_%1$c)\n",
                       name);
}

static void write_body(const kiln_op_spec *spec, kiln_buffer *text)
{
    const kiln_attention_spec *s = &spec->attention;
    kiln_body_heads(text, "added_k", "new_k", s->k_layout, s->k_offset, s->kv_heads, s->head_size);
    kiln_body_heads(text, "added_v", "new_v", s->v_layout, s->v_offset, s->kv_heads, s->value_size);
    write_lengths(text);
    write_cache('k', text);
    write_cache('v', text);
    if (s->has_keep)
        kiln_buffer_printf(text, "keep = Slice (wide_keep, none, total, last)\n");
    if (s->has_mask)
        kiln_buffer_printf(text, "mask = Slice (wide_mask, none, total, last)\n");
    kiln_op_spec inner = kiln_cached_attention_inner(spec);
    kiln_attention_family.write_body(&inner, text);
}

static bool cpu_runs(const kiln_op_spec *spec)
{
    return kiln_attention_family.runs_on[KILN_DEVICE_CPU](spec);
}

const kiln_op_family kiln_cached_attention_family = {
    .name = "CachedAttention",
    .fields = kiln_attention_fields,
    .field_count = KILN_ATTENTION_FIELD_COUNT,
    .inputs = slots,
    .input_count = KILN_COUNT(slots),
    .outputs = outputs,
    .output_count = output_count,
    .has_input = has_input,
    .is_valid = is_valid,
    .write_body = write_body,
    .resolve = kiln_cached_attention_resolve,
    .reference = kiln_cached_attention_reference,
    .runs_on = {[KILN_DEVICE_CPU] = cpu_runs},
};
