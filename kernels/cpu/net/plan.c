/* Finds the shapes, groups the steps in stages, and cuts each stage into tasks. */
#include "kernels/cpu/net/plan.h"

#include <string.h>

#include "kernels/cpu/net/conv.h"
#include "kernels/cpu/net/windows.h"

enum {
    OUTPUT = KILN_STEP_INPUTS, /* Among a step's tensors. */

    /* The runtime does not say how many threads it has. */
    ENOUGH_TASKS = 8,
    FEWEST_TASKS = 4,

    BLOCK_BYTES = 160 << 10, /* Of all the tensors that a task touches. */
    LEAST_BLOCK = 48,        /* Pixels, to repay reading the weights. */
    MOST_BLOCK = 1536,
    MOST_SPLIT_BLOCK = 256,
    BLOCK_STEP = 24, /* A multiple of every tile. */

    /* Every block reads all the weights of its stage, which must stay in the cache. Where they are
     * more, or many for each pixel, tasks divide them instead. */
    STAGE_WEIGHT_BYTES = 640 << 10,
    WEIGHT_BYTES_PER_PIXEL = 400,

    /* A tensor above the first is made in blocks of the second, by the tasks that read it, if
     * making some lines twice costs fewer multiply-adds than the third for each byte. */
    UNCACHED_BYTES = 768 << 10,
    LINES_BYTES = 320 << 10,
    MULTIPLY_ADDS_PER_BYTE = 24,
};

kiln_net_plan *kiln_net_plan_create(const kiln_net *net)
{
    kiln_net_plan *plan = calloc(1, sizeof *plan);
    if (!plan)
        return NULL;
    plan->steps = calloc(net->steps.count + 1, sizeof *plan->steps);
    plan->stages = calloc(net->steps.count + 1, sizeof *plan->stages);
    plan->places = calloc(net->tensors.count, sizeof *plan->places);
    plan->live = calloc(net->tensors.count, sizeof *plan->live);
    if (!plan->steps || !plan->stages || !plan->places || !plan->live) {
        kiln_net_plan_destroy(plan);
        return NULL;
    }
    for (size_t i = 0; i < net->steps.count; i++)
        plan->steps[i].step = &net->steps.items[i];
    return plan;
}

void kiln_net_plan_destroy(kiln_net_plan *plan)
{
    free(plan->steps);
    free(plan->stages);
    free(plan->places);
    free(plan->live);
    free(plan);
}

static kiln_status give_shape(kiln_net_place *place, kiln_net_shape shape, kiln_error *err)
{
    size_t count;
    if (!kiln_dims_checked_count(shape.sizes, KILN_NET_AXES, &count))
        return kiln_fail(err, KILN_ERR_INPUT, "images of %s are too large",
                         kiln_dims_text(shape.sizes, KILN_NET_AXES).text);
    if (place->is_made && !kiln_net_same_shape(&place->shape, &shape))
        return kiln_fail(err, KILN_ERR_INPUT, "images of %s and of %s cannot be concatenated",
                         kiln_dims_text(place->shape.sizes, KILN_NET_AXES).text,
                         kiln_dims_text(shape.sizes, KILN_NET_AXES).text);
    place->shape = shape;
    place->is_made = true;
    return KILN_OK;
}

static kiln_status resolve(const kiln_net *net, kiln_net_plan *plan, kiln_sized_step *sized,
                           kiln_error *err)
{
    const kiln_step *step = sized->step;
    const kiln_net_shape *inputs[KILN_STEP_INPUTS] = {0};
    memcpy(sized->tensors, step->tensors, sizeof sized->tensors);
    sized->absorbed = NULL, sized->is_absorbed = false;
    for (int slot = 0; slot < KILN_STEP_INPUTS; slot++) {
        kiln_net_place *place = kiln_net_place_of(net, plan, step->inputs[slot]);
        place->reader_count++;
        inputs[slot] = step->inputs[slot] ? &place->shape : NULL;
    }
    if (inputs[0])
        sized->shape = *inputs[0];
    if (step->window.rank)
        KILN_TRY(kiln_windows_resolve(sized, err));
    if (step->kind->resolve)
        KILN_TRY(step->kind->resolve(sized, inputs, err));
    if (step->kind == &kiln_step_output)
        kiln_net_port_describe(net, sized);
    kiln_net_shape shapes[KILN_STEP_OUTPUTS] = {sized->shape, {{sized->shape.sizes[0], 1, 1, 1}}};
    for (int i = 0; i < KILN_STEP_OUTPUTS && step->outputs[i]; i++)
        KILN_TRY(give_shape(kiln_net_place_of(net, plan, step->outputs[i]), shapes[i], err));
    return KILN_OK;
}

