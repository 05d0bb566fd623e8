/* A long stream, for a model whose outputs are its next state. Each session runs on its own state,
 * so an error that one step hides can build up. */
#include <ctype.h>
#include <string.h>

#include "common/random.h"
#include "verify/probes/probe.h"

enum { JUDGED_STEPS = 8, LEAST_STEPS = 32, MOST_STEPS = 1000, STEPS_PER_ALLOWANCE = 8 };

/* A state that outgrows the samples' by this factor is no state. */
static const double runaway_factor = 1e4;

typedef struct {
    const kiln_surveyed_input *input;
    size_t output;
} feedback;

typedef KILN_VECTOR(feedback) feedbacks;

/* "h_in", "h0", "next_h" and "hn" all leave "h". Free the result. */
static char *strip_name(const char *name)
{
    static const char *const affixes[] = {
        "input", "output",  "in",      "out",     "next",  "new", "prev", "previous",
        "past",  "present", "updated", "initial", "final", "old", "n",    NULL};
    kiln_buffer stem = {0};
    for (const char *at = name; *at;) {
        size_t length = 0;
        while (isalpha((unsigned char)at[length]) &&
               !(length && isupper((unsigned char)at[length]) &&
                 islower((unsigned char)at[length - 1])))
            length++;
        char *word = kiln_format("%.*s", (int)length, at);
        for (char *letter = word; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        if (strcmp(word, "hn") == 0 || strcmp(word, "cn") == 0)
            word[1] = '\0';
        if (kiln_name_index(affixes, word) < 0)
            kiln_buffer_printf(&stem, "%s", word);
        free(word);
        at += KILN_MAX(length, 1);
    }
    return stem.data ? stem.data : kiln_strdup("");
}

static bool names_match(const char *input, const char *output)
{
    char *a = strip_name(input), *b = strip_name(output);
    bool match = *a && strcmp(a, b) == 0;
    free(a);
    free(b);
    return match;
}

/* Marks what follows from `value`, subgraphs included. */
static bool reaches(const kiln_model *model, const kiln_value *value, const char *output)
{
    kiln_map reached = {0};
    kiln_map_put(&reached, value->name, (void *)value);
    for (kiln_node *top = model->graph->first; top; top = top->next) {
        bool is_reached = false;
        for (kiln_node *node = top; node && node != top->next; node = kiln_node_walk(node))
            KILN_EACH (input, node->inputs)
                is_reached |= *input && kiln_map_get(&reached, (*input)->name);
        KILN_EACH (made, top->outputs)
            if (is_reached && *made)
                kiln_map_put(&reached, (*made)->name, *made);
    }
    bool found = kiln_map_get(&reached, output) != NULL;
    kiln_map_free(&reached);
    return found;
}

/* A state has no length of its own. A cache that grows is a decoder's, and no stream's. */
static bool may_be_state(const kiln_survey *survey, const kiln_surveyed_input *input)
{
    for (int i = 0; i < input->rank; i++)
        if (input->axes[i] && input->axes[i]->kind == KILN_AXIS_LENGTH &&
            !KILN_MENTIONS(input->name, "state", "cache"))
            return false;
    return input->role == KILN_INPUT_DATA && survey->inputs.count > 1 &&
           (kiln_dtype_is_float(input->dtype) || input->least_count == 1) &&
           (input > survey->inputs.items ||
            (KILN_MENTIONS(input->name, "state", "cache", "mem") &&
             !KILN_MENTIONS(input->name, "hidden_states")) ||
            names_match(input->name, "h"));
}

typedef struct {
    kiln_probe_maker *maker;
    const kiln_feed *feed; /* That the original has just run on. */
    feedbacks found;
} matcher;

static bool is_paired(const feedbacks *found, const kiln_surveyed_input *input, size_t output)
{
    KILN_EACH (pair, *found)
        if (pair->input == input || pair->output == output)
            return true;
    return false;
}

static bool fits(const matcher *m, const kiln_surveyed_input *input, size_t index)
{
    kiln_session *session = m->maker->original;
    const kiln_tensor *state = kiln_feed_find(m->feed, input->name);
    const kiln_output *output;
    kiln_error unreadable;
    return !is_paired(&m->found, input, index) &&
           kiln_session_output(session, index, &output, &unreadable) == KILN_OK &&
           output->count == 1 && output->items->dtype == state->dtype &&
           kiln_tensor_same_shape(output->items, state);
}

/* Without names to go by: exporters put the frame and its result first, and then the states, which
 * depend on themselves and on the frame, in one order. */
static bool looks_fed_back(const matcher *m, const kiln_surveyed_input *input, size_t index)
{
    const kiln_surveyed_input *frame = m->maker->survey->inputs.items;
    const kiln_model *model = m->maker->setup->original->model;
    const char *output = kiln_session_output_name(m->maker->original, index);
    bool is_named = KILN_MENTIONS(input->name, "state") || KILN_MENTIONS(output, "state");
    return index > 0 && input != frame && frame->declared && kiln_dtype_is_float(input->dtype) &&
           (is_named || !kiln_tensor_same_shape(kiln_feed_find(m->feed, frame->name),
                                                kiln_feed_find(m->feed, input->name))) &&
           reaches(model, input->declared->value, output) &&
           reaches(model, frame->declared->value, output);
}

static void pair_up(matcher *m, bool by_name)
{
    const kiln_survey *survey = m->maker->survey;
    kiln_session *session = m->maker->original;
    KILN_EACH (input, survey->inputs)
        for (size_t i = 0; may_be_state(survey, input) && i < kiln_session_output_count(session);
             i++)
            if (fits(m, input, i) &&
                (by_name ? names_match(input->name, kiln_session_output_name(session, i))
                         : looks_fed_back(m, input, i)))
                KILN_ARENA_PUSH(survey->arena, m->found, (feedback){input, i});
}

static feedbacks find_feedbacks(kiln_probe_maker *maker)
{
    const kiln_survey *survey = maker->survey;
    bool has_candidate = false;
    KILN_EACH (input, survey->inputs)
        has_candidate |= may_be_state(survey, input);
    if (!has_candidate || !kiln_probe_original(maker))
        return (feedbacks){0};

    kiln_driver plain = kiln_plain_driver(survey->samples);
    kiln_drive drive = {.driver = &plain, maker->original, maker->probes->part.items[0]};
    matcher m = {.maker = maker, .feed = &drive.inputs};
    maker->has_failed = kiln_drive_step(&drive, maker->err) != KILN_OK;
    if (!maker->has_failed) {
        pair_up(&m, true);
        pair_up(&m, false);
    }
    kiln_drive_free(&drive);
    return m.found;
}

static void replace(kiln_feed *feed, const kiln_surveyed_input *input, const kiln_tensor *tensor)
{
    kiln_tensor *target = kiln_edit_tensor(feed, input);
    *target = *tensor;
    target->data = kiln_arena_copy(feed->arena, tensor->data, kiln_tensor_size_bytes(tensor), 1);
}

/* Takes the frame of a sample drawn at random, if it has the first one's shapes. */
static kiln_status take_frame(const kiln_probe *probe, size_t step, kiln_feed *feed,
                              kiln_error *err)
{
    const kiln_survey *survey = probe->owner->survey;
    kiln_sample_set part = probe->owner->part;
    kiln_feed other;
    size_t sample = part.items[kiln_random_below(&(kiln_random){step}, part.count)];
    kiln_status status = kiln_samples_read(survey->samples, sample, &other, err);
    bool is_alike = status == KILN_OK;
    KILN_EACH (input, survey->inputs)
        is_alike = is_alike && (input->role == KILN_INPUT_OPAQUE ||
                                kiln_tensor_same_shape(kiln_feed_find(feed, input->name),
                                                       kiln_feed_find(&other, input->name)));
    KILN_EACH (input, survey->inputs)
        if (is_alike && input->role != KILN_INPUT_OPAQUE)
            replace(feed, input, kiln_feed_find(&other, input->name));
    kiln_feed_free(&other);
    return status;
}

static bool runs_away(const kiln_surveyed_input *input, const kiln_tensor *state)
{
    double limit = runaway_factor * fmax(fmax(input->high, -input->low), 1);
    for (size_t i = 0, count = kiln_tensor_count(state); i < count; i++)
        if (!(fabs(kiln_tensor_get(state, i)) <= limit))
            return kiln_dtype_is_float(state->dtype);
    return false;
}

static kiln_status feed_back(const kiln_probe *probe, const kiln_drive *drive, kiln_feed *feed,
                             kiln_error *err)
{
    const feedbacks *pairs = probe->details;
    if (!drive->run_count)
        return KILN_OK;
    KILN_TRY(take_frame(probe, drive->run_count, feed, err));
    KILN_EACH (pair, *pairs) {
        const kiln_output *state;
        KILN_TRY(kiln_session_output(drive->session, pair->output, &state, err));
        if (state->count != 1 ||
            !kiln_tensor_same_shape(state->items, kiln_feed_find(feed, pair->input->name)) ||
            (drive->run_count >= probe->warm_up_runs && runs_away(pair->input, state->items)))
            return kiln_fail(err, KILN_ERR_INPUT, "the state '%s' runs away", pair->input->name);
        replace(feed, pair->input, state->items);
    }
    return KILN_OK;
}

void kiln_probe_stream(kiln_probe_maker *maker)
{
    kiln_arena *arena = maker->survey->arena;
    feedbacks pairs = find_feedbacks(maker);
    if (!pairs.count || pairs.count == maker->survey->inputs.count)
        return;
    size_t steps =
        (size_t)fmin(fmax(STEPS_PER_ALLOWANCE * maker->cost.allowance, LEAST_STEPS), MOST_STEPS);
    const char *stream = kiln_arena_format(arena, "a stream of %zu steps", steps);
    const char *state = pairs.items->input->name;
    kiln_probe_offer(
        maker, (kiln_probe){
                   .name = kiln_arena_format(arena, "%s, with '%s' fed back", stream, state),
                   .remedy = kiln_arena_format(
                       arena, "Keep the layers that update '%s' in fp32, with --keep-nodes", state),
                   .shows = stream,
                   .edit = feed_back,
                   .details = kiln_arena_copy(arena, &pairs, 1, sizeof pairs),
                   .sources = kiln_sample_set_first(maker->probes->part, 1),
                   .warm_up_runs = steps - JUDGED_STEPS,
                   .judged_runs = JUDGED_STEPS,
               });
}
