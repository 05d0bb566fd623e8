#include "kernels/ops/op.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/numbers.h"
#include "kernels/ops/families.h"

static const kiln_op_family *const families[KILN_FAMILY_COUNT] = {
    [KILN_FAMILY_LINEAR] = &kiln_linear_family,
    [KILN_FAMILY_QUANT_LINEAR] = &kiln_quant_linear_family,
    [KILN_FAMILY_BLOCK_LINEAR] = &kiln_block_linear_family,
    [KILN_FAMILY_INT_CONV] = &kiln_int_conv_family,
    [KILN_FAMILY_QUANT_CONV] = &kiln_quant_conv_family,
    [KILN_FAMILY_PATCH_CONV] = &kiln_patch_conv_family,
    [KILN_FAMILY_ATTENTION] = &kiln_attention_family,
    [KILN_FAMILY_ROTARY] = &kiln_rotary_family,
    [KILN_FAMILY_CACHED_ATTENTION] = &kiln_cached_attention_family,
    [KILN_FAMILY_PACKED_ATTENTION] = &kiln_packed_attention_family,
    [KILN_FAMILY_NORM] = &kiln_norm_family,
    [KILN_FAMILY_QUANT_RECURRENT] = &kiln_quant_recurrent_family,
};

const kiln_op_family *kiln_op_family_of(kiln_family family)
{
    return families[family];
}

bool kiln_op_family_from_type(const char *op_type, kiln_family *family)
{
    const char *underscore = strrchr(op_type, '_');
    if (!underscore || !underscore[1] || underscore[1 + strspn(underscore + 1, "0123456789")])
        return false;
    size_t length = (size_t)(underscore - op_type);
    for (kiln_family i = 0; i < KILN_FAMILY_COUNT; i++) {
        const char *name = families[i] ? families[i]->name : "";
        if (length && strlen(name) == length && strncmp(name, op_type, length) == 0) {
            *family = i;
            return true;
        }
    }
    return false;
}

static size_t field_size_bytes(const kiln_op_field *field)
{
    return field->kind == KILN_FIELD_BOOL   ? sizeof(bool)
           : field->kind == KILN_FIELD_INTS ? field->count * sizeof(int)
                                            : sizeof(int);
}

static bool fields_equal(const kiln_op_field *field, const kiln_op_spec *a, const kiln_op_spec *b)
{
    return memcmp((const char *)a + field->offset, (const char *)b + field->offset,
                  field_size_bytes(field)) == 0;
}

static const kiln_op_spec zeros;

bool kiln_op_has_field(const kiln_op_spec *spec, const kiln_op_field *field)
{
    return !field->is_added || !fields_equal(field, spec, &zeros);
}

bool kiln_op_spec_equal(const kiln_op_spec *a, const kiln_op_spec *b)
{
    if (a->family != b->family)
        return false;
    const kiln_op_family *family = families[a->family];
    for (size_t i = 0; i < family->field_count; i++)
        if (!fields_equal(&family->fields[i], a, b))
            return false;
    return true;
}

bool kiln_op_sets_only(const kiln_op_spec *spec, const char *const *known)
{
    const kiln_op_family *family = families[spec->family];
    for (size_t i = 0; i < family->field_count; i++)
        if (!fields_equal(&family->fields[i], spec, &zeros) &&
            kiln_name_index(known, family->fields[i].name) < 0)
            return false;
    return true;
}

const kiln_op_field *kiln_op_field_named(const kiln_op_family *family, const char *name)
{
    for (size_t i = 0; i < family->field_count; i++)
        if (strcmp(family->fields[i].name, name) == 0)
            return &family->fields[i];
    return NULL;
}

kiln_dtype *kiln_op_dtype(kiln_op_spec *spec)
{
    const kiln_op_field *field = kiln_op_field_named(families[spec->family], "dtype");
    return field ? (kiln_dtype *)((char *)spec + field->offset) : NULL;
}

bool kiln_op_has_kernel(const kiln_op_spec *spec, kiln_device device)
{
    const kiln_op_family *family = families[spec->family];
    return device < KILN_DEVICE_ANY && family->runs_on[device] && family->runs_on[device](spec);
}

size_t kiln_op_one_output(const kiln_op_spec *spec)
{
    (void)spec;
    return 1;
}

bool kiln_op_always(const kiln_op_spec *spec)
{
    (void)spec;
    return true;
}

