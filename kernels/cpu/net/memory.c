/* Places a plan's tensors: in one block that they share over time, or in each task's own. */
#include <string.h>

#include "kernels/cpu/net/conv.h"
#include "kernels/cpu/net/plan.h"
#include "kernels/cpu/net/windows.h"

enum { OUTPUT = KILN_STEP_INPUTS };

/* Larger than any memory, and small enough to add up. */
static const size_t beyond_reason = (size_t)1 << 46;

static size_t bytes_for(size_t count, size_t size_bytes)
{
    if (size_bytes && count > beyond_reason / size_bytes)
        return beyond_reason;
    return KILN_ROUND_UP(count * size_bytes, KILN_CACHE_LINE_BYTES) + KILN_NET_SLACK_BYTES;
}

static void find_lifetimes(const kiln_net *net, kiln_net_plan *plan)
{
    for (size_t tensor = 0; tensor < net->tensors.count; tensor++)
        plan->places[tensor].is_made = false;
    for (size_t at = 0; at < plan->stage_count; at++) {
        const kiln_net_stage *stage = &plan->stages[at];
        for (size_t i = stage->first_step; i < stage->end_step; i++) {
            for (int slot = 0; slot < KILN_STEP_TENSORS; slot++) {
                int tensor = plan->steps[i].tensors[slot];
                kiln_net_place *place = kiln_net_place_of(net, plan, tensor);
                if (!place->is_made)
                    place->is_made = place->is_local = true, place->first_stage = at;
                place->last_stage = at;
                if (place->first_stage != at ||
                    (stage->block_channels && net->tensors.items[tensor].parent))
                    place->is_local = false;
            }
        }
    }
}

/* An input whose memory the step's output can take over, element for element; or 0. */
static int overwritable(const kiln_net *net, const kiln_net_plan *plan, size_t at,
                        const kiln_sized_step *sized)
{
    const kiln_net_stage *stage = &plan->stages[at];
    const kiln_net_tensor *y = &net->tensors.items[sized->tensors[OUTPUT]];
    for (int slot = 0; slot < KILN_STEP_INPUTS && !y->parent; slot++) {
        int input = sized->tensors[slot];
        const kiln_net_tensor *x = &net->tensors.items[input];
        const kiln_net_place *place = &plan->places[input];
        bool is_elementwise = sized->step->kind == &kiln_step_map ||
                              (sized->absorbed && slot == KILN_CONV_STEP_RESIDUAL);
        if (!is_elementwise || x->parent || x->dtype != y->dtype ||
            x->stride_bytes != y->stride_bytes || place->is_local || place->last_stage != at ||
            kiln_net_reads_around(net, plan, sized, slot))
            continue;
        size_t uses = 0;
        for (size_t i = stage->first_step; i < stage->end_step; i++)
            for (int other = 0; other < KILN_STEP_TENSORS; other++)
                uses += kiln_net_root(net, plan->steps[i].tensors[other]) == input;
        if (uses == 1)
            return input;
    }
    return 0;
}

/* `live` is in the order of the offsets. A tensor takes the first gap that holds it. */
static void place_shared(kiln_net_plan *plan, int root, int overwritten, size_t *live_count)
{
    kiln_net_place *place = &plan->places[root];
    size_t index = 0;
    for (place->offset_bytes = 0; index < *live_count; index++) {
        const kiln_net_place *other = &plan->places[plan->live[index]];
        if (plan->live[index] == overwritten) {
            place->offset_bytes = other->offset_bytes;
            plan->live[index] = root;
            return;
        }
        if (!overwritten && place->offset_bytes + place->size_bytes <= other->offset_bytes)
            break;
        place->offset_bytes = other->offset_bytes + other->size_bytes;
    }
    memmove(plan->live + index + 1, plan->live + index, (*live_count - index) * sizeof *plan->live);
    plan->live[index] = root;
    ++*live_count;
    plan->shared_bytes = KILN_MAX(plan->shared_bytes, place->offset_bytes + place->size_bytes);
}

