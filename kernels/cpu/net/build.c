/* Adds ops to a net. Whatever is a function of one uint8 tensor becomes a table of 256 entries. */
#include <string.h>

#include "kernels/cpu/net/conv.h"
#include "kernels/cpu/net/plan.h"
#include "kernels/cpu/net/windows.h"

enum { TABLE_SIZE = KILN_NET_TABLE_SIZE };

kiln_net *kiln_net_create(void)
{
    kiln_net *net = kiln_alloc(1, sizeof *net);
    net->arena = kiln_arena_create();
    pthread_mutex_init(&net->lock, NULL);
    kiln_net_add_tensor(net, KILN_DTYPE_UNKNOWN, 0); /* Number 0 stands for none. */
    return net;
}

void kiln_net_destroy(kiln_net *net)
{
    if (!net)
        return;
    KILN_EACH (conv, net->convs)
        for (size_t i = 0; i < (*conv)->matrix_count; i++)
            kiln_packed_free(&(*conv)->matrices[i]);
    for (kiln_net_plan *next, *plan = net->idle; plan; plan = next) {
        next = plan->next;
        kiln_net_plan_destroy(plan);
    }
    free(net->tensors.items);
    free(net->steps.items);
    free((void *)net->convs.items);
    kiln_arena_destroy(net->arena);
    pthread_mutex_destroy(&net->lock);
    free(net);
}

static kiln_net_tensor *tensor_of(const kiln_net *net, int tensor)
{
    return &net->tensors.items[tensor];
}

kiln_dtype kiln_net_dtype(const kiln_net *net, int tensor)
{
    return tensor_of(net, tensor)->dtype;
}

size_t kiln_net_channels(const kiln_net *net, int tensor)
{
    return tensor_of(net, tensor)->channels;
}

int kiln_net_add_tensor(kiln_net *net, kiln_dtype dtype, size_t channels)
{
    KILN_PUSH(net->tensors, (kiln_net_tensor){dtype, channels, kiln_pixel_bytes(dtype, channels),
                                              .producer = -1});
    return (int)net->tensors.count - 1;
}

static int add_like(kiln_net *net, int tensor)
{
    return kiln_net_add_tensor(net, kiln_net_dtype(net, tensor), kiln_net_channels(net, tensor));
}

int kiln_net_add_step(kiln_net *net, kiln_step step)
{
    if (step.outputs[0])
        tensor_of(net, step.outputs[0])->producer = (int)net->steps.count;
    KILN_PUSH(net->steps, step);
    return step.outputs[0];
}

static void *allocate_aligned(kiln_net *net, size_t size_bytes)
{
    uint8_t *block = kiln_arena_alloc(net->arena, size_bytes + KILN_CACHE_LINE_BYTES, 1);
    return block + -(uintptr_t)block % KILN_CACHE_LINE_BYTES;
}

float *kiln_net_floats(kiln_net *net, size_t count, const float *values)
{
    float *copy = allocate_aligned(net, count * sizeof *copy + KILN_NET_SLACK_BYTES);
    for (size_t i = 0; values && i < count + KILN_NET_SLACK_BYTES / sizeof *copy; i++)
        copy[i] = i < count ? values[i] : copy[i - count];
    return copy;
}

int kiln_net_input(kiln_net *net, size_t port, kiln_net_layout layout, kiln_dtype dtype,
                   size_t channels, bool broadcasts)
{
    int x = kiln_net_add_tensor(net, dtype, channels);
    tensor_of(net, x)->is_input = true;
    return kiln_net_add_step(
        net, (kiln_step){&kiln_step_input, .outputs = {x}, .port = {port, layout, broadcasts}});
}

void kiln_net_output(kiln_net *net, size_t port, kiln_net_layout layout, int tensor)
{
    kiln_net_add_step(
        net, (kiln_step){&kiln_step_output, .inputs = {tensor}, .port = {port, layout, false}});
}

/* The uint8 tensor of which `tensor` is a function, or 0. */
static int source_of(const kiln_net *net, int tensor)
{
    const kiln_net_tensor *t = tensor_of(net, tensor);
    return t->source ? t->source : t->dtype == KILN_UINT8 ? tensor : 0;
}

static float entry_of(const kiln_net *net, int tensor, kiln_byte_grid grid, int index)
{
    const float *table = tensor_of(net, tensor)->table;
    float value = table ? table[index] : (float)index;
    return grid.scale != 0 ? (value - (float)grid.zero) * grid.scale : value;
}

static float apply_function(const kiln_elementwise *m, float x)
{
    switch (m->function) {
    case KILN_FUNCTION_CLAMP:
        return fminf(fmaxf(x, m->low), m->high);
    case KILN_FUNCTION_LEAKY:
        return x < 0 ? x * m->slope : x;
    case KILN_FUNCTION_SIGMOID:
        return 1 / (1 + expf(-x));
    case KILN_FUNCTION_SILU:
        return (float)kiln_activate(KILN_ACTIVATION_SILU, x);
    case KILN_FUNCTION_HARD_SWISH:
        return (float)kiln_activate(KILN_ACTIVATION_HARD_SWISH, x);
    default:
        return x;
    }
}

