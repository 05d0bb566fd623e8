/* Fuses a net's steps, and puts them in the order that keeps most in the cache. */
#include <string.h>

#include "kernels/cpu/net/steps.h"

/* A step without a kind is one that was removed. */
static void close_gaps(kiln_net *net)
{
    size_t kept = 0;
    KILN_EACH (step, net->steps)
        if (step->kind)
            net->steps.items[kept++] = *step;
    net->steps.count = kept;
}

/* Removes what no output needs, and counts the readers of each root. */
static void remove_dead(kiln_net *net, size_t *readers)
{
    memset(readers, 0, net->tensors.count * sizeof *readers);
    for (size_t i = net->steps.count; i-- > 0;) {
        kiln_step *step = &net->steps.items[i];
        if (step->outputs[0] && !readers[kiln_net_root(net, step->outputs[0])])
            step->kind = NULL;
        for (int slot = 0; step->kind && slot < KILN_STEP_INPUTS; slot++)
            readers[kiln_net_root(net, step->inputs[slot])]++;
    }
}

static kiln_step *map_that_makes(const kiln_net *net, int tensor)
{
    int index = net->tensors.items[tensor].producer;
    return index >= 0 && net->steps.items[index].kind == &kiln_step_map ? &net->steps.items[index]
                                                                        : NULL;
}

/* Has a reader take the bytes, where its input is only their real values. */
static void read_bytes(const kiln_net *net, int *input, kiln_byte_grid *grid)
{
    const kiln_step *maker = map_that_makes(net, *input);
    const kiln_elementwise *m = maker ? &maker->map : NULL;
    if (m && m->operands[0].scale != 0 && m->result.scale == 0 && !m->combine && !m->function &&
        !m->before.gain && !m->after.gain) {
        *input = maker->inputs[0];
        *grid = m->operands[0];
    }
}

static bool append_affine(kiln_elementwise *m, kiln_affine_map affine)
{
    kiln_affine_map *place =
        m->function || m->before.gain || m->after.gain ? &m->after : &m->before;
    if (affine.gain && place->gain)
        return false;
    if (affine.gain)
        *place = affine;
    return true;
}

/* Makes `m` do `next` as well. It is spoiled if that fails. */
static bool append(kiln_elementwise *m, const kiln_elementwise *next)
{
    if (next->combine || m->result.scale != 0 || !append_affine(m, next->before) ||
        (next->function && (m->function || m->after.gain)))
        return false;
    if (next->function)
        m->function = next->function, m->low = next->low, m->high = next->high,
        m->slope = next->slope;
    m->result = next->result;
    return append_affine(m, next->after);
}

static void merge_maps(kiln_net *net, const size_t *readers)
{
    KILN_EACH (step, net->steps) {
        if (step->kind != &kiln_step_map)
            continue;
        kiln_step *earlier = map_that_makes(net, step->inputs[0]);
        if (!earlier || readers[step->inputs[0]] != 1)
            continue;
        kiln_elementwise both = earlier->map;
        if (!append(&both, &step->map))
            continue;
        step->map = both;
        memcpy(step->inputs, earlier->inputs, sizeof step->inputs);
        earlier->kind = NULL;
    }
}

static bool needs(const kiln_net *net, const kiln_step *step, const kiln_step *earlier)
{
    for (int slot = 0; earlier->outputs[0] && slot < KILN_STEP_INPUTS; slot++)
        if (kiln_net_root(net, step->inputs[slot]) == kiln_net_root(net, earlier->outputs[0]))
            return true;
    return false;
}

/* A step that goes pixel by pixel moves up behind what it reads, and can then join its stage. */
static void hoist_light_steps(kiln_net *net)
{
    kiln_step *steps = net->steps.items;
    for (size_t i = 0; i < net->steps.count; i++) {
        kiln_step step = steps[i];
        if (step.kind == &kiln_step_conv || step.kind == &kiln_step_input || step.reads_around)
            continue;
        size_t place = i;
        while (place && !needs(net, &step, &steps[place - 1]))
            place--;
        memmove(steps + place + 1, steps + place, (i - place) * sizeof step);
        steps[place] = step;
    }
}

/* A part of a concatenation is made where it belongs, unless it already lives within another.
 * An input is not, since copying it in may write past its channels. */
static void remove_copies(kiln_net *net)
{
    KILN_EACH (step, net->steps) {
        kiln_net_tensor *part = &net->tensors.items[step->inputs[0]];
        if (step->kind == &kiln_step_look_up && !step->table && !part->parent && !part->is_input) {
            part->parent = step->outputs[0];
            step->kind = NULL;
        }
    }
}

void kiln_net_simplify(kiln_net *net)
{
    size_t *readers = kiln_alloc(net->tensors.count, sizeof *readers);
    KILN_EACH (step, net->steps) {
        if (step->kind == &kiln_step_mean)
            read_bytes(net, &step->inputs[0], &step->grid);
        for (int slot = 0; step->kind == &kiln_step_map && slot < 2; slot++)
            read_bytes(net, &step->inputs[slot], &step->map.operands[slot]);
    }
    remove_dead(net, readers);
    merge_maps(net, readers);
    free(readers);
    close_gaps(net);
    hoist_light_steps(net);
    remove_copies(net);
    close_gaps(net);
}
