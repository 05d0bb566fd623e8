/* A recipe, which is then replayed on the model that the seeds were made for. */
#include "common/files.h"
#include "fuzz/target.h"
#include "passes/fuse/fuse.h"
#include "passes/lower.h"
#include "passes/onnx.h"
#include "passes/targets/target.h"
#include "support/passes.h"
#include "workers/pipeline/recipe.h"

fuzz_mutator *const fuzz_mutate = fuzz_mutate_json;

static kiln_model *source, *fused, *fused_for_qdq;
static const char *path;

static void set_up(void)
{
    path = test_path("recipe.json");
    expect_ok(
        kiln_model_read(FUZZ_SEEDS "/recipe-model.onnx", test_folder(), &source, &test_error));
    fused = test_fused(source);
    fused_for_qdq = test_repaired(source);
    expect_ok(kiln_fuse_for_flat_qdq(fused_for_qdq, &test_error));
}

static kiln_status replay(kiln_recipe *recipe)
{
    if (!recipe->stats)
        recipe->stats = kiln_stats_create();
    kiln_lowering lowering = {
        .model = kiln_model_clone(
            kiln_dialect_of(recipe->plan->target)->fuse == kiln_fuse_for_flat_qdq ? fused_for_qdq
                                                                                  : fused),
        .plan = recipe->plan,
        .stats = recipe->stats};
    kiln_status status = kiln_lower(&lowering, &test_error);
    kiln_model_destroy(lowering.model);
    return status;
}

kiln_status fuzz_try(kiln_bytes input)
{
    if (!path)
        set_up();
    expect_ok(kiln_file_write(path, input, &test_error));
    kiln_recipe recipe;
    kiln_status status = kiln_recipe_read(path, &recipe, &test_error);
    if (status == KILN_OK) {
        expect_ok(kiln_recipe_write(&recipe, path, &test_error));
        status = replay(&recipe);
    }
    kiln_recipe_free(&recipe);
    if (status != KILN_OK && !kiln_status_blames_input(status))
        expect_ok(status);
    return status;
}
