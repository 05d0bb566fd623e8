/* A recipe: a plan, with the statistics that it was lowered from. docs/search.md has the format. */
#ifndef KILN_WORKERS_PIPELINE_RECIPE_H
#define KILN_WORKERS_PIPELINE_RECIPE_H

#include "common/sha256.h"
#include "passes/plan.h"

enum { KILN_RECIPE_VERSION = 1 };

typedef struct {
    kiln_precision precision; /* The job's. The plan's says only what lies between the layers. */
    double budget;
    int seed;
    kiln_digest source, samples, result;
    kiln_plan *plan;
    kiln_stats *stats; /* Without the sampled rows, which are too large. */
} kiln_recipe;

kiln_status kiln_recipe_write(const kiln_recipe *recipe, const char *path, kiln_error *err);

/* Release the recipe with kiln_recipe_free, even after a failure. */
kiln_status kiln_recipe_read(const char *path, kiln_recipe *recipe, kiln_error *err);
void kiln_recipe_free(kiln_recipe *recipe);

/* Does lowering need the sampled rows, and so the very samples that the recipe was made on? */
bool kiln_recipe_needs_samples(const kiln_recipe *recipe);

#endif
