#include "broker/registry.h"

#include <string.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static void free_model(kiln_registered_model *model)
{
    free(model->jobs.items);
    free(model->holders.items);
    free(model->aliases.items);
    free(model);
}

void kiln_registry_free(kiln_registry *registry)
{
    for (size_t i = 0; i < registry->by_name.capacity; i++)
        if (registry->by_name.slots[i].key)
            free_model(registry->by_name.slots[i].value);
    kiln_map_free(&registry->by_name);
    free(registry->versioned.items);
    free(registry->changed.items);
}

kiln_registered_model *kiln_registry_find(const kiln_registry *registry, const char *name)
{
    return kiln_map_get(&registry->by_name, name);
}

/* Where the holder of this version is, or belongs. */
static size_t place_of(const kiln_registered_model *model, uint64_t version)
{
    size_t low = 0, high = model->holders.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (model->holders.items[middle]->record.version < version)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

kiln_job *kiln_registry_find_version(const kiln_registered_model *model, uint64_t version)
{
    size_t place = place_of(model, version);
    kiln_job *holder = place < model->holders.count ? model->holders.items[place] : NULL;
    return holder && holder->record.version == version ? holder : NULL;
}

kiln_alias *kiln_registry_find_alias(const kiln_registered_model *model, const char *name)
{
    KILN_EACH (alias, model->aliases)
        if (strcmp(alias->name, name) == 0)
            return alias;
    return NULL;
}

const kiln_alias *kiln_registry_alias_of(const kiln_job *job)
{
    KILN_EACH (alias, job->model->aliases)
        if (kiln_registry_find_version(job->model, alias->version) == job)
            return alias;
    return NULL;
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(kiln_registered_model *const *)a)->name,
                  (*(kiln_registered_model *const *)b)->name);
}

const kiln_registered_models *kiln_registry_sorted(kiln_registry *registry)
{
    kiln_registered_models *models = &registry->versioned;
    if (!registry->is_sorted && models->count)
        qsort(models->items, models->count, sizeof *models->items, by_name);
    registry->is_sorted = true;
    return models;
}

static kiln_registered_model *add_model(kiln_registry *registry, const char *name, uint64_t number)
{
    size_t name_bytes = strlen(name) + 1;
    kiln_registered_model *model = kiln_alloc(1, sizeof *model + name_bytes);
    model->number = number;
    memcpy(model->name, name, name_bytes);
    kiln_map_put(&registry->by_name, model->name, model);
    return model;
}

static void raise_last_version(kiln_registry *registry, kiln_registered_model *model,
                               uint32_t version)
{
    if (!model->last_version) {
        KILN_PUSH(registry->versioned, model);
        registry->is_sorted = false;
    }
    model->last_version = version;
}

static void touch(kiln_registry *registry, kiln_registered_model *model)
{
    if (!model->is_changed)
        KILN_PUSH(registry->changed, model);
    model->is_changed = true;
}

void kiln_registry_mark_saved(kiln_registry *registry)
{
    KILN_EACH (model, registry->changed)
        (*model)->is_changed = false;
    registry->changed.count = 0;
}

kiln_registered_model *kiln_registry_restore(kiln_registry *registry, const char *name,
                                             uint64_t number, uint32_t last_version)
{
    if (kiln_registry_find(registry, name))
        return NULL;
    kiln_registered_model *model = add_model(registry, name, number);
    raise_last_version(registry, model, last_version);
    return model;
}

void kiln_registry_set_version(kiln_registry *registry, kiln_job *job, uint32_t version)
{
    kiln_registered_model *model = job->model;
    job->record.version = version = version ? version : model->last_version + 1;
    if (version > model->last_version) {
        raise_last_version(registry, model, version);
        touch(registry, model);
    }

    size_t place = place_of(model, version);
    kiln_job *holder = kiln_registry_find_version(model, version);
    if (!holder) {
        KILN_PUSH(model->holders, job);
        memmove(model->holders.items + place + 1, model->holders.items + place,
                (model->holders.count - 1 - place) * sizeof job);
        registry->version_count++;
    }
    if (!holder || job->record.ending != KILN_ENDING_CACHED) /* The one with the log is better. */
        model->holders.items[place] = job;
}

void kiln_registry_add_job(kiln_registry *registry, kiln_job *job)
{
    kiln_buffer name = {0};
    kiln_buffer_append_printable(&name, job->record.name);
    if (!(job->model = kiln_registry_find(registry, kiln_buffer_text(&name))))
        job->model = add_model(registry, kiln_buffer_text(&name), job->record.sequence);
    kiln_buffer_free(&name);
    KILN_PUSH(job->model->jobs, job);
    if (job->record.version)
        kiln_registry_set_version(registry, job, job->record.version);
}

/* Passes a version on to another of its jobs, if there is one. */
static void remove_holder(kiln_registry *registry, kiln_job *holder)
{
    kiln_registered_model *model = holder->model;
    KILN_EACH (heir, model->jobs)
        if ((*heir)->record.version == holder->record.version) {
            model->holders.items[place_of(model, holder->record.version)] = *heir;
            return;
        }
    kiln_jobs_remove(&model->holders, holder);
    registry->version_count--;
}

void kiln_registry_remove_job(kiln_registry *registry, kiln_job *job)
{
    kiln_registered_model *model = job->model;
    kiln_jobs_remove(&model->jobs, job);
    if (kiln_registry_find_version(model, job->record.version) == job)
        remove_holder(registry, job);
    if (!model->jobs.count && !model->last_version) {
        kiln_map_remove(&registry->by_name, model->name);
        free_model(model);
    }
}

kiln_status kiln_alias_check_name(const char *name, kiln_error *err)
{
    size_t length = strspn(name, LETTERS "0123456789._-");
    if (strspn(name, LETTERS) && !name[length] && length <= KILN_MAX_ALIAS_BYTES)
        return KILN_OK;
    return kiln_fail(err, KILN_ERR_USAGE,
                     "an alias is a letter and then letters, digits, '.', '_' or '-', %d in all at "
                     "most; '%.100s' is not",
                     KILN_MAX_ALIAS_BYTES, name);
}

kiln_status kiln_registry_set_alias(kiln_registry *registry, kiln_registered_model *model,
                                    const kiln_alias *alias, kiln_error *err)
{
    kiln_alias *old = kiln_registry_find_alias(model, alias->name);
    if (!old && model->aliases.count >= KILN_MAX_ALIASES && alias->version)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "a model can have %d aliases; drop one with 'kiln alias --delete'",
                         KILN_MAX_ALIASES);
    if (old)
        *old = alias->version ? *alias : model->aliases.items[--model->aliases.count];
    else if (alias->version)
        KILN_PUSH(model->aliases, *alias);
    touch(registry, model);
    return KILN_OK;
}
