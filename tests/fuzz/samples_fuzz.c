/* A file of samples, for models of several kinds of input: as .npy, .npz or Polygraphy's JSON, and
 * as the TensorProto or SequenceProto of a test_data_set folder. */
#include "common/files.h"
#include "fuzz/target.h"
#include "support/passes.h"
#include "verify/samples.h"

fuzz_mutator *const fuzz_mutate = NULL;

static const char *const signatures[] = {
    "float[n,3] x", "float16[1,h,w] x, int64[1,h] ids, bool flag", "int8[] x", "seq(float[n]) x"};

static kiln_model *models[KILN_COUNT(signatures)];
static const char *folder, *file;

static void set_up(void)
{
    for (size_t i = 0; i < KILN_COUNT(models); i++)
        models[i] = test_model("g (%s) => (float y) { y = Identity (x) }", signatures[i]);
    folder = test_path("test_data_set_0");
    file = test_path("test_data_set_0/input_0.pb");
    expect_ok(kiln_folder_create(folder, 0700, &test_error));
}

static kiln_status load(kiln_model *model, const char *path)
{
    kiln_samples_source source = {.model = model, .path = path, .scratch = test_folder()};
    kiln_samples *samples;
    kiln_status status = kiln_samples_open(&source, &samples, &test_error);
    if (status != KILN_OK) {
        assert_true(kiln_status_blames_input(status));
        return status;
    }
    kiln_feed feed;
    size_t index = kiln_samples_describe(samples)->held_out.items[0];
    expect_ok(kiln_samples_read(samples, index, &feed, &test_error));
    assert_int_equal(feed.count, model->graph->inputs.count);
    kiln_feed_free(&feed);
    kiln_samples_destroy(samples);
    return KILN_OK;
}

/* It is accepted if it suits any of the models. */
kiln_status fuzz_try(kiln_bytes input)
{
    if (!file)
        set_up();
    expect_ok(kiln_file_write(file, input, &test_error));
    int accepted = 0;
    for (size_t i = 0; i < KILN_COUNT(models); i++)
        accepted += (load(models[i], file) == KILN_OK) + (load(models[i], folder) == KILN_OK);
    return accepted ? KILN_OK : test_error.status;
}
