/* Element-wise ops and reductions. */
#include "kernels/cuda/standard/standard.h"

/* Allocates the output in the shape to which all inputs broadcast. */
static bool allocate_broadcast(const kiln_standard_call *call, kiln_dtype dtype, kiln_tensor *y)
{
    *y = (kiln_tensor){.dtype = dtype};
    for (size_t i = 0; i < call->input_count; i++)
        if (!kiln_broadcast_shape(y, &call->inputs[i]))
            return kiln_reject(call, "the shapes do not broadcast");
    return call->allocate(call, 0, y);
}

static void apply(const kiln_standard_call *call, kiln_map_params function, kiln_dtype dtype)
{
    kiln_tensor y;
    if (!allocate_broadcast(call, dtype, &y))
        return;
    kiln_view out = kiln_view_of(&y);
    kiln_view inputs[] = {kiln_view_of(&call->inputs[0]), kiln_view_of(&call->inputs[1])};
    kiln_cuda_map_views(call->work, function, &out, inputs, KILN_COUNT(inputs));
}

static void run_map(const kiln_standard_call *call)
{
    apply(call, (kiln_map_params){.op = call->op->variant}, call->inputs[0].dtype);
}

static void run_test(const kiln_standard_call *call)
{
    apply(call, (kiln_map_params){.op = call->op->variant}, KILN_BOOL);
}

static void run_activation(const kiln_standard_call *call)
{
    kiln_activation activation = kiln_attribute_is(call, KILN_ATTRIBUTE_APPROXIMATE, "tanh")
                                     ? KILN_ACTIVATION_GELU_TANH
                                     : (kiln_activation)call->op->variant;
    apply(call, (kiln_map_params){.op = KILN_MAP_ACTIVATE, .activation = activation},
          call->inputs[0].dtype);
}

static void run_sloped(const kiln_standard_call *call)
{
    float slope = call->op->variant == KILN_MAP_LEAKY_RELU ? 0.01F : 0.2F;
    kiln_map_params function = {.op = call->op->variant,
                                .alpha = kiln_float_attribute(call, KILN_ATTRIBUTE_ALPHA, slope),
                                .beta = kiln_float_attribute(call, KILN_ATTRIBUTE_BETA, 0.5F)};
    apply(call, function, call->inputs[0].dtype);
}

static bool takes_power(const kiln_standard_call *call)
{
    return kiln_takes_floats(call) && kiln_takes_numbers(call);
}

static bool takes_cast(const kiln_standard_call *call)
{
    kiln_dtype to = (kiln_dtype)kiln_int_attribute(call, KILN_ATTRIBUTE_TO, 0);
    return kiln_takes_numbers(call) && kiln_dtype_is_number(to) &&
           (to != KILN_FLOAT8_E4M3 || kiln_int_attribute(call, KILN_ATTRIBUTE_SATURATE, 1));
}

static void run_cast(const kiln_standard_call *call)
{
    apply(call, (kiln_map_params){.op = KILN_MAP_COPY},
          (kiln_dtype)kiln_int_attribute(call, KILN_ATTRIBUTE_TO, 0));
}

/* Sum, Min and Max take any number of inputs. Clip is a maximum and then a minimum. */
static void run_fold(const kiln_standard_call *call)
{
    kiln_tensor y;
    if (!allocate_broadcast(call, call->inputs[0].dtype, &y))
        return;
    const kiln_tensor *so_far = &call->inputs[0];
    for (size_t i = 1; i < call->input_count; i++) {
        kiln_map_op op = call->op->variant;
        if (op == KILN_MAP_COPY)
            op = i == 1 ? KILN_MAP_MAX : KILN_MAP_MIN;
        if (call->inputs[i].dtype) {
            kiln_cuda_map(call->work, op, &y, so_far, &call->inputs[i]);
            so_far = &y;
        }
    }
    if (so_far != &y)
        kiln_cuda_map(call->work, KILN_MAP_COPY, &y, so_far, NULL);
}

static void run_where(const kiln_standard_call *call)
{
    kiln_tensor y;
    if (!allocate_broadcast(call, call->inputs[1].dtype, &y))
        return;
    kiln_view out = kiln_view_of(&y);
    kiln_view inputs[] = {kiln_view_of(&call->inputs[1]), kiln_view_of(&call->inputs[2]),
                          kiln_view_of(&call->inputs[0])};
    kiln_cuda_map_views(call->work, (kiln_map_params){.op = KILN_MAP_SELECT}, &out, inputs, 3);
}

static kiln_dtype quantised_dtype(const kiln_standard_call *call)
{
    int64_t asked = kiln_int_attribute(call, KILN_ATTRIBUTE_OUTPUT_DTYPE, 0);
    return call->inputs[2].dtype ? call->inputs[2].dtype : asked ? (kiln_dtype)asked : KILN_UINT8;
}

