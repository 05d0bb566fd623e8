/* A recipe: a plan, what it was judged by, and perhaps the statistics that it was lowered from.
 * docs/recipes.md has the format. */
#ifndef KILN_WORKERS_PIPELINE_RECIPE_H
#define KILN_WORKERS_PIPELINE_RECIPE_H

#include "common/sha256.h"
#include "passes/plan.h"

enum { KILN_RECIPE_VERSION = 2 };

typedef struct {
    int version;              /* That it was read in. The first has no measure and no `graph`. */
    kiln_precision precision; /* The job's. The plan's says only what lies between the layers. */
    const char *metric;       /* --metric, or NULL. It lasts as long as the plan. */
    double budget;
    bool has_default_budget; /* The job had no --max-error. */
    int seed, split;
    kiln_digest source, graph, samples, result;
    kiln_plan *plan;
    kiln_stats *stats; /* Or NULL. Without the sampled rows. */
} kiln_recipe;

kiln_status kiln_recipe_write(const kiln_recipe *recipe, const char *path, kiln_error *err);

/* Release the recipe with kiln_recipe_free, even after a failure. */
kiln_status kiln_recipe_read(const char *path, kiln_recipe *recipe, kiln_error *err);
void kiln_recipe_free(kiln_recipe *recipe);

/* Are the extremes of its channels written? With few rows to a sample, they could be one sample. */
static inline bool kiln_recipe_keeps_extremes(const kiln_tensor_stats *t)
{
    enum { LEAST_ROWS = 16 };
    return t->elements_per_sample >= LEAST_ROWS * (double)t->channel_count;
}

#endif
