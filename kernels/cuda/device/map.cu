/* Element-wise arithmetic, strided copies and gathers. */
#include "kernels/cuda/device/common.cuh"

/* The ops that floats and integers share. Comparisons give 0 or 1. */
template <typename T> DEVICE T apply_shared(kiln_map_op op, T a, T b, T c)
{
    switch (op) {
    case KILN_MAP_MIN:
        return a < b || a != a ? a : b;
    case KILN_MAP_MAX:
        return a > b || a != a ? a : b;
    case KILN_MAP_EQUAL:
        return a == b;
    case KILN_MAP_LESS:
        return a < b;
    case KILN_MAP_LESS_OR_EQUAL:
        return a <= b;
    case KILN_MAP_GREATER:
        return a > b;
    case KILN_MAP_GREATER_OR_EQUAL:
        return a >= b;
    case KILN_MAP_NOT:
        return a == 0;
    case KILN_MAP_SELECT:
        return c != 0 ? a : b;
    default:
        return a;
    }
}

/* Overflow wraps round, and division by zero gives zero. */
DEVICE int64_t apply_to_integers(kiln_map_op op, int64_t a, int64_t b, int64_t c)
{
    int64_t negated = (int64_t)(0 - (uint64_t)a);
    switch (op) {
    case KILN_MAP_ADD:
        return (int64_t)((uint64_t)a + (uint64_t)b);
    case KILN_MAP_SUB:
        return (int64_t)((uint64_t)a - (uint64_t)b);
    case KILN_MAP_MUL:
        return (int64_t)((uint64_t)a * (uint64_t)b);
    case KILN_MAP_DIV:
        return b == 0 ? 0 : b == -1 ? negated : a / b;
    case KILN_MAP_NEG:
        return negated;
    case KILN_MAP_ABS:
        return a < 0 ? negated : a;
    default:
        return apply_shared(op, a, b, c);
    }
}

/* Out of line, so that the long routines are compiled once and not for each element. */
static __device__ __attribute__((noinline)) float
apply_function(kiln_map_op op, kiln_activation activation, float a, float b)
{
    switch (op) {
    case KILN_MAP_DIV:
        return a / b;
    case KILN_MAP_POW:
        return b == 2 ? a * a : b == 3 ? a * a * a : powf(a, b);
    case KILN_MAP_SQRT:
        return sqrtf(a);
    case KILN_MAP_RECIPROCAL:
        return 1 / a;
    case KILN_MAP_EXP:
        return expf(a);
    case KILN_MAP_LOG:
        return logf(a);
    case KILN_MAP_ERF:
        return erff(a);
    case KILN_MAP_TANH:
        return tanhf(a);
    case KILN_MAP_SIN:
        return sinf(a);
    case KILN_MAP_COS:
        return cosf(a);
    case KILN_MAP_SIGMOID:
        return sigmoid(a);
    default:
        return activate(a, activation);
    }
}

DEVICE float apply_to_floats(const kiln_map_params &p, float a, float b, float c)
{
    switch (p.op) {
    case KILN_MAP_ADD:
        return a + b;
    case KILN_MAP_SUB:
        return a - b;
    case KILN_MAP_MUL:
        return a * b;
    case KILN_MAP_NEG:
        return -a;
    case KILN_MAP_ABS:
        return fabsf(a);
    case KILN_MAP_IS_NAN:
        return a != a;
    case KILN_MAP_LEAKY_RELU:
        return a < 0 ? p.alpha * a : a;
    case KILN_MAP_HARD_SIGMOID:
        return smaller(larger(p.alpha * a + p.beta, 0), 1);
    case KILN_MAP_WEIGHTED_SUM:
        return p.alpha * a + p.beta * b;
    case KILN_MAP_QUANTISE: {
        float least = p.out.dtype == KILN_INT8 ? -128 : 0;
        return fminf(fmaxf(rintf(a / b) + c, least), least + 255);
    }
    case KILN_MAP_DEQUANTISE:
        return (a - c) * b;
    default:
        return p.op == KILN_MAP_DIV || p.op > KILN_MAP_IS_NAN
                   ? apply_function(p.op, p.activation, a, b)
                   : apply_shared(p.op, a, b, c);
    }
}

/* Where a run of `run` elements along the last axis starts, in each operand. */
struct map_position {
    int64_t out, in[KILN_MAP_MAX_INPUTS];
    int64_t available; /* Along the last axis. Zero for a thread past the end. */
};

DEVICE map_position locate(const kiln_map_params &p, int run)
{
    map_position at = {};
    int64_t rest = thread_index();
    for (int axis = p.rank - 1; axis >= 0; axis--) {
        int step = axis == p.rank - 1 ? run : 1;
        int64_t index =
            step * split_off(rest, run == 1 || step == 1 ? p.dims[axis] : (p.dims[axis] + 3) / 4);
        if (axis == p.rank - 1)
            at.available = p.dims[axis] - index;
        at.out += index * p.out.strides[axis];
        EACH_UNROLLED (i, KILN_MAP_MAX_INPUTS)
            at.in[i] += index * p.in[i].strides[axis];
    }
    if (rest > 0)
        at.available = 0;
    return at;
}

