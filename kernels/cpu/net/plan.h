/* How a net runs on inputs of some sizes.
 *
 * Steps are grouped in stages. A task takes one block of pixels through all the steps of a stage,
 * so what they hand each other is still in the cache, and a tensor that no other stage reads never
 * exists whole. Threads meet only between stages. */
#ifndef KILN_KERNELS_CPU_NET_PLAN_H
#define KILN_KERNELS_CPU_NET_PLAN_H

#include "kernels/cpu/net/steps.h"

typedef struct {
    size_t first_step, end_step;

    /* The step whose pixels the blocks are. Any before it make the lines that its windows read,
     * so that a large tensor never leaves the cache; neighbouring blocks both make a few. */
    size_t leader;

    /* Its pixels are `planes` of `lines` of `width`, and a block has `block_lines` whole lines, or
     * `block_width` pixels of one. */
    size_t planes, lines, width, block_lines, block_width;

    /* Unless `block_channels` is 0, tasks divide the channels too. */
    size_t channels, block_channels;

    int residual; /* A tensor from an earlier stage that a step after the first reads; or 0. */

    size_t task_count;
    size_t local_bytes, work_bytes; /* What each task needs. */
} kiln_net_stage;

/* Only a root has one. */
typedef struct {
    kiln_net_shape shape;
    bool is_made;
    size_t first_stage, last_stage;
    size_t reader_count;
    bool is_local;         /* Each task has its own block of it. */
    bool is_before_leader; /* That block is the lines that the leader reads. */
    size_t offset_bytes, size_bytes, stride_bytes;
} kiln_net_place;

typedef struct kiln_net_plan {
    struct kiln_net_plan *next;
    bool is_valid;
    kiln_sized_step *steps;
    kiln_net_place *places; /* By tensor. */
    kiln_net_stage *stages;
    size_t stage_count;
    int *live; /* Room for the memory's planning. */
    size_t shared_bytes, task_bytes;
} kiln_net_plan;

/* NULL if memory ran out. */
kiln_net_plan *kiln_net_plan_create(const kiln_net *net);
void kiln_net_plan_destroy(kiln_net_plan *plan);

/* From the shapes of the input steps. */
kiln_status kiln_net_plan_make(const kiln_net *net, kiln_net_plan *plan, kiln_error *err);

/* memory.c. The last part of that: where each tensor lives. */
kiln_status kiln_net_plan_memory(const kiln_net *net, kiln_net_plan *plan, kiln_error *err);

static inline kiln_net_place *kiln_net_place_of(const kiln_net *net, const kiln_net_plan *plan,
                                                int tensor)
{
    return &plan->places[kiln_net_root(net, tensor)];
}

/* Does the step read that input anywhere but at the pixel that it makes? */
static inline bool kiln_net_reads_around(const kiln_net *net, const kiln_net_plan *plan,
                                         const kiln_sized_step *sized, int slot)
{
    return sized->step->reads_around >> slot & 1 ||
           !kiln_net_same_shape(&kiln_net_place_of(net, plan, sized->tensors[slot])->shape,
                                &sized->shape);
}

#endif
