/* A batch's manifest, and the small languages of the options in it. Nothing that it names is opened
 * or fetched. */
#include "clients/cli/batch_plan.h"
#include "clients/cli/order.h"
#include "fuzz/target.h"
#include "support/passes.h"
#include "verify/measures/measure.h"
#include "verify/samples/inputs.h"

fuzz_mutator *const fuzz_mutate = fuzz_mutate_json;

/* A worker must read what the client sends as the same options. */
static void expect_options_travel(const kiln_job_options *sent)
{
    json_t *map = kiln_job_options_to_json(sent), *value;
    kiln_job_options received = kiln_job_options_default();
    const char *name;
    json_object_foreach (map, name, value)
        expect_ok(kiln_job_options_set(&received, name, json_string_value(value), &test_error));
    json_t *again = kiln_job_options_to_json(&received);
    assert_true(json_equal(map, again));
    json_decref(again);
    json_decref(map);
}

static kiln_status parse_languages(const kiln_job_options *options, kiln_arena *arena)
{
    static kiln_model *model;
    if (!model)
        model = test_model("g (float[n,3,h,w] x, int64[] ids) => (float y) { y = Identity (x) }");
    kiln_inputs inputs;
    kiln_check check;
    kiln_status status = kiln_inputs_list(model, options->input_shapes, &inputs, &test_error);
    free(inputs.items);
    if (status == KILN_OK && options->metric)
        status = kiln_check_parse(options->metric, arena, &check, &test_error);
    return status;
}

static kiln_status read_order(const kiln_arguments *arguments, kiln_arena *arena)
{
    kiln_order order;
    kiln_status status = kiln_order_read(arguments, &order, &test_error);
    if (status == KILN_OK) {
        expect_options_travel(&order.options);
        status = parse_languages(&order.options, arena);
    }
    kiln_order_free(&order);
    return status;
}

kiln_status fuzz_try(kiln_bytes input)
{
    static const kiln_arguments none;
    kiln_batch_plan plan = {.arena = kiln_arena_create(), .common = &none};
    kiln_status status = kiln_batch_plan_parse(&plan, input, test_folder(), &test_error);
    KILN_EACH (model, plan.models)
        if (status == KILN_OK)
            status = read_order(model, plan.arena);
    kiln_arena_destroy(plan.arena);
    assert_true(status == KILN_OK || kiln_status_blames_input(status));
    return status;
}