static bool is_uniform(kiln_affine_map map, size_t channels)
{
    for (size_t c = 1; map.gain && c < channels; c++)
        if (map.gain[c] != map.gain[0] || map.shift[c] != map.shift[0])
            return false;
    return true;
}

static float apply_affine(kiln_affine_map map, float x)
{
    return map.gain ? x * map.gain[0] + map.shift[0] : x;
}

/* The map's result for each value of its operands' one source, or NULL. */
static float *tabulate(kiln_net *net, const kiln_elementwise *m, int a, int b)
{
    size_t channels = kiln_net_channels(net, a);
    if (!source_of(net, a) || (b && source_of(net, b) != source_of(net, a)) ||
        !is_uniform(m->before, channels) || !is_uniform(m->after, channels))
        return NULL;
    float *table = kiln_arena_alloc(net->arena, TABLE_SIZE, sizeof *table);
    for (int i = 0; i < TABLE_SIZE; i++) {
        float v = entry_of(net, a, m->operands[0], i);
        float other = b ? entry_of(net, b, m->operands[1], i) : 0;
        v = m->combine == KILN_COMBINE_MULTIPLY ? v * other : v + other;
        v = apply_affine(m->after, apply_function(m, apply_affine(m->before, v)));
        table[i] = m->result.scale == 0
                       ? v
                       : fminf(fmaxf(rintf(v / m->result.scale) + (float)m->result.zero, 0), 255);
    }
    return table;
}

static int add_look_up(kiln_net *net, int source, const float *table)
{
    uint8_t *bytes = allocate_aligned(net, TABLE_SIZE);
    bool changes = false;
    for (int i = 0; i < TABLE_SIZE; i++)
        changes |= (bytes[i] = (uint8_t)table[i]) != i;
    if (!changes)
        return source;
    int y = add_like(net, source);
    tensor_of(net, y)->source = source;
    tensor_of(net, y)->table = table;
    return kiln_net_add_step(
        net, (kiln_step){&kiln_step_look_up, .inputs = {source}, .outputs = {y}, .table = bytes});
}

int kiln_net_clamp_bytes(kiln_net *net, int x, uint8_t low, uint8_t high)
{
    kiln_elementwise clamp = {.function = KILN_FUNCTION_CLAMP, .low = low, .high = high};
    return add_look_up(net, source_of(net, x), tabulate(net, &clamp, x, 0));
}

static bool is_only(const kiln_elementwise *m, kiln_combine combine, kiln_function function)
{
    return m->combine == combine && m->function == function && !m->before.gain && !m->after.gain &&
           m->operands[0].scale == 0 && m->operands[1].scale == 0;
}

static bool is_sigmoid_of(const kiln_net *net, int gate, int x)
{
    int index = tensor_of(net, gate)->producer;
    const kiln_step *step = index < 0 ? NULL : &net->steps.items[index];
    return step && step->kind == &kiln_step_map && step->inputs[0] == x &&
           is_only(&step->map, KILN_COMBINE_NONE, KILN_FUNCTION_SIGMOID);
}

static kiln_affine_map copy_affine(kiln_net *net, kiln_affine_map map, size_t first, size_t count)
{
    if (!map.gain)
        return map;
    return (kiln_affine_map){kiln_net_floats(net, count, map.gain + first),
                             kiln_net_floats(net, count, map.shift + first)};
}

/* Scaling or quantising a concatenation goes part by part, where it can join what makes each. */
static int map_parts(kiln_net *net, kiln_elementwise map, int whole)
{
    size_t count = tensor_of(net, whole)->part_count, first = 0;
    int *parts = kiln_arena_copy(net->arena, tensor_of(net, whole)->parts, count, sizeof *parts);
    for (size_t i = 0; i < count; i++) {
        size_t channels = kiln_net_channels(net, parts[i]);
        kiln_elementwise own = map;
        own.before = copy_affine(net, map.before, first, channels);
        own.after = copy_affine(net, map.after, first, channels);
        parts[i] = kiln_net_map(net, own, parts[i], 0);
        first += channels;
    }
    return kiln_net_concat(net, count, parts);
}

/* Quantising gives the same before a step that only selects, which then moves a quarter of the
 * bytes. Returns 0 if no such step makes x. */
static int quantise_first(kiln_net *net, kiln_elementwise quantise, int x)
{
    int index = tensor_of(net, x)->producer;
    kiln_step step = index < 0 ? (kiln_step){0} : net->steps.items[index];
    if (step.kind != &kiln_step_repeat &&
        (step.kind != &kiln_step_pool || step.pool != KILN_POOL_MAX))
        return 0;
    step.inputs[0] = kiln_net_map(net, quantise, step.inputs[0], 0);
    step.outputs[0] = add_like(net, step.inputs[0]);
    return kiln_net_add_step(net, step);
}

