#include <stdatomic.h>

#include "kernels/cpu/net/plan.h"
#include "kernels/cpu/net/windows.h"

typedef struct {
    const kiln_net *net;
    const kiln_net_plan *plan;
    kiln_cpu_session *session;
    uint8_t *shared;
    const kiln_net_stage *stage;
    atomic_bool lacks_memory;
} run;

/* What one task has to itself. */
typedef struct {
    uint8_t *memory;
    kiln_net_block block, before_leader;
} share;

static kiln_net_view view_of(const run *r, int tensor, const share *own)
{
    if (!tensor)
        return (kiln_net_view){0};
    const kiln_net_tensor *tensors = r->net->tensors.items, *t = &tensors[tensor];
    size_t element_bytes = t->dtype == KILN_UINT8 ? 1 : sizeof(float), first_channel = 0;
    for (; tensors[tensor].parent; tensor = tensors[tensor].parent)
        first_channel += tensors[tensor].first_channel;
    const kiln_net_place *place = &r->plan->places[tensor];
    const kiln_net_block *block = place->is_before_leader ? &own->before_leader : &own->block;
    uint8_t *data = (place->is_local ? own->memory : r->shared) + place->offset_bytes;
    return (kiln_net_view){{data + first_channel * element_bytes, place->stride_bytes},
                           place->is_local ? block->first : 0,
                           place->is_local ? block->low : 0,
                           element_bytes,
                           t->channels,
                           &place->shape};
}

/* Points `block` at a step. */
static void turn_to(const run *r, const kiln_sized_step *sized, const share *own,
                    kiln_net_block *block)
{
    block->sized = sized;
    for (int slot = 0; slot < KILN_STEP_INPUTS; slot++)
        block->inputs[slot] = view_of(r, sized->tensors[slot], own);
    for (int slot = 0; slot < KILN_STEP_OUTPUTS; slot++)
        block->outputs[slot] = view_of(r, sized->tensors[KILN_STEP_INPUTS + slot], own);
    if (!r->stage->block_channels)
        block->high = (block->outputs[0].shape ? block->outputs : block->inputs)->channels;
}

/* Neighbouring tasks have the same channels, and so the same weights. */
static kiln_net_block block_of(const kiln_net_stage *s, size_t task)
{
    size_t across = KILN_CEIL_DIV(s->width, s->block_width);
    size_t down = KILN_CEIL_DIV(s->lines, s->block_lines);
    size_t column = task % across * s->block_width, line = task / across % down * s->block_lines;
    size_t plane = task / across / down % s->planes;
    size_t low = task / across / down / s->planes * s->block_channels;
    return (kiln_net_block){.first = (plane * s->lines + line) * s->width + column,
                            .count = KILN_MIN(s->block_lines, s->lines - line) *
                                     KILN_MIN(s->block_width, s->width - column),
                            .low = low,
                            .high = KILN_MIN(low + s->block_channels, s->channels)};
}

static void run_steps(const run *r, size_t first, size_t end, share *own, kiln_net_block *block)
{
    for (size_t i = first; i < end && block->count; i++) {
        const kiln_sized_step *sized = &r->plan->steps[i];
        if (sized->is_absorbed)
            continue;
        turn_to(r, sized, own, block);
        sized->step->kind->run(block);
        block->upcoming = (kiln_bytes){0};
    }
}

static void run_task(void *context, size_t task)
{
    run *r = context;
    const kiln_net_stage *stage = r->stage;
    void *memory;
    kiln_error unused;
    if (kiln_scratch_take(r->session, r->plan->task_bytes, &memory, &unused) != KILN_OK) {
        r->lacks_memory = true;
        return;
    }
    share own = {memory, .block = block_of(stage, task)};
    own.block.loops = r->session->isa->net;
    own.block.work = own.memory + stage->local_bytes;
    if (stage->first_step < stage->leader) {
        own.before_leader = own.block;
        kiln_windows_cover(&r->plan->steps[stage->leader].windows, &own.before_leader);
        run_steps(r, stage->first_step, stage->leader, &own, &own.before_leader);
    }
    /* After a stage's first block its weights are in the cache, and its leader has time to fetch
     * what the others will wait for. */
    if (task && stage->residual) {
        kiln_net_view residual = view_of(r, stage->residual, &own);
        own.block.upcoming = (kiln_bytes){kiln_net_part(&own.block, &residual).data,
                                          own.block.count * residual.pixels.stride_bytes};
    }
    run_steps(r, stage->leader, stage->end_step, &own, &own.block);
    kiln_scratch_give_back(r->session, memory);
}

static kiln_status run_stages(run *r, const kiln_call *call, kiln_error *err)
{
    const kiln_net_plan *plan = r->plan;
    for (r->stage = plan->stages; r->stage < plan->stages + plan->stage_count; r->stage++) {
        for (size_t i = r->stage->first_step; i < r->stage->end_step; i++) {
            if (!plan->steps[i].step->kind->prepare)
                continue;
            share all = {.memory = r->shared};
            turn_to(r, &plan->steps[i], &all, &all.block);
            plan->steps[i].step->kind->prepare(&all.block);
        }
        call->parallel_for(call, run_task, r, r->stage->task_count);
        if (r->lacks_memory)
            return kiln_fail(err, KILN_ERR_FULL, "no memory for a convolution's %zu bytes",
                             plan->task_bytes);
    }
    return KILN_OK;
}

/* The plan is made again only if an input has other sizes than in its last run. */
static kiln_status bind_ports(const kiln_net *net, kiln_net_plan *plan, const kiln_call *call,
                              const kiln_net_ports *ports, kiln_error *err)
{
    bool fits = plan->is_valid;
    plan->is_valid = false;
    kiln_sized_step *end = plan->steps + net->steps.count;
    for (kiln_sized_step *sized = plan->steps; sized < end; sized++) {
        if (sized->step->kind != &kiln_step_input)
            continue;
        kiln_net_shape before = sized->shape;
        KILN_TRY(ports->input(call, sized->step->port.index, &sized->port, err));
        KILN_TRY(kiln_net_port_read(net, sized, err));
        fits = fits && kiln_net_same_shape(&before, &sized->shape);
    }
    if (!fits)
        KILN_TRY(kiln_net_plan_make(net, plan, err));
    plan->is_valid = true;
    for (kiln_sized_step *sized = plan->steps; sized < end; sized++)
        if (sized->step->kind == &kiln_step_output)
            KILN_TRY(ports->output(call, sized->step->port.index, &sized->port, err));
    return KILN_OK;
}

kiln_status kiln_net_run(kiln_net *net, const kiln_call *call, const kiln_net_ports *ports,
                         kiln_error *err)
{
    pthread_mutex_lock(&net->lock);
    kiln_net_plan *plan = net->idle;
    if (plan)
        net->idle = plan->next;
    pthread_mutex_unlock(&net->lock);
    if (!plan && !(plan = kiln_net_plan_create(net)))
        return kiln_fail(err, KILN_ERR_FULL, "no memory to plan a run of convolutions");

    void *shared = NULL;
    kiln_status status = bind_ports(net, plan, call, ports, err);
    if (status == KILN_OK)
        status = kiln_scratch_take(call->session, plan->shared_bytes, &shared, err);
    if (status == KILN_OK) {
        status = run_stages(&(run){net, plan, call->session, .shared = shared}, call, err);
        kiln_scratch_give_back(call->session, shared);
    }
    pthread_mutex_lock(&net->lock);
    plan->next = net->idle;
    net->idle = plan;
    pthread_mutex_unlock(&net->lock);
    return status;
}