DEVICE quad read_quad(const kiln_strided &from, int last_axis, int64_t index, int64_t available)
{
    if (from.data && from.strides[last_axis] == 1)
        return load_quad(from.data, from.dtype, index, available);
    float value = from.data ? load_float(from.data, from.dtype, index) : 0;
    return {{value, value, value, value}};
}

/* The common case: floats throughout, each dense or constant along the last axis. */
__global__ void kiln_map_quads(const __grid_constant__ kiln_map_params p)
{
    map_position at = locate(p, 4);
    if (at.available == 0)
        return;
    quad a = read_quad(p.in[0], p.rank - 1, at.in[0], at.available);
    quad b = read_quad(p.in[1], p.rank - 1, at.in[1], at.available);
    quad c = read_quad(p.in[2], p.rank - 1, at.in[2], at.available);
    EACH_OF_FOUR (i)
        a.at[i] = apply_to_floats(p, a.at[i], b.at[i], c.at[i]);
    store_quad(p.out.data, p.out.dtype, at.out, at.available, a);
}

DEVICE int64_t read_integer(const kiln_strided &from, int64_t index)
{
    return from.data ? load_integer(from.data, from.dtype, index) : 0;
}

DEVICE float read_float(const kiln_strided &from, int64_t index)
{
    if (from.data && is_float(from.dtype))
        return load_float(from.data, from.dtype, index);
    if (from.data && from.dtype == KILN_FLOAT8_E4M3)
        return e4m3_value(((const uint8_t *)from.data)[index]);
    return (float)read_integer(from, index);
}

DEVICE void write_integer(const kiln_strided &to, int64_t index, int64_t value)
{
    if (to.dtype == KILN_INT64)
        ((int64_t *)to.data)[index] = value;
    else if (to.dtype == KILN_INT32)
        ((int32_t *)to.data)[index] = (int32_t)value;
    else if (to.dtype == KILN_INT16)
        ((int16_t *)to.data)[index] = (int16_t)value;
    else
        ((uint8_t *)to.data)[index] = to.dtype == KILN_BOOL ? value != 0 : (uint8_t)value;
}

static __host__ __device__ inline bool is_real(kiln_dtype dtype)
{
    return is_float(dtype) || dtype == KILN_FLOAT8_E4M3;
}

__global__ void kiln_map_elements(const __grid_constant__ kiln_map_params p)
{
    map_position at = locate(p, 1);
    if (at.available == 0)
        return;
    if (!is_real(p.in[0].dtype) && !is_real(p.out.dtype))
        return write_integer(p.out, at.out,
                             apply_to_integers(p.op, read_integer(p.in[0], at.in[0]),
                                               read_integer(p.in[1], at.in[1]),
                                               read_integer(p.in[2], at.in[2])));

    float value = apply_to_floats(p, read_float(p.in[0], at.in[0]), read_float(p.in[1], at.in[1]),
                                  read_float(p.in[2], at.in[2]));
    if (is_float(p.out.dtype))
        store_float(p.out.data, p.out.dtype, at.out, value);
    else if (p.out.dtype == KILN_FLOAT8_E4M3)
        ((uint8_t *)p.out.data)[at.out] = (uint8_t)e4m3_pair(value, 0);
    else if (p.out.dtype == KILN_BOOL)
        write_integer(p.out, at.out, value != 0);
    else
        write_integer(p.out, at.out, fabsf(value) < 0x1p63F ? (int64_t)value : INT64_MIN);
}

void kiln_device_map(kiln_work *work, const kiln_map_params *params)
{
    int last = params->rank - 1;
    int64_t rows = 1;
    for (int axis = 0; axis < last; axis++)
        rows *= params->dims[axis];
    bool in_quads = is_float(params->out.dtype) && params->out.strides[last] == 1;
    for (const kiln_strided &in : params->in)
        if (in.data && (!is_float(in.dtype) || (in.strides[last] != 0 && in.strides[last] != 1)))
            in_quads = false;
    if (in_quads)
        launch_each(work, "map_quads", kiln_map_quads, rows * KILN_CEIL_DIV(params->dims[last], 4),
                    *params);
    else
        launch_each(work, "map_elements", kiln_map_elements, rows * params->dims[last], *params);
}

constexpr int GATHER_BYTES = 16;

__global__ void kiln_gather(const __grid_constant__ kiln_gather_params p)
{
    int64_t outer = thread_index();
    int64_t byte = GATHER_BYTES * split_off(outer, KILN_CEIL_DIV(p.inner_bytes, GATHER_BYTES));
    int64_t item = split_off(outer, p.index_count);
    if (outer >= p.outer)
        return;
    int64_t index = load_integer(p.indices, p.index_dtype, item);
    index += index < 0 ? p.size : 0;

    packed<uint8_t, GATHER_BYTES> bytes = {};
    if (index >= 0 && index < p.size)
        bytes = load_packed<uint8_t, GATHER_BYTES>(
            (const uint8_t *)p.data + (outer * p.size + index) * p.inner_bytes + byte,
            p.inner_bytes - byte);
    else
        *p.fault = 1;
    store_packed((uint8_t *)p.out + (outer * p.index_count + item) * p.inner_bytes + byte,
                 p.inner_bytes - byte, bytes);
}

void kiln_device_gather(kiln_work *work, const kiln_gather_params *p)
{
    launch_each(work, "gather", kiln_gather,
                p->outer * p->index_count * KILN_CEIL_DIV(p->inner_bytes, GATHER_BYTES), *p);
}
