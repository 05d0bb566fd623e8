#include "broker/bare_name.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "broker/summary.h"

enum { MAX_KINDS = 5 };

/* The newest of the versions that are alike in every trait. */
typedef struct {
    kiln_job *holder;
    json_t *summary;
} kind;

/* The versions that the flags allow. */
typedef struct {
    kind kinds[MAX_KINDS];
    size_t kind_count;
    bool has_more_kinds;
    kiln_map weights;       /* The set of their sources. */
    const kiln_job *latest; /* The one that was submitted last. */
} candidates;

static bool is_close(const json_t *a, const json_t *b)
{
    /* A report rounds to nine digits. */
    return fabs(json_number_value(a) - json_number_value(b)) <= 1e-8 * json_number_value(a);
}

static bool has_text(const json_t *summary, const char *key, const char *text)
{
    return strcmp(kiln_field_text(summary, key), text) == 0;
}

static bool has_flags(const json_t *flags)
{
    return *kiln_field_text(flags, "precision") || *kiln_field_text(flags, "target") ||
           *kiln_field_text(flags, "metric") || json_is_number(json_object_get(flags, "max_error"));
}

/* A job that asked for "auto" goes by that as well as by the precision that it came to. */
static bool obeys_flags(const kiln_job *job, const json_t *summary, const json_t *flags)
{
    const char *precision = kiln_field_text(flags, "precision");
    const char *target = kiln_field_text(flags, "target");
    const char *metric = kiln_field_text(flags, "metric");
    const json_t *budget = json_object_get(flags, "max_error");
    bool is_auto = strcmp(precision, "auto") == 0 && strcmp(job->record.precision, "auto") == 0;
    return (!*precision || is_auto || has_text(summary, "precision", precision)) &&
           (!*target || has_text(summary, "target", target)) &&
           (!*metric || has_text(summary, "measure", metric) ||
            has_text(summary, "metric", metric)) &&
           (!json_is_number(budget) || is_close(budget, json_object_get(summary, "budget")));
}

static bool share(const json_t *a, const json_t *b, const char *key)
{
    return has_text(a, key, kiln_field_text(b, key));
}

/* The first verifier's reports have no hash of the graph. Retraining leaves a model's size as it
 * was, and another graph hardly ever has it, so that stands in. */
static bool share_graph(const json_t *a, const json_t *b, const char *key)
{
    if (*kiln_field_text(a, key) && *kiln_field_text(b, key))
        return share(a, b, key);
    return kiln_field_count(a, "source_bytes") == kiln_field_count(b, "source_bytes");
}

static bool share_number(const json_t *a, const json_t *b, const char *key)
{
    return is_close(json_object_get(a, key), json_object_get(b, key));
}

static const struct {
    const char *name, *key, *flag;
    bool (*is_shared)(const json_t *a, const json_t *b, const char *key);
} traits[] = {
    {"graph", "graph_hash", NULL, share_graph},
    {"precision", "precision", "--precision", share},
    {"target", "target", "--target", share},
    {"measure", "measure", "--metric", share},
    {"budget", "budget", "--max-error", share_number},
};

/* A bit for each trait in which they differ. */
static unsigned differences(const json_t *a, const json_t *b)
{
    unsigned bits = 0;
    for (size_t i = 0; i < KILN_COUNT(traits); i++)
        bits |= (unsigned)!traits[i].is_shared(a, b, traits[i].key) << i;
    return bits;
}

static void consider(candidates *found, kiln_job *holder, json_t *summary)
{
    kiln_map_put(&found->weights, holder->record.weights.text, holder);
    if (!found->latest || holder->record.sequence > found->latest->record.sequence)
        found->latest = holder;
    for (size_t i = 0; i < found->kind_count; i++)
        if (!differences(found->kinds[i].summary, summary))
            return;
    if (found->kind_count < MAX_KINDS)
        found->kinds[found->kind_count++] = (kind){holder, json_incref(summary)};
    else
        found->has_more_kinds = true;
}

static void append_version(kiln_buffer *text, const kiln_job *holder, const json_t *summary,
                           unsigned shown_traits)
{
    const char *separator = " (";
    kiln_buffer_printf(text, "%s@%" PRIu32, holder->model->name, holder->record.version);
    for (size_t i = 0; i < KILN_COUNT(traits); i++) {
        const json_t *value = json_object_get(summary, traits[i].key);
        if (!(shown_traits >> i & 1))
            continue;
        kiln_buffer_printf(text, "%s%s ", separator, traits[i].name);
        if (json_is_number(value))
            kiln_buffer_printf(text, "%g", json_number_value(value));
        else
            kiln_buffer_printf(text, "%.*s", traits[i].flag ? 40 : 8,
                               json_is_string(value) ? json_string_value(value) : "unknown");
        separator = ", ";
    }
    kiln_buffer_printf(text, "%s", shown_traits ? ")" : "");
}

