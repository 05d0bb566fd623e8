/* The other value of a flag, which may lead into a branch that no sample takes. */
#include "verify/probes/probe.h"

enum { MAX_FLAGS = 4, MAX_STEPS_TO_BRANCH = 6 };

static bool chooses_a_branch(const kiln_value *value, int steps_left)
{
    static const char *const passing[] = {
        "Cast",    "Identity", "Not", "Squeeze", "Unsqueeze",      "Reshape",     "Gather", "Equal",
        "Greater", "Less",     "And", "Or",      "GreaterOrEqual", "LessOrEqual", NULL};
    KILN_EACH (use, value->uses) {
        const kiln_node *node = use->node;
        if (use->slot == 0 && (kiln_node_is(node, "If") || kiln_node_is(node, "Where")))
            return true;
        if (steps_left && kiln_name_index(passing, node->op_type) >= 0 &&
            kiln_node_output(node, 0) &&
            chooses_a_branch(kiln_node_output(node, 0), steps_left - 1))
            return true;
    }
    return false;
}

/* A number that is always 1 may as well be a count or a divisor, so it must be seen to choose. */
static bool is_flag(const kiln_survey *survey, const kiln_surveyed_input *input)
{
    if (input->role == KILN_INPUT_OPAQUE || input->role == KILN_INPUT_LENGTHS)
        return false;
    for (int i = 0; i < input->rank; i++)
        if (input->sightings[survey->all.items[0]].dims[i] != 1 &&
            !(survey->batch && input->axes[i] == survey->batch))
            return false;
    return input->dtype == KILN_BOOL ||
           (input->is_whole && input->low >= 0 && input->high <= 1 &&
            chooses_a_branch(input->declared->value, MAX_STEPS_TO_BRANCH));
}

static kiln_status flip(const kiln_probe *probe, const kiln_drive *drive, kiln_feed *feed,
                        kiln_error *err)
{
    (void)drive, (void)err;
    kiln_tensor *flag = kiln_edit_tensor(feed, probe->input);
    for (size_t i = 0; i < kiln_tensor_count(flag); i++)
        kiln_tensor_set(flag, i, kiln_tensor_get(flag, i) == 0);
    return KILN_OK;
}

void kiln_probe_flags(kiln_probe_maker *maker)
{
    kiln_arena *arena = maker->survey->arena;
    size_t count = 0;
    KILN_EACH (input, maker->survey->inputs) {
        if (!is_flag(maker->survey, input) || count++ >= MAX_FLAGS)
            continue;
        kiln_probe_offer(
            maker,
            (kiln_probe){
                .name = kiln_arena_format(arena, "the other value of the flag '%s'", input->name),
                .remedy =
                    kiln_arena_format(arena, "Add samples with each value of '%s'", input->name),
                .shows = kiln_arena_format(arena, "either value of '%s'", input->name),
                .edit = flip,
                .input = input,
            });
    }
}
