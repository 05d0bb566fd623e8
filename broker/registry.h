/* The registry: for each name, its jobs, its versions and its aliases. It is part of the queue's
 * state, and like the rest sees no store or clock.
 *
 * A cache hit shares the version of the job that did the work, and has its own copy of the outcome.
 * So a version lasts as long as any of its jobs. One of them, its *holder*, stands for it. */
#ifndef KILN_BROKER_REGISTRY_H
#define KILN_BROKER_REGISTRY_H

#include "broker/job.h"
#include "common/map.h"

enum { KILN_MAX_ALIAS_BYTES = 64, KILN_MAX_ALIASES = 100 };

typedef struct {
    char name[KILN_MAX_ALIAS_BYTES + 1];
    uint32_t version;
    kiln_identity mover; /* Who set it last, and when. */
    uint64_t moved_ms;
} kiln_alias;

/* Once it has had a version it is kept for good, so that no number is given twice. */
typedef struct kiln_registered_model {
    uint64_t number; /* Its key in the store. */
    uint32_t last_version;
    bool is_changed;
    kiln_jobs jobs;    /* In order of sequence. */
    kiln_jobs holders; /* In order of version. */
    KILN_VECTOR(kiln_alias) aliases;
    char name[]; /* As it is shown: printable. */
} kiln_registered_model;

typedef KILN_VECTOR(kiln_registered_model *) kiln_registered_models;

/* Starts zeroed. */
typedef struct {
    kiln_map by_name;
    kiln_registered_models versioned; /* Those that have had a version. */
    kiln_registered_models changed;   /* To be saved with the jobs. */
    size_t version_count;
    bool is_sorted;
} kiln_registry;

void kiln_registry_free(kiln_registry *registry);

/* `name` must be printable. Each of these gives NULL if there is none. */
kiln_registered_model *kiln_registry_find(const kiln_registry *registry, const char *name);
kiln_job *kiln_registry_find_version(const kiln_registered_model *model, uint64_t version);
kiln_alias *kiln_registry_find_alias(const kiln_registered_model *model, const char *name);

/* An alias that keeps this job from being removed, or NULL. */
const kiln_alias *kiln_registry_alias_of(const kiln_job *job);

/* `versioned`, in order of name. */
const kiln_registered_models *kiln_registry_sorted(kiln_registry *registry);

/* Adds a saved model, before any job. NULL if its name is taken. */
kiln_registered_model *kiln_registry_restore(kiln_registry *registry, const char *name,
                                             uint64_t number, uint32_t last_version);

/* Jobs are added in order of sequence, with the version that they have, if any. */
void kiln_registry_add_job(kiln_registry *registry, kiln_job *job);
void kiln_registry_remove_job(kiln_registry *registry, kiln_job *job);

/* Gives a verified job this version, or the next one for 0. */
void kiln_registry_set_version(kiln_registry *registry, kiln_job *job, uint32_t version);

/* Checks an alias's name: it must not pass for a version's number. */
kiln_status kiln_alias_check_name(const char *name, kiln_error *err);

/* Adds or moves an alias. A version of 0 removes it. */
kiln_status kiln_registry_set_alias(kiln_registry *registry, kiln_registered_model *model,
                                    const kiln_alias *alias, kiln_error *err);

/* Empties `changed`. */
void kiln_registry_mark_saved(kiln_registry *registry);

#endif
