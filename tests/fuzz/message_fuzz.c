/* One message, as a spec and as an outcome. Without a broker, it runs far faster than wire_fuzz.c.
 */
#include "fuzz/script.h"
#include "protocol/spec.h"

fuzz_mutator *const fuzz_mutate = fuzz_mutate_json;

static void expect_round_trip(const json_t *map)
{
    kiln_buffer bytes = {0};
    json_t *again;
    kiln_message_pack(map, &bytes);
    expect_ok(kiln_message_unpack(kiln_buffer_bytes(&bytes), &again, &test_error));
    assert_true(json_equal(map, again));
    json_decref(again);
    kiln_buffer_free(&bytes);
}

static kiln_status read_either(const json_t *map)
{
    kiln_job_options options;
    if (kiln_outcome_check(map, &test_error) == KILN_OK)
        return KILN_OK;
    KILN_TRY(kiln_spec_read(map, &options, &test_error));
    kiln_spec_key(map, &options);
    return KILN_OK;
}

kiln_status fuzz_try(kiln_bytes input)
{
    kiln_buffer bytes = {0};
    script_encode(input, &bytes);
    json_t *map;
    kiln_status status = kiln_message_unpack(kiln_buffer_bytes(&bytes), &map, &test_error);
    if (status == KILN_OK) {
        expect_round_trip(map);
        status = read_either(map);
    }
    if (status != KILN_OK) { /* The refusal quotes the input, and has to be sent. */
        json_t *refusal = kiln_error_to_json(&test_error);
        expect_round_trip(refusal);
        json_decref(refusal);
    }
    json_decref(map);
    kiln_buffer_free(&bytes);
    return status;
}