static bool takes_quantise(const kiln_standard_call *call)
{
    kiln_dtype dtype = quantised_dtype(call);
    return call->inputs[0].dtype == KILN_FLOAT32 && call->inputs[1].dtype == KILN_FLOAT32 &&
           (dtype == KILN_INT8 || dtype == KILN_UINT8) &&
           !kiln_int_attribute(call, KILN_ATTRIBUTE_BLOCK_SIZE, 0);
}

static bool takes_dequantise(const kiln_standard_call *call)
{
    return kiln_takes_numbers(call) && !kiln_int_attribute(call, KILN_ATTRIBUTE_BLOCK_SIZE, 0) &&
           !kiln_int_attribute(call, KILN_ATTRIBUTE_OUTPUT_DTYPE, 0);
}

/* A scale or zero point, shaped to broadcast along the node's axis of x. */
static bool view_along_axis(const kiln_standard_call *call, size_t slot, kiln_view *view)
{
    const kiln_tensor *x = &call->inputs[0];
    kiln_tensor vector = call->inputs[slot];
    int64_t count = (int64_t)kiln_tensor_count(&vector);
    int axis = x->rank;
    if (count != 1 &&
        !kiln_resolve_axis(call, kiln_int_attribute(call, KILN_ATTRIBUTE_AXIS, 1), x->rank, &axis))
        return false;
    if (count != 1 && (vector.rank != 1 || count != x->dims[axis]))
        return kiln_reject(call, "a scale or zero point does not match its axis");
    vector.rank = x->rank - axis;
    for (int i = 0; i < vector.rank; i++)
        vector.dims[i] = i == 0 ? count : 1;
    *view = kiln_view_of(&vector);
    return true;
}

static void run_quantisation(const kiln_standard_call *call)
{
    kiln_tensor y = call->inputs[0];
    y.dtype =
        call->op->variant == KILN_MAP_QUANTISE ? quantised_dtype(call) : call->inputs[1].dtype;
    kiln_view inputs[3] = {kiln_view_of(&call->inputs[0])};
    if (!view_along_axis(call, 1, &inputs[1]) || !view_along_axis(call, 2, &inputs[2]) ||
        !call->allocate(call, 0, &y))
        return;
    kiln_view out = kiln_view_of(&y);
    kiln_cuda_map_views(call->work, (kiln_map_params){.op = call->op->variant}, &out, inputs, 3);
}

/* Over the axes from `first` up to `end`. */
static void reduce(const kiln_standard_call *call, const kiln_tensor *x, int first, int end,
                   const kiln_tensor *y)
{
    kiln_reduce_params params = {.op = call->op->variant,
                                 .x_dtype = x->dtype,
                                 .y_dtype = y->dtype,
                                 .x = x->data,
                                 .y = y->data,
                                 .outer = kiln_dims_product(x, 0, first),
                                 .size = kiln_dims_product(x, first, end),
                                 .inner = kiln_dims_product(x, end, x->rank)};
    kiln_device_reduce(call->work, &params);
}

/* Axes that are not neighbours are first moved to the end. */
static void reduce_marked(const kiln_standard_call *call, const bool *marked, bool keep_dims)
{
    kiln_tensor x = call->inputs[0], y = {.dtype = x.dtype};
    int64_t order[KILN_MAX_RANK];
    int first = x.rank, end = x.rank, kept = 0;
    for (int axis = 0; axis < x.rank; axis++) {
        if (!marked[axis] || keep_dims)
            y.dims[y.rank++] = marked[axis] ? 1 : x.dims[axis];
        if (marked[axis]) {
            first = KILN_MIN(first, axis);
            end = axis + 1;
        } else {
            order[kept++] = axis;
        }
    }
    if (!call->allocate(call, 0, &y))
        return;
    if (end - first != x.rank - kept) {
        first = kept;
        end = x.rank;
        for (int axis = 0; axis < x.rank; axis++)
            if (marked[axis])
                order[kept++] = axis;
        kiln_view source = kiln_view_of(&x);
        source = kiln_view_permuted(&source, order);
        x = kiln_cuda_scratch_like(call->work, &source.tensor, x.dtype);
        kiln_cuda_move(call->work, kiln_view_of(&x), source);
    }
    reduce(call, &x, first, end, &y);
}

static void run_reduce(const kiln_standard_call *call)
{
    kiln_tensor axes = kiln_integer_list(call, 1, KILN_ATTRIBUTE_AXES);
    bool marked[KILN_MAX_RANK];
    if (!kiln_mark_axes(call, &axes, call->inputs[0].rank, marked))
        return;
    if (kiln_tensor_count(&axes) == 0 &&
        !kiln_int_attribute(call, KILN_ATTRIBUTE_NOOP_WITH_EMPTY_AXES, 0))
        memset(marked, true, sizeof marked);
    reduce_marked(call, marked, kiln_int_attribute(call, KILN_ATTRIBUTE_KEEP_DIMS, 1));
}

static void run_global_pool(const kiln_standard_call *call)
{
    bool marked[KILN_MAX_RANK];
    for (int axis = 0; axis < KILN_MAX_RANK; axis++)
        marked[axis] = axis >= 2;
    reduce_marked(call, marked, true);
}

