#include "verify/session.h"

#include <malloc.h>
#include <string.h>
#include <unistd.h>

#include "passes/onnx.h"
#include "verify/backend.h"

static const kiln_backend *const backends[] = {
    [KILN_EXECUTOR_REFERENCE] = &kiln_ort_backend,
    [KILN_EXECUTOR_STOCK] = &kiln_ort_backend,
    [KILN_EXECUTOR_PROVIDER] = &kiln_ort_backend,
    [KILN_EXECUTOR_OPENVINO] = &kiln_openvino_backend,
};

kiln_feed kiln_feed_create(size_t count)
{
    kiln_arena *arena = kiln_arena_create();
    return (kiln_feed){.arena = arena,
                       .count = count,
                       .names = kiln_arena_alloc(arena, count, sizeof(char *)),
                       .tensors = kiln_arena_alloc(arena, count, sizeof(kiln_tensor))};
}

void kiln_feed_free(kiln_feed *feed)
{
    kiln_map_free(&feed->places);
    kiln_arena_destroy(feed->arena);
    *feed = (kiln_feed){0};
}

void kiln_feed_index(kiln_feed *feed)
{
    kiln_map_free(&feed->places);
    for (size_t i = feed->count; i-- > 0;)
        kiln_map_put(&feed->places, feed->names[i], &feed->names[i]);
}

const kiln_tensor *kiln_feed_find(const kiln_feed *feed, const char *name)
{
    if (feed->places.count) {
        const char **place = kiln_map_get(&feed->places, name);
        return place ? &feed->tensors[place - feed->names] : NULL;
    }
    for (size_t i = 0; i < feed->count; i++)
        if (strcmp(feed->names[i], name) == 0)
            return &feed->tensors[i];
    return NULL;
}

kiln_status kiln_session_open(const char *path, kiln_executor executor, const kiln_machine *machine,
                              kiln_session **session, kiln_error *err)
{
    return backends[executor]->open(path, executor, machine, session, err);
}

kiln_status kiln_session_open_model(const kiln_model *model, kiln_executor executor,
                                    const kiln_machine *machine, kiln_session **session,
                                    kiln_error *err)
{
    char *path;
    *session = NULL;
    KILN_TRY(kiln_model_write_sketch(model, &path, err));
    kiln_model_release_pages(model); /* The runtime maps the weights for itself. */
    kiln_status status = kiln_session_open(path, executor, machine, session, err);
    unlink(path);
    free(path);
    return status;
}

void kiln_session_destroy(kiln_session *session)
{
    if (!session)
        return;
    session->backend->destroy(session);
    malloc_trim(0); /* Or this session's weights would count towards the next one's peak. */
}

size_t kiln_session_output_count(const kiln_session *session)
{
    return session->output_count;
}

const char *kiln_session_output_name(const kiln_session *session, size_t index)
{
    return session->output_names[index];
}

kiln_status kiln_session_run(kiln_session *session, const kiln_feed *feed, kiln_error *err)
{
    return session->backend->run(session, feed, err);
}

kiln_status kiln_session_output(kiln_session *session, size_t index, const kiln_output **output,
                                kiln_error *err)
{
    return session->backend->read_output(session, index, output, err);
}

kiln_status kiln_session_record(kiln_session *session, kiln_feed *record, kiln_error *err)
{
    KILN_VECTOR(const char *) names = {0};
    kiln_output tensors = {0};
    *record = kiln_feed_create(0);
    for (size_t i = 0; i < session->output_count; i++) {
        const kiln_output *output;
        if (kiln_map_get(&record->places, session->output_names[i]))
            continue; /* The graph lists it twice. */
        kiln_map_put(&record->places, session->output_names[i], session);
        KILN_TRY(kiln_session_output(session, i, &output, err));
        KILN_EACH (tensor, *output) {
            KILN_ARENA_PUSH(record->arena, names, session->output_names[i]);
            KILN_ARENA_PUSH(record->arena, tensors, *tensor);
        }
    }
    record->count = tensors.count, record->names = names.items, record->tensors = tensors.items;
    kiln_feed_index(record);
    return KILN_OK;
}

uint64_t kiln_session_kernel_calls(const kiln_session *session)
{
    return session->kernel_calls;
}

bool kiln_session_find_claim(const kiln_session *session, const char *output, unsigned *calls)
{
    const unsigned *found = kiln_map_get(&session->claims, output);
    *calls = found ? *found : 0;
    return found != NULL;
}

char *kiln_session_placement(const kiln_session *session)
{
    const kiln_backend *backend = session->backend;
    return backend->describe_placement ? backend->describe_placement(session) : NULL;
}