static int add_map(kiln_net *net, kiln_elementwise map, int a, int b)
{
    if (!b && !map.function && tensor_of(net, a)->parts && kiln_net_dtype(net, a) == KILN_FLOAT32)
        return map_parts(net, map, a);
    if (is_only(&map, KILN_COMBINE_MULTIPLY, KILN_FUNCTION_NONE) &&
        (is_sigmoid_of(net, a, b) || is_sigmoid_of(net, b, a))) {
        map.combine = KILN_COMBINE_NONE, map.function = KILN_FUNCTION_SILU;
        a = is_sigmoid_of(net, a, b) ? b : a, b = 0;
    }
    const float *table = tabulate(net, &map, a, b);
    if (table && map.result.scale != 0)
        return add_look_up(net, source_of(net, a), table);

    size_t channels = kiln_net_channels(net, a);
    int y = kiln_net_add_tensor(net, map.result.scale != 0 ? KILN_UINT8 : KILN_FLOAT32, channels);
    tensor_of(net, y)->source = table ? source_of(net, a) : 0;
    tensor_of(net, y)->table = table;
    map.before = copy_affine(net, map.before, 0, channels);
    map.after = copy_affine(net, map.after, 0, channels);
    return kiln_net_add_step(
        net, (kiln_step){&kiln_step_map, .inputs = {a, b}, .outputs = {y}, .map = map});
}

/* The runtime gives each reader of a DequantizeLinear a copy of it, and here they are one again. */
int kiln_net_map(kiln_net *net, kiln_elementwise map, int a, int b)
{
    bool quantises = map.result.scale != 0;
    if (b || map.function || map.before.gain || map.after.gain ||
        quantises == (map.operands[0].scale != 0))
        return add_map(net, map, a, b);
    kiln_byte_grid grid = quantises ? map.result : map.operands[0];
    const kiln_net_tensor *t = tensor_of(net, a);
    if (t->converted && t->converted_on.scale == grid.scale && t->converted_on.zero == grid.zero)
        return t->converted;
    int y = quantises ? quantise_first(net, map, a) : 0;
    y = y ? y : add_map(net, map, a, 0);
    tensor_of(net, a)->converted = y;
    tensor_of(net, a)->converted_on = grid;
    return y;
}

int kiln_net_pool(kiln_net *net, kiln_pool how, const kiln_conv_spec *window, const int *kernel,
                  int x)
{
    kiln_step step = {&kiln_step_pool, .inputs = {x}, .outputs = {add_like(net, x)}, .pool = how};
    kiln_step_set_window(&step, window, kernel);
    return kiln_net_add_step(net, step);
}

int kiln_net_mean(kiln_net *net, int x)
{
    return kiln_net_add_step(net, (kiln_step){&kiln_step_mean, .inputs = {x},
                                              .outputs = {add_like(net, x)}, .reads_around = 1});
}

int kiln_net_repeat(kiln_net *net, int rank, const int *times, int x)
{
    kiln_step step = {&kiln_step_repeat, .inputs = {x}, .outputs = {add_like(net, x)},
                      .reads_around = 1, .times = {1, 1, 1}};
    memcpy(step.times + KILN_CONV_MAX_RANK - rank, times, (size_t)rank * sizeof *times);
    return kiln_net_add_step(net, step);
}

int kiln_net_slice(kiln_net *net, int x, size_t first, size_t count)
{
    int part = kiln_net_add_tensor(net, kiln_net_dtype(net, x), count);
    tensor_of(net, part)->parent = x;
    tensor_of(net, part)->first_channel = first;
    if (tensor_of(net, x)->source) {
        int source = kiln_net_slice(net, tensor_of(net, x)->source, first, count);
        tensor_of(net, part)->source = source;
        tensor_of(net, part)->table = tensor_of(net, x)->table;
    }
    return part;
}

int kiln_net_concat(kiln_net *net, size_t count, const int *parts)
{
    size_t channels = 0, first = 0;
    for (size_t i = 0; i < count; i++)
        channels += kiln_net_channels(net, parts[i]);
    int whole = kiln_net_add_tensor(net, kiln_net_dtype(net, parts[0]), channels);
    tensor_of(net, whole)->parts = kiln_arena_copy(net->arena, parts, count, sizeof *parts);
    tensor_of(net, whole)->part_count = count;
    for (size_t i = 0; i < count; i++) {
        int place = kiln_net_slice(net, whole, first, kiln_net_channels(net, parts[i]));
        kiln_net_add_step(
            net, (kiln_step){&kiln_step_look_up, .inputs = {parts[i]}, .outputs = {place}});
        first += kiln_net_channels(net, place);
    }
    return whole;
}

kiln_status kiln_net_finish(kiln_net *net, kiln_cpu_session *session, kiln_error *err)
{
    kiln_net_simplify(net);
    KILN_EACH (step, net->steps)
        if (step->kind == &kiln_step_conv)
            KILN_TRY(kiln_net_conv_pack(net, step->conv, session, err));
    return KILN_OK;
}