static void run_softmax(const kiln_standard_call *call)
{
    kiln_tensor y = call->inputs[0];
    int axis;
    if (kiln_resolve_axis(call, kiln_int_attribute(call, KILN_ATTRIBUTE_AXIS, -1), y.rank, &axis) &&
        call->allocate(call, 0, &y))
        reduce(call, &call->inputs[0], axis, axis + 1, &y);
}

#define OP(op, version, ...) {.name = (op), .since = (version), __VA_ARGS__}
#define NUMBERS(op, version, function, kind) OP(op, version, kiln_takes_numbers, function, kind)
#define FLOATS(op, version, function, kind) OP(op, version, kiln_takes_floats, function, kind)
#define REDUCTION(op, kind) OP(op, 1, kiln_takes_floats, run_reduce, kind, .host_inputs = 1 << 1)

const kiln_standard_op kiln_arithmetic_ops[] = {
    NUMBERS("Add", 7, run_map, KILN_MAP_ADD),
    NUMBERS("Sub", 7, run_map, KILN_MAP_SUB),
    NUMBERS("Mul", 7, run_map, KILN_MAP_MUL),
    NUMBERS("Div", 7, run_map, KILN_MAP_DIV),
    NUMBERS("Neg", 6, run_map, KILN_MAP_NEG),
    NUMBERS("Abs", 6, run_map, KILN_MAP_ABS),
    NUMBERS("Not", 1, run_map, KILN_MAP_NOT),
    NUMBERS("And", 7, run_map, KILN_MAP_MIN),
    NUMBERS("Or", 7, run_map, KILN_MAP_MAX),
    NUMBERS("Equal", 7, run_test, KILN_MAP_EQUAL),
    NUMBERS("Less", 7, run_test, KILN_MAP_LESS),
    NUMBERS("LessOrEqual", 12, run_test, KILN_MAP_LESS_OR_EQUAL),
    NUMBERS("Greater", 7, run_test, KILN_MAP_GREATER),
    NUMBERS("GreaterOrEqual", 12, run_test, KILN_MAP_GREATER_OR_EQUAL),
    NUMBERS("Sum", 6, run_fold, KILN_MAP_ADD),
    NUMBERS("Min", 6, run_fold, KILN_MAP_MIN),
    NUMBERS("Max", 6, run_fold, KILN_MAP_MAX),
    NUMBERS("Clip", 11, run_fold, KILN_MAP_COPY),
    NUMBERS("Where", 9, run_where, 0),
    FLOATS("IsNaN", 9, run_test, KILN_MAP_IS_NAN),
    OP("Pow", 7, takes_power, run_map, KILN_MAP_POW),
    FLOATS("Sqrt", 6, run_map, KILN_MAP_SQRT),
    FLOATS("Reciprocal", 6, run_map, KILN_MAP_RECIPROCAL),
    FLOATS("Exp", 6, run_map, KILN_MAP_EXP),
    FLOATS("Log", 6, run_map, KILN_MAP_LOG),
    FLOATS("Erf", 9, run_map, KILN_MAP_ERF),
    FLOATS("Tanh", 6, run_map, KILN_MAP_TANH),
    FLOATS("Sin", 7, run_map, KILN_MAP_SIN),
    FLOATS("Cos", 7, run_map, KILN_MAP_COS),
    FLOATS("Sigmoid", 6, run_map, KILN_MAP_SIGMOID),
    FLOATS("Relu", 6, run_activation, KILN_ACTIVATION_RELU),
    FLOATS("Gelu", 20, run_activation, KILN_ACTIVATION_GELU),
    FLOATS("LeakyRelu", 6, run_sloped, KILN_MAP_LEAKY_RELU),
    FLOATS("HardSigmoid", 6, run_sloped, KILN_MAP_HARD_SIGMOID),
    OP("Cast", 6, takes_cast, run_cast),
    OP("QuantizeLinear", 10, takes_quantise, run_quantisation, KILN_MAP_QUANTISE),
    OP("DequantizeLinear", 10, takes_dequantise, run_quantisation, KILN_MAP_DEQUANTISE),
    REDUCTION("ReduceSum", KILN_REDUCE_SUM),
    REDUCTION("ReduceMean", KILN_REDUCE_MEAN),
    REDUCTION("ReduceMax", KILN_REDUCE_MAX),
    REDUCTION("ReduceMin", KILN_REDUCE_MIN),
    FLOATS("GlobalAveragePool", 1, run_global_pool, KILN_REDUCE_MEAN),
    FLOATS("GlobalMaxPool", 1, run_global_pool, KILN_REDUCE_MAX),
    FLOATS("Softmax", 13, run_softmax, KILN_REDUCE_SOFTMAX),
    FLOATS("LogSoftmax", 13, run_softmax, KILN_REDUCE_LOG_SOFTMAX),
    {0},
};
