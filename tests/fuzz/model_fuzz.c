/* An ONNX file, through import, repair and fusion, and out again. As in `kiln inspect`, the runtime
 * has not vetted it first. */
#include "common/files.h"
#include "fuzz/target.h"
#include "passes/fuse/fuse.h"
#include "passes/onnx.h"
#include "passes/plan.h"
#include "verify/session.h"

fuzz_mutator *const fuzz_mutate = fuzz_mutate_onnx;

static const char *path, *written_path;

static void set_up(void)
{
    static const uint8_t weights[1024];
    path = test_path("model.onnx");
    written_path = test_path("written.onnx");
    expect_ok(
        kiln_file_write(test_path("weights"), (kiln_bytes){weights, sizeof weights}, &test_error));
}

static void expect_readable_when_written(const kiln_model *model)
{
    char *weights_name = NULL;
    kiln_model *again;
    expect_ok(kiln_model_write(model, written_path, &weights_name, &test_error));
    expect_ok(kiln_model_read(written_path, test_folder(), &again, &test_error));
    assert_int_equal(again->graph->outputs.count, model->graph->outputs.count);
    kiln_model_destroy(again);
    free(weights_name);
}

static kiln_status rewrite(kiln_model *model, kiln_error *err)
{
    expect_ok(kiln_model_check(model, err));
    KILN_TRY(kiln_repair(model, kiln_evaluate_constants, err));
    KILN_TRY(kiln_fuse(model, err));
    kiln_layers_find(model);
    expect_readable_when_written(model);
    return KILN_OK;
}

kiln_status fuzz_try(kiln_bytes input)
{
    if (!path)
        set_up();
    expect_ok(kiln_file_write(path, input, &test_error));

    kiln_paths files = {0};
    kiln_model *model = NULL;
    kiln_status status = kiln_model_list_external_files(path, &files, &test_error);
    if (status == KILN_OK)
        status = kiln_model_read(path, test_folder(), &model, &test_error);
    if (status == KILN_OK)
        status = rewrite(model, &test_error);
    kiln_model_destroy(model);
    KILN_EACH (file, files)
        free(*file);
    free(files.items);
    if (status != KILN_OK && !kiln_status_blames_input(status))
        expect_ok(status);
    return status;
}
