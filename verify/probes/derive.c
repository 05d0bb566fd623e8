/* Asks each kind for its probes, and keeps what the original gives on them. */
#include "verify/judge/state.h"
#include "verify/probes/probe.h"

static const struct {
    kiln_probe_kind *offer_probes;
    bool shrinks; /* An axis, to under the samples' sizes. */
} kinds[] = {
    {kiln_probe_batch, false},         {kiln_probe_alone, true},
    {kiln_probe_shortest, true},       {kiln_probe_longer, false},
    {kiln_probe_smaller_images, true}, {kiln_probe_larger_images, false},
    {kiln_probe_padding, false},       {kiln_probe_flags, false},
    {kiln_probe_louder, false},        {kiln_probe_silence, false},
    {kiln_probe_stream, false},
};

static size_t count_runs(const kiln_driver *driver, size_t sample)
{
    const kiln_probe *probe = driver->context;
    (void)sample;
    return probe->warm_up_runs + probe->judged_runs;
}

static kiln_status make_inputs(const kiln_drive *drive, kiln_feed *inputs, kiln_error *err)
{
    const kiln_probe *probe = drive->driver->context;
    KILN_TRY(kiln_samples_read(probe->owner->survey->samples, drive->sample, inputs, err));
    return probe->edit(probe, drive, inputs, err);
}

kiln_driver kiln_probe_driver(const kiln_probe *probe)
{
    return (kiln_driver){count_runs, make_inputs, (void *)probe};
}

kiln_session *kiln_probe_original(kiln_probe_maker *maker)
{
    const kiln_probe_setup *setup = maker->setup;
    if (!maker->original && !maker->has_failed)
        maker->has_failed =
            kiln_judge_open_original(setup->original->path, setup->original->model, setup->threads,
                                     &maker->original, maker->err) != KILN_OK;
    return maker->has_failed ? NULL : maker->original;
}

/* A NaN or an overflow is how a model refuses a value. Minus infinity is only a mask. */
static bool is_an_answer(const kiln_feed *record)
{
    for (const kiln_tensor *t = record->tensors; t < record->tensors + record->count; t++) {
        size_t count = kiln_dtype_is_float(t->dtype) ? kiln_tensor_count(t) : 0;
        for (size_t i = 0; i < count; i++)
            if (!(kiln_tensor_get(t, i) < INFINITY))
                return false;
    }
    return true;
}

static void note_sizes(const kiln_survey *survey, const kiln_feed *inputs, kiln_probe *probe)
{
    for (size_t i = 0; i < survey->axis_count; i++) {
        int64_t size = kiln_edit_size(inputs, &survey->axes[i]);
        kiln_size_range *range = &probe->sizes[i];
        *range = (kiln_size_range){range->most ? KILN_MIN(range->least, size) : size,
                                   KILN_MAX(range->most, size)};
    }
}

static bool keep_outputs(kiln_probe_maker *maker)
{
    kiln_probes *probes = maker->probes;
    kiln_feed record;
    kiln_error refusal;
    bool is_kept =
        kiln_session_record(maker->original, &record, &refusal) == KILN_OK && is_an_answer(&record);
    for (size_t i = 0; is_kept && !maker->has_failed && i < record.count; i++)
        maker->has_failed = kiln_spool_add(probes->reference, probes->record_count, record.names[i],
                                           &record.tensors[i], maker->err) != KILN_OK;
    probes->record_count++;
    kiln_feed_free(&record);
    return is_kept;
}

static bool run_original(kiln_probe_maker *maker, kiln_probe *probe, size_t sample)
{
    kiln_driver driver = kiln_probe_driver(probe);
    kiln_drive drive = {.driver = &driver, .session = maker->original, .sample = sample};
    bool is_accepted = true;
    while (is_accepted && !drive.is_over && !maker->has_failed) {
        kiln_status status = kiln_drive_step(&drive, maker->err);
        maker->has_failed = status == KILN_ERR_IO;
        is_accepted = status == KILN_OK;
        if (is_accepted && drive.run_count > probe->warm_up_runs) {
            note_sizes(maker->survey, &drive.inputs, probe);
            is_accepted = keep_outputs(maker);
        }
    }
    kiln_drive_free(&drive);
    return is_accepted;
}