/* The largest block that a task gives the step. */
static void find_block(const kiln_net_plan *plan, const kiln_net_stage *stage,
                       const kiln_sized_step *sized, size_t *lines, size_t *width)
{
    const kiln_sized_step *leader = &plan->steps[stage->leader];
    *lines = sized < leader ? kiln_windows_lines(&leader->windows, stage->block_lines)
                            : stage->block_lines;
    *width = sized < leader ? (size_t)leader->windows.in[2] : stage->block_width;
}

static void place_outputs(const kiln_net *net, kiln_net_plan *plan, size_t at,
                          const kiln_sized_step *sized, size_t *live_count)
{
    kiln_net_stage *stage = &plan->stages[at];
    size_t lines, width;
    find_block(plan, stage, sized, &lines, &width);
    for (int slot = OUTPUT; slot < KILN_STEP_TENSORS; slot++) {
        int root = kiln_net_root(net, sized->tensors[slot]);
        const kiln_net_tensor *t = &net->tensors.items[root];
        kiln_net_place *place = &plan->places[root];
        if (!root || place->size_bytes)
            continue;
        place->stride_bytes = place->is_local && stage->block_channels
                                  ? kiln_pixel_bytes(t->dtype, stage->block_channels)
                                  : t->stride_bytes;
        place->size_bytes =
            bytes_for(place->is_local ? lines * width : kiln_net_pixel_count(&place->shape),
                      place->stride_bytes);
        if (place->is_local) {
            place->is_before_leader = sized < &plan->steps[stage->leader];
            place->offset_bytes = stage->local_bytes;
            stage->local_bytes += place->size_bytes;
        } else {
            place_shared(plan, root, overwritable(net, plan, at, sized), live_count);
        }
    }
}

static size_t work_bytes(const kiln_net *net, const kiln_net_plan *plan,
                         const kiln_net_stage *stage, const kiln_sized_step *sized)
{
    const kiln_step *step = sized->step;
    const kiln_net_tensor *x = &net->tensors.items[step->inputs[0]];
    size_t lines, width;
    find_block(plan, stage, sized, &lines, &width);
    size_t windows =
        kiln_windows_bytes(sized, lines, width, kiln_pixel_bytes(x->dtype, x->channels));
    return KILN_MIN(windows, beyond_reason) +
           (step->kind->work_bytes ? step->kind->work_bytes(net, sized, lines * width) : 0);
}

static int find_residual(const kiln_net *net, const kiln_net_plan *plan, size_t at)
{
    const kiln_net_stage *stage = &plan->stages[at];
    for (size_t i = stage->leader + 1; !stage->block_channels && i < stage->end_step; i++) {
        for (int slot = 0; slot < KILN_STEP_INPUTS; slot++) {
            int input = plan->steps[i].tensors[slot];
            if (input && !net->tensors.items[input].parent &&
                plan->places[input].first_stage < at &&
                !kiln_net_reads_around(net, plan, &plan->steps[i], slot))
                return input;
        }
    }
    return 0;
}

kiln_status kiln_net_plan_memory(const kiln_net *net, kiln_net_plan *plan, kiln_error *err)
{
    find_lifetimes(net, plan);
    size_t live_count = 0;
    plan->shared_bytes = plan->task_bytes = 0;
    for (size_t at = 0; at < plan->stage_count; at++) {
        kiln_net_stage *stage = &plan->stages[at];
        for (size_t i = stage->first_step; i < stage->end_step; i++) {
            place_outputs(net, plan, at, &plan->steps[i], &live_count);
            size_t needed = stage->task_count ? work_bytes(net, plan, stage, &plan->steps[i]) : 0;
            stage->work_bytes = KILN_MAX(stage->work_bytes, needed);
        }
        stage->residual = find_residual(net, plan, at);
        plan->task_bytes = KILN_MAX(plan->task_bytes, stage->local_bytes + stage->work_bytes);
        if (plan->shared_bytes >= beyond_reason || plan->task_bytes >= beyond_reason)
            return kiln_fail(err, KILN_ERR_FULL, "no memory for convolutions of these sizes");
        size_t kept = 0;
        for (size_t i = 0; i < live_count; i++)
            if (plan->places[plan->live[i]].last_stage > at)
                plan->live[kept++] = plan->live[i];
        live_count = kept;
    }
    return KILN_OK;
}