void kiln_op_write_function(const kiln_op_spec *spec, const char *name, int64_t opset,
                            kiln_buffer *text)
{
    const kiln_op_family *family = families[spec->family];
    kiln_buffer_printf(text, "<domain: \"%s\", opset_import: [\"\": %" PRId64 "]>\n%s <%s",
                       KILN_OP_DOMAIN, opset, name, KILN_OP_BODY_ATTRIBUTE);
    for (size_t i = 0; i < family->field_count; i++)
        if (kiln_op_has_field(spec, &family->fields[i]))
            kiln_buffer_printf(text, ", %s", family->fields[i].name);
    for (size_t i = 0; i < family->input_count; i++)
        kiln_buffer_printf(text, "%s%s", i ? ", " : "> (", family->inputs[i].name);
    for (size_t i = 0; i < family->output_count(spec); i++)
        kiln_buffer_printf(text, "%s%s", i ? ", " : ") => (", family->outputs[i]);
    kiln_buffer_printf(text, ") {\n");
    family->write_body(spec, text);
    kiln_buffer_printf(text, "}\n");
}

bool kiln_op_dtype_is_valid(kiln_dtype dtype)
{
    return dtype == KILN_FLOAT32 || dtype == KILN_FLOAT16 || dtype == KILN_BFLOAT16;
}

bool kiln_body_can_hold(float value)
{
    return fpclassify(value) != FP_SUBNORMAL;
}

void kiln_body_float(kiln_buffer *text, const char *name, float value)
{
    if (isinf(value))
        kiln_buffer_printf(text, "%s = Constant <value_float: float = %sinf> ()\n", name,
                           value < 0 ? "-" : "");
    else
        kiln_buffer_printf(text, "%s = Constant <value_float: float = %.8e> ()\n", name, value);
}

void kiln_body_cast(kiln_buffer *text, const char *to, kiln_dtype to_dtype, const char *from,
                    kiln_dtype from_dtype)
{
    if (to_dtype == from_dtype)
        kiln_buffer_printf(text, "%s = Identity (%s)\n", to, from);
    else
        kiln_buffer_printf(text, "%s = Cast <to = %d> (%s)\n", to, (int)to_dtype, from);
}

/* ONNX Runtime ignores a negative axis of an empty tensor, and the Slice makes up for that. */
void kiln_body_reduce_rows(kiln_buffer *text, const char *to, const char *op, const char *v)
{
    kiln_buffer_printf(text,
                       "%1$s_axis = Constant <value_ints = [-1]> ()\n"
                       "%1$s_start = Constant <value_ints = [0]> ()\n"
                       "%1$s_end = Constant <value_ints = [1]> ()\n"
                       "%1$s_all = %2$s (%3$s, %1$s_axis)\n"
                       "%1$s = Slice (%1$s_all, %1$s_start, %1$s_end, %1$s_axis)\n",
                       to, op, v);
}

void kiln_body_quantise_rows(kiln_buffer *text, const char *v, kiln_dtype dtype, const char *q,
                             const char *scale)
{
    kiln_body_float(text, "row_least", KILN_LEAST_RANGE);
    kiln_body_float(text, "row_bound", dtype == KILN_UINT8 ? 127 : KILN_E4M3_MAX);
    kiln_body_reduce_rows(text, "row_high", "ReduceMax", v);
    kiln_body_reduce_rows(text, "row_low", "ReduceMin", v);
    kiln_buffer_printf(text,
                       "row_depth = Neg (row_low)\n"
                       "row_absmax = Max (row_high, row_depth, row_least)\n"
                       "row_gain = Div (row_bound, row_absmax)\n"
                       "%s = Div (row_absmax, row_bound)\n"
                       "row_scaled = Mul (%s, row_gain)\n",
                       scale, v);
    if (dtype != KILN_UINT8) {
        kiln_body_cast(text, q, dtype, "row_scaled", KILN_FLOAT32);
        return;
    }
    kiln_body_float(text, "row_one", 1);
    kiln_buffer_printf(text,
                       "row_zero = Constant <value = uint8 {128}> ()\n"
                       "%s = QuantizeLinear (row_scaled, row_one, row_zero)\n",
                       q);
}

void kiln_body_scale_rows(kiln_buffer *text, const char *to, const char *v_sum)
{
    if (v_sum)
        kiln_buffer_printf(text, "poison = Sub (%1$s, %1$s)\npoisoned = Add (step, poison)\n",
                           v_sum);
    kiln_buffer_printf(text, "%s = Mul (by_column, %s)\n", to, v_sum ? "poisoned" : "step");
}
