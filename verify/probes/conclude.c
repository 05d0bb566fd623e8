/* Words for what the probes found: what a verdict covers, or what would mend it. */
#include <inttypes.h>
#include <string.h>

#include "common/buffer.h"
#include "verify/probes/probe.h"

typedef kiln_size_range size_ranges[KILN_MAX_PROBED_AXES];

static bool lies_within(kiln_size_range inner, kiln_size_range outer)
{
    return inner.least >= outer.least && inner.most <= outer.most;
}

/* The sizes of the samples, and of the probes that passed. */
static void find_sound_sizes(const kiln_probes *probes, const kiln_verification *result,
                             size_ranges sound)
{
    for (size_t axis = 0; axis < probes->survey->axis_count; axis++) {
        sound[axis] = probes->survey->axes[axis].seen;
        for (size_t i = 0; i < probes->list.count; i++) {
            kiln_size_range probed = probes->list.items[i].sizes[axis];
            if (result->probes.items[i].passed)
                sound[axis] = (kiln_size_range){KILN_MIN(sound[axis].least, probed.least),
                                                KILN_MAX(sound[axis].most, probed.most)};
        }
    }
}

static bool leads_an_axis(const kiln_survey *survey, const kiln_surveyed_input *input)
{
    for (size_t i = 0; i < survey->axis_count; i++)
        if (survey->axes[i].input == input)
            return true;
    return false;
}

static void append_shape(const kiln_survey *survey, const kiln_surveyed_input *input,
                         const size_ranges sizes, kiln_buffer *text)
{
    kiln_buffer_printf(text, "%s%s:[", text->size_bytes ? " " : "", input->name);
    for (int i = 0; i < input->rank; i++) {
        kiln_size_range range = {INT64_MAX, 0};
        KILN_EACH (sample, survey->all) {
            range.least = KILN_MIN(range.least, input->sightings[*sample].dims[i]);
            range.most = KILN_MAX(range.most, input->sightings[*sample].dims[i]);
        }
        if (input->axes[i])
            range = sizes[input->axes[i] - survey->axes];
        kiln_buffer_printf(text, "%s%" PRId64, i ? "," : "", range.least);
        if (range.most > range.least)
            kiln_buffer_printf(text, "..%" PRId64, range.most);
    }
    kiln_buffer_printf(text, "]");
}

/* As --input-shapes spells them. Inputs whose axes follow another's are left out. */
static void describe_sizes(const kiln_survey *survey, const size_ranges sizes, kiln_buffer *text)
{
    KILN_EACH (input, survey->inputs)
        if (leads_an_axis(survey, input))
            append_shape(survey, input, sizes, text);
}

static bool was_shown_before(const kiln_probes *probes, const kiln_probe *probe)
{
    for (const kiln_probe *earlier = probes->list.items; earlier < probe; earlier++)
        if (earlier->shows && strcmp(earlier->shows, probe->shows) == 0)
            return true;
    return false;
}

static void say_what_is_covered(const kiln_probes *probes, const char *sizes,
                                kiln_verification *result)
{
    kiln_buffer text = {0};
    kiln_buffer_printf(&text, "Inputs like the samples%s%s", *sizes ? ", of shape " : "", sizes);
    const char *lead = "; also ";
    KILN_EACH (probe, probes->list) {
        if (probe->shows && !was_shown_before(probes, probe)) {
            kiln_buffer_printf(&text, "%s%s", lead, probe->shows);
            lead = ", ";
        }
    }
    result->covers = kiln_arena_format(result->arena, "%s.", text.data);
    kiln_buffer_free(&text);
}

/* Does every failure lie at a size that can be ruled out? */
static bool narrowing_helps(const kiln_probes *probes, const kiln_verification *result,
                            const size_ranges sound)
{
    for (size_t i = 0; i < probes->list.count; i++) {
        bool is_within = true;
        for (size_t axis = 0; axis < probes->survey->axis_count; axis++)
            is_within &= lies_within(probes->list.items[i].sizes[axis], sound[axis]);
        if (is_within && !result->probes.items[i].passed)
            return false;
    }
    return true;
}

static void append_quoted(kiln_buffer *text, const char *word)
{
    kiln_buffer_printf(text, "'");
    for (; *word; word++)
        kiln_buffer_printf(text, *word == '\'' ? "'\\''" : "%c", *word);
    kiln_buffer_printf(text, "'");
}

static void withhold_verdict(const kiln_probes *probes, size_t failed, const char *narrower_sizes,
                             kiln_verification *result)
{
    const kiln_report_probe *row = &result->probes.items[failed];
    kiln_buffer text = {0};
    if (isfinite(row->error))
        kiln_buffer_printf(&text, "has an error of %.3g, over twice the budget", row->error);
    else
        kiln_buffer_printf(&text, "fails: %s", row->reason);
    kiln_buffer_printf(&text, ". %s", probes->list.items[failed].remedy);
    if (narrower_sizes) {
        kiln_buffer_printf(&text, ", or narrow the claim to the sizes that you will serve, as in "
                                  "--input-shapes ");
        append_quoted(&text, narrower_sizes);
    }
    if (result->verdict == KILN_VERIFIED)
        kiln_verification_decide(result, KILN_UNPROVEN,
                                 "Within the budget of %g on the held-out samples, but the probe "
                                 "\"%s\" %s.",
                                 probes->budget, row->name, text.data);
    else
        kiln_verification_advise(result, "The probe \"%s\" %s.", row->name, text.data);
    kiln_buffer_free(&text);
}

void kiln_probes_conclude(const kiln_probes *probes, kiln_verification *result)
{
    size_ranges sound;
    kiln_buffer sizes = {0};
    find_sound_sizes(probes, result, sound);
    describe_sizes(probes->survey, sound, &sizes);

    const kiln_report_probe *worst = result->probes.items;
    KILN_EACH (row, result->probes)
        if (row->error > worst->error)
            worst = row;
    if (!worst || worst->passed)
        say_what_is_covered(probes, kiln_buffer_text(&sizes), result);
    else
        withhold_verdict(probes, (size_t)(worst - result->probes.items),
                         narrowing_helps(probes, result, sound) ? sizes.data : NULL, result);
    kiln_buffer_free(&sizes);
}