static void absorb(const kiln_net *net, kiln_net_plan *plan, kiln_sized_step *conv,
                   kiln_sized_step *next)
{
    const kiln_step *map = next->step;
    int sums = conv->tensors[OUTPUT];
    if (conv->step->kind != &kiln_step_conv || map->kind != &kiln_step_map ||
        map->inputs[0] != sums || net->tensors.items[sums].parent ||
        plan->places[sums].reader_count != 1 ||
        !kiln_net_conv_absorbs(conv->step->conv, &map->map) ||
        kiln_net_reads_around(net, plan, next, 0) ||
        (map->inputs[1] && kiln_net_reads_around(net, plan, next, 1)))
        return;
    conv->absorbed = map, next->is_absorbed = true;
    conv->tensors[KILN_CONV_STEP_RESIDUAL] = map->inputs[1];
    conv->tensors[OUTPUT] = map->outputs[0];
    memset(next->tensors, 0, sizeof next->tensors);
}

static size_t weight_bytes(const kiln_sized_step *sized)
{
    return sized->step->kind == &kiln_step_conv ? kiln_net_conv_weight_bytes(sized->step->conv) : 0;
}

static size_t channels_of(const kiln_net *net, const kiln_sized_step *sized)
{
    return kiln_net_channels(net, sized->tensors[sized->tensors[OUTPUT] ? OUTPUT : 0]);
}

static bool wants_split(const kiln_net *net, const kiln_sized_step *sized)
{
    const kiln_step *step = sized->step;
    if (channels_of(net, sized) <= KILN_NET_SPLIT_STEP)
        return false;
    if (step->kind != &kiln_step_conv)
        return step->kind == &kiln_step_mean;
    return kiln_net_conv_splits(step->conv) &&
           (weight_bytes(sized) > STAGE_WEIGHT_BYTES ||
            weight_bytes(sized) / WEIGHT_BYTES_PER_PIXEL > kiln_net_pixel_count(&sized->shape));
}

/* Will the task that runs `sized` have made all that it reads there of what the stage makes? */
static bool finds_input(const kiln_net *net, const kiln_net_plan *plan, const kiln_net_stage *stage,
                        const kiln_sized_step *sized, int slot)
{
    int input = sized->tensors[slot];
    for (size_t i = stage->first_step; input && i < stage->end_step; i++) {
        for (int at = OUTPUT; at < KILN_STEP_TENSORS; at++) {
            int made = plan->steps[i].tensors[at];
            if (kiln_net_root(net, made) != kiln_net_root(net, input))
                continue;
            if (kiln_net_reads_around(net, plan, sized, slot) ||
                (stage->block_channels && made != input))
                return false;
        }
    }
    return true;
}

static bool joins(const kiln_net *net, const kiln_net_plan *plan, const kiln_net_stage *stage,
                  const kiln_sized_step *sized)
{
    if (sized->step->window.rank || wants_split(net, sized) ||
        !kiln_net_same_shape(&sized->shape, &plan->steps[stage->first_step].shape) ||
        (stage->block_channels &&
         (!sized->step->kind->by_channel || channels_of(net, sized) != stage->channels)))
        return false;
    size_t weights = weight_bytes(sized);
    for (size_t i = stage->first_step; weights && i < stage->end_step; i++)
        weights += weight_bytes(&plan->steps[i]);
    for (int slot = 0; slot < KILN_STEP_INPUTS; slot++)
        if (!finds_input(net, plan, stage, sized, slot))
            return false;
    return weights <= STAGE_WEIGHT_BYTES;
}