static kiln_status refuse_kinds(const candidates *found, kiln_error *err)
{
    unsigned differing = 0;
    for (size_t i = 1; i < found->kind_count; i++)
        differing |= differences(found->kinds[0].summary, found->kinds[i].summary);
    kiln_buffer list = {0}, flags = {0};
    for (size_t i = 0; i < found->kind_count; i++) {
        kiln_buffer_printf(&list, "%s", i ? ", " : "");
        append_version(&list, found->kinds[i].holder, found->kinds[i].summary, differing);
    }
    for (size_t i = 0; i < KILN_COUNT(traits); i++)
        if (differing >> i & 1 && traits[i].flag)
            kiln_buffer_printf(&flags, "%s%s", flags.size_bytes ? " or " : ", give ",
                               traits[i].flag);
    kiln_fail(err, KILN_ERR_USAGE,
              "'%s' has versions of different kinds: %s%s. Name one%s, or set the alias 'default'",
              found->kinds[0].holder->model->name, kiln_buffer_text(&list),
              found->has_more_kinds ? " and more" : "", kiln_buffer_text(&flags));
    kiln_buffer_free(&list);
    kiln_buffer_free(&flags);
    return err->status;
}

static bool share_weights(const kiln_job *a, const kiln_job *b)
{
    return strcmp(a->record.weights.text, b->record.weights.text) == 0;
}

/* The last job whose weights first came after the newest version's, and are among no candidate's.
 */
static const kiln_job *find_unverified_weights(const candidates *found)
{
    const kiln_job *newest = found->kinds[0].holder, *last = NULL;
    kiln_map older = {0};
    bool is_past = false;
    KILN_EACH (job, newest->model->jobs) {
        const char *weights = (*job)->record.weights.text;
        is_past |= share_weights(*job, newest);
        if (!is_past)
            kiln_map_put(&older, weights, *job);
        else if (!kiln_map_get(&older, weights) && !kiln_map_get(&found->weights, weights))
            last = *job;
    }
    kiln_map_free(&older);
    return last;
}

static kiln_status choose(const kiln_registered_model *model, const candidates *found,
                          const json_t *flags, kiln_job **holder, kiln_error *err)
{
    const kiln_job *last = model->jobs.count ? model->jobs.items[model->jobs.count - 1] : NULL;
    if (!last)
        return kiln_fail(err, KILN_ERR_NOT_FOUND, "every version of '%s' has been removed",
                         model->name);
    if (!model->holders.count)
        return kiln_fail(err, KILN_ERR_NOT_FOUND,
                         "'%s' has no verified version; its last job is %s (%s)", model->name,
                         last->record.id.text, kiln_job_standing(last));
    if (!found->kind_count)
        return kiln_fail(err, KILN_ERR_NOT_FOUND,
                         "no version of '%s' fits these flags; see 'kiln models'", model->name);
    if (found->kind_count > 1)
        return refuse_kinds(found, err);

    kiln_job *newest = found->kinds[0].holder;
    const kiln_job *newer = find_unverified_weights(found);
    if (newer)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "'%s' has newer weights with no verified version%s: job %s (%s). Name "
                         "%s@%" PRIu32 " for the older ones, or set the alias 'default'",
                         model->name, has_flags(flags) ? " that fits these flags" : "",
                         newer->record.id.text, kiln_job_standing(newer), model->name,
                         newest->record.version);
    if (!share_weights(found->latest, newest))
        return kiln_fail(err, KILN_ERR_USAGE,
                         "%s@%" PRIu32 " was verified last, but %s@%" PRIu32 " was submitted "
                         "after it with other weights. Name one, or set the alias 'default'",
                         model->name, newest->record.version, model->name,
                         found->latest->record.version);
    *holder = newest;
    return KILN_OK;
}

kiln_status kiln_bare_name_resolve(kiln_store *store, const kiln_registered_model *model,
                                   const json_t *flags, kiln_job **holder, kiln_error *err)
{
    const kiln_alias *alias = kiln_registry_find_alias(model, "default");
    if (alias && (*holder = kiln_registry_find_version(model, alias->version)) &&
        kiln_bare_name_check_flags(store, *holder, flags, err) == KILN_OK)
        return KILN_OK;

    candidates found = {0};
    for (size_t i = model->holders.count; i-- > 0 && !found.has_more_kinds;) {
        json_t *summary = kiln_summary_read(store, model->holders.items[i]);
        if (obeys_flags(model->holders.items[i], summary, flags))
            consider(&found, model->holders.items[i], summary);
        json_decref(summary);
    }
    kiln_status status = choose(model, &found, flags, holder, err);
    for (size_t i = 0; i < found.kind_count; i++)
        json_decref(found.kinds[i].summary);
    kiln_map_free(&found.weights);
    return status;
}

kiln_status kiln_bare_name_check_flags(kiln_store *store, const kiln_job *job, const json_t *flags,
                                       kiln_error *err)
{
    if (!has_flags(flags))
        return KILN_OK;
    json_t *summary = job->record.version ? kiln_summary_read(store, job)
                                          : json_pack("{ss}", "precision", job->record.precision);
    kiln_status status = obeys_flags(job, summary, flags) ? KILN_OK : KILN_ERR_USAGE;
    kiln_buffer text = {0};
    if (job->record.version)
        append_version(&text, job, summary, ~1U);
    else
        kiln_buffer_printf(&text, "job %s, which is no version,", job->record.id.text);
    if (status != KILN_OK)
        kiln_fail(err, status, "%s does not fit these flags", kiln_buffer_text(&text));
    kiln_buffer_free(&text);
    json_decref(summary);
    return status;
}
