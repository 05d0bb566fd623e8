/* Each part's recipe passes through a file of its own, in the scratch folder. */
#include <jansson.h>

#include "common/files.h"
#include "common/text.h"
#include "workers/parts/part.h"
#include "workers/pipeline/replay.h"

static const char *own_path(const kiln_parts_job *job, const kiln_part *part)
{
    return kiln_arena_format(job->report->arena, "%s/%s.recipe.json", job->conversion->scratch,
                             part->role);
}

static kiln_status write_json(const json_t *json, const char *path, kiln_error *err)
{
    return json_dump_file(json, path, JSON_INDENT(1)) == 0
               ? KILN_OK
               : kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", path);
}

kiln_status kiln_parts_read_recipe(const kiln_parts_job *job, kiln_part parts[KILN_PART_COUNT],
                                   kiln_error *err)
{
    kiln_part *encoder = &parts[KILN_ENCODER];
    const char *path = job->conversion->recipe_path, *inner_path = own_path(job, encoder);
    KILN_TRY(kiln_recipe_read(path, &parts[KILN_DECODER].recipe, err));
    kiln_bytes content;
    KILN_TRY(kiln_file_map(path, &content, err));
    kiln_bytes text = kiln_text_skip_mark(content);
    json_t *whole = json_loadb((const char *)text.data, text.size_bytes, 0, NULL);
    const json_t *inner = json_object_get(whole, encoder->role);
    kiln_status status = json_is_object(inner)
                             ? write_json(inner, inner_path, err)
                             : kiln_fail(err, KILN_ERR_INPUT,
                                         "the recipe has no 'encoder', so it is of another model");
    json_decref(whole);
    kiln_file_unmap(&content);
    KILN_TRY(status);
    if (kiln_recipe_read(inner_path, &encoder->recipe, err) != KILN_OK)
        return kiln_fail_within(err, "the recipe's 'encoder'");
    return encoder->recipe.plan->target == parts[KILN_DECODER].recipe.plan->target
               ? KILN_OK
               : kiln_fail(err, KILN_ERR_INPUT, "the recipe's 'encoder' has another 'target'");
}

kiln_status kiln_parts_write_recipe(const kiln_parts_job *job, kiln_part parts[KILN_PART_COUNT],
                                    kiln_error *err)
{
    for (kiln_part *part = parts; part < parts + KILN_PART_COUNT; part++)
        KILN_TRY(kiln_replay_save(&part->planning, &part->plans, &part->result, &part->recipe,
                                  own_path(job, part), part->report, err));
    json_t *whole = json_load_file(own_path(job, &parts[KILN_DECODER]), 0, NULL);
    json_object_set_new(whole, parts[KILN_ENCODER].role,
                        json_load_file(own_path(job, &parts[KILN_ENCODER]), 0, NULL));
    const char *path =
        kiln_arena_format(job->report->arena, "%s/" KILN_RESULT_RECIPE, job->conversion->results);
    kiln_status status = write_json(whole, path, err);
    json_decref(whole);
    return status == KILN_OK ? kiln_sha256_file(path, &job->report->hashes.recipe, err) : status;
}