static size_t pixels_per_block(const kiln_net *net, const kiln_net_plan *plan,
                               const kiln_net_stage *stage)
{
    if (stage->block_channels)
        return plan->steps[stage->leader].step->kind == &kiln_step_mean ? 1 : MOST_SPLIT_BLOCK;
    size_t pixel_bytes = 1;
    for (size_t i = stage->leader; i < stage->end_step; i++) {
        const kiln_net_tensor *t =
            &net->tensors.items[plan->steps[i].tensors[i == stage->leader ? 0 : OUTPUT]];
        pixel_bytes += t->stride_bytes;
    }
    pixel_bytes += net->tensors.items[plan->steps[stage->leader].tensors[OUTPUT]].stride_bytes;
    size_t pixels = kiln_net_pixel_count(&plan->steps[stage->leader].shape);
    size_t fitting = KILN_MIN(KILN_MAX(BLOCK_BYTES / pixel_bytes, LEAST_BLOCK), MOST_BLOCK);
    return KILN_MIN(KILN_MIN(fitting, KILN_MAX(KILN_CEIL_DIV(pixels, ENOUGH_TASKS), LEAST_BLOCK)),
                    KILN_MAX(KILN_CEIL_DIV(pixels, FEWEST_TASKS), BLOCK_STEP));
}

/* The size of equal parts of `total` that are at most about `most`. */
static size_t even_part(size_t total, size_t most)
{
    return KILN_CEIL_DIV(total, KILN_CEIL_DIV(total, most));
}

/* How many lines a step makes from a block of its input that stays in the cache. */
static size_t lines_in_cache(const kiln_net *net, const kiln_sized_step *sized)
{
    const kiln_conv_geometry *g = &sized->windows;
    size_t line_bytes = (size_t)g->in[2] * net->tensors.items[sized->tensors[0]].stride_bytes;
    size_t lines = 0;
    while (lines < (size_t)g->out[1] / FEWEST_TASKS &&
           kiln_windows_lines(g, lines + 1) <= LINES_BYTES / line_bytes)
        lines++;
    return lines;
}

/* The convolution that ends the stage `before`, or is followed there only by maps of its result, if
 * all that makes `tensor` for one reader. Otherwise NULL. */
static const kiln_sized_step *last_convolution(const kiln_net *net, const kiln_net_plan *plan,
                                               const kiln_net_stage *before, int tensor)
{
    for (size_t i = before->end_step; i-- > before->leader;) {
        const kiln_sized_step *sized = &plan->steps[i];
        const kiln_step_kind *kind = sized->step->kind;
        if (sized->is_absorbed)
            continue;
        if (sized->tensors[OUTPUT] != tensor || net->tensors.items[tensor].parent ||
            plan->places[tensor].reader_count != 1)
            return NULL;
        if (kind == &kiln_step_conv)
            return i > before->leader || i == before->first_step ? sized : NULL;
        if ((kind != &kiln_step_map && kind != &kiln_step_look_up) || sized->tensors[1])
            return NULL;
        tensor = sized->tensors[0];
    }
    return NULL;
}

/* Moves the steps that make the leader's input into its stage, where that pays. */
static void take_over_input(const kiln_net *net, const kiln_net_plan *plan, kiln_net_stage *before,
                            kiln_net_stage *stage)
{
    const kiln_sized_step *leader = &plan->steps[stage->leader];
    const kiln_conv_geometry *g = &leader->windows;
    if (!leader->step->window.rank || g->in[0] > 1 || g->out[0] > 1 || before->block_channels ||
        stage->block_channels)
        return;
    const kiln_sized_step *maker = last_convolution(net, plan, before, leader->tensors[0]);
    size_t pixel_bytes = net->tensors.items[leader->tensors[0]].stride_bytes;
    size_t lines = lines_in_cache(net, leader);
    if (!maker || !lines || kiln_net_pixel_count(&maker->shape) <= UNCACHED_BYTES / pixel_bytes)
        return;
    const kiln_net_conv_data *conv = maker->step->conv;
    double twice = (double)kiln_windows_lines(g, lines) / (double)lines / (double)g->stride[1] - 1;
    size_t multiply_adds = conv->outputs * conv->taps * (conv->inputs / conv->groups);
    if (twice * (double)multiply_adds <= MULTIPLY_ADDS_PER_BYTE * (double)pixel_bytes &&
        twice < 0.5)
        stage->first_step = before->end_step = (size_t)(maker - plan->steps);
}