bool kiln_probe_offer(kiln_probe_maker *maker, kiln_probe probe)
{
    kiln_probes *probes = maker->probes;
    if (!kiln_probe_original(maker))
        return true;
    if (!probe.sources.count)
        probe.sources = kiln_sample_set_first(probes->part, kiln_probe_source_count(maker));
    probe.judged_runs = KILN_MAX(probe.judged_runs, 1);
    probe.owner = probes;
    probe.first_record = probes->record_count;
    KILN_EACH (sample, probe.sources)
        if (!run_original(maker, &probe, *sample))
            return false;
    KILN_ARENA_PUSH(maker->survey->arena, probes->list, probe);
    return true;
}

static kiln_status derive_part(kiln_probe_maker *maker, kiln_sample_set part, kiln_probes **probes)
{
    const kiln_probe_setup *setup = maker->setup;
    maker->probes = *probes = kiln_arena_alloc(maker->survey->arena, 1, sizeof **probes);
    **probes = (kiln_probes){
        .survey = maker->survey, .part = part, .judge = setup->judge, .budget = setup->budget};
    KILN_TRY(kiln_spool_create(setup->scratch, &(*probes)->reference, maker->err));
    bool may_shrink = kiln_probe_may_shrink(setup->original->model);
    for (size_t i = 0; i < KILN_COUNT(kinds) && !maker->has_failed; i++)
        if (may_shrink || !kinds[i].shrinks)
            kinds[i].offer_probes(maker);
    return maker->has_failed ? maker->err->status : KILN_OK;
}

static kiln_status derive_parts(const kiln_probe_setup *setup, const kiln_survey *survey,
                                kiln_probe_sets *sets, kiln_error *err)
{
    const kiln_samples_info *info = kiln_samples_describe(setup->samples);
    kiln_probe_maker maker = {.setup = setup,
                              .survey = survey,
                              .cost = kiln_probe_cost_estimate(setup->original->model, survey),
                              .err = err};
    kiln_status status = derive_part(&maker, info->held_out, &sets->held_out);
    if (status == KILN_OK && setup->for_tuning_too)
        status = derive_part(&maker, info->tuning, &sets->tuning);
    kiln_session_destroy(maker.original);
    return status;
}

kiln_status kiln_probes_derive(const kiln_probe_setup *setup, kiln_probe_sets *sets,
                               kiln_error *err)
{
    *sets = (kiln_probe_sets){0};
    if (kiln_samples_describe(setup->samples)->generated || kiln_judge_is_random(setup->judge) ||
        kiln_judge_language(setup->judge))
        return KILN_OK;

    sets->arena = kiln_arena_create();
    kiln_survey *survey = kiln_arena_alloc(sets->arena, 1, sizeof *survey);
    *survey = (kiln_survey){.arena = sets->arena, .samples = setup->samples};
    kiln_inputs declared;
    kiln_status status =
        kiln_inputs_list(setup->original->model, setup->input_shapes, &declared, err);
    if (status == KILN_OK)
        status = kiln_survey_take(survey, &declared, err);
    if (status == KILN_OK)
        status = derive_parts(setup, survey, sets, err);
    free(declared.items);
    return status;
}

void kiln_probe_sets_free(kiln_probe_sets *sets)
{
    if (sets->held_out)
        kiln_spool_destroy(sets->held_out->reference);
    if (sets->tuning)
        kiln_spool_destroy(sets->tuning->reference);
    kiln_arena_destroy(sets->arena);
    *sets = (kiln_probe_sets){0};
}

size_t kiln_probes_count(const kiln_probes *probes)
{
    return probes ? probes->list.count : 0;
}