static void cut(const kiln_net *net, const kiln_net_plan *plan, kiln_net_stage *stage)
{
    const kiln_sized_step *leader = &plan->steps[stage->leader];
    const int64_t *sizes = leader->shape.sizes;
    size_t pixels = kiln_net_pixel_count(&leader->shape);
    if (!pixels)
        return;
    size_t wanted = pixels_per_block(net, plan, stage);
    bool has_window = leader->step->window.rank;
    stage->planes = has_window ? (size_t)(sizes[0] * sizes[1]) : 1;
    stage->lines = has_window ? (size_t)sizes[2] : 1;
    stage->width = has_window ? (size_t)sizes[3] : pixels;
    stage->block_lines = 1, stage->block_width = stage->width;
    if (stage->leader > stage->first_step) {
        stage->block_lines = even_part(stage->lines, lines_in_cache(net, leader));
    } else if (stage->width > (stage->lines > 1 ? 4 : 1) * wanted) {
        size_t step = wanted < BLOCK_STEP ? 1 : wanted < 4 * BLOCK_STEP ? 6 : BLOCK_STEP;
        stage->block_width = KILN_ROUND_UP(even_part(stage->width, wanted), step);
    } else {
        stage->block_lines = even_part(stage->lines, KILN_CEIL_DIV(wanted, stage->width));
    }
    stage->task_count = stage->planes * KILN_CEIL_DIV(stage->lines, stage->block_lines) *
                        KILN_CEIL_DIV(stage->width, stage->block_width);
    if (stage->block_channels)
        stage->task_count *= KILN_CEIL_DIV(stage->channels, stage->block_channels);
}

static kiln_net_stage begin_stage(const kiln_net *net, const kiln_net_plan *plan, size_t index)
{
    kiln_net_stage stage = {index, .leader = index,
                            .channels = channels_of(net, &plan->steps[index])};
    if (wants_split(net, &plan->steps[index])) {
        size_t fitting = stage.channels / KILN_CEIL_DIV(weight_bytes(&plan->steps[index]) + 1,
                                                        (size_t)STAGE_WEIGHT_BYTES);
        size_t channels = KILN_MIN(stage.channels / ENOUGH_TASKS, fitting);
        stage.block_channels =
            KILN_MAX(channels - channels % KILN_NET_SPLIT_STEP, KILN_NET_SPLIT_STEP);
    }
    return stage;
}

kiln_status kiln_net_plan_make(const kiln_net *net, kiln_net_plan *plan, kiln_error *err)
{
    size_t count = net->steps.count;
    memset(plan->places, 0, net->tensors.count * sizeof *plan->places);
    for (size_t i = 0; i < count; i++)
        KILN_TRY(resolve(net, plan, &plan->steps[i], err));
    for (size_t i = 1; i < count; i++)
        absorb(net, plan, &plan->steps[i - 1], &plan->steps[i]);

    plan->stage_count = 0;
    kiln_net_stage *stage = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!stage || !(plan->steps[i].is_absorbed || joins(net, plan, stage, &plan->steps[i]))) {
            stage = &plan->stages[plan->stage_count++];
            *stage = begin_stage(net, plan, i);
        }
        stage->end_step = i + 1;
    }
    for (size_t i = 1; i < plan->stage_count; i++)
        take_over_input(net, plan, &plan->stages[i - 1], &plan->stages[i]);
    for (size_t i = 0; i < plan->stage_count; i++)
        if (plan->stages[i].first_step < plan->stages[i].end_step)
            cut(net, plan, &plan->stages[i]);
    return kiln_net_plan_memory(net, plan, err);
}
