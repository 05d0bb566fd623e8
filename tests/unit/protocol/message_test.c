#include "protocol/spec.h"

#include "common/random.h"
#include "support/test.h"

#include <string.h>

#define HASH "\"0000000000000000000000000000000000000000000000000000000000000000\""
#define BYTES(text) ((kiln_bytes){(const uint8_t *)(text), sizeof(text) - 1})

static const char every_kind[] = "{\"a\": [1, -1, 300, -70000, 5000000000, 0.5, true, false, null],"
                                 " \"text\": \"\\u6a21\\u578b\", \"\": {\"empty\": []}}";

TEST(every_kind_of_value_survives_the_wire)
{
    json_t *sent = json_loads(every_kind, 0, NULL), *received;
    kiln_buffer bytes = {0};
    kiln_message_pack(sent, &bytes);
    expect_ok(kiln_message_unpack(kiln_buffer_bytes(&bytes), &received, &test_error));
    assert_true(json_equal(sent, received));
    json_decref(sent);
    json_decref(received);
    kiln_buffer_free(&bytes);
}

TEST(malformed_messages_are_refused)
{
    const kiln_bytes cases[] = {
        BYTES(""),
        BYTES("\x90"),                          /* Not a map. */
        BYTES("\x80\x00"),                      /* Trailing bytes. */
        BYTES("\x81\xA1k\xDD\x7F\xFF\xFF\xFF"), /* Declares two billion elements. */
        BYTES("\x82\xA1k\x01\xA1k\x02"),        /* A repeated key. */
        BYTES("\x81\x01\x01"),                  /* A key that is not text. */
        BYTES("\x81\xA1k\xA1\xFF"),             /* Not UTF-8. */
        BYTES("\x81\xA1k\xA1\x00"),             /* A NUL in text. */
        BYTES("\x81\xA1k\xC4\x01\x00"),         /* Binary. */
    };
    for (size_t i = 0; i < KILN_COUNT(cases); i++) {
        json_t *map;
        expect_error(kiln_message_unpack(cases[i], &map, &test_error), KILN_ERR_PROTOCOL, "map");
    }
}

TEST(damaged_messages_give_a_map_or_an_error)
{
    json_t *sent = json_loads(every_kind, 0, NULL);
    kiln_random random = {1};
    for (int round = 0; round < 5000; round++) {
        kiln_buffer bytes = {0};
        kiln_message_pack(sent, &bytes);
        bytes.data[kiln_random_below(&random, bytes.size_bytes)] = (char)kiln_random_next(&random);
        bytes.size_bytes -= round % 2 ? 0 : kiln_random_below(&random, bytes.size_bytes);
        json_t *map;
        kiln_status status = kiln_message_unpack(kiln_buffer_bytes(&bytes), &map, &test_error);
        assert_int_equal(status == KILN_OK, json_is_object(map));
        json_decref(map);
        kiln_buffer_free(&bytes);
    }
    json_decref(sent);
}

static kiln_status key_of(const char *path, const char *options, kiln_digest *key)
{
    char *text = kiln_format("{\"name\": \"m\", \"model\": \"%s\", \"options\": {%s},"
                             " \"files\": [{\"path\": \"%s\", \"hash\": " HASH ", \"size\": 1}]}",
                             path, options, path);
    json_t *spec = json_loads(text, 0, NULL);
    kiln_job_options read;
    kiln_status status = kiln_spec_read(spec, &read, &test_error);
    if (status == KILN_OK)
        *key = kiln_spec_key(spec, &read);
    json_decref(spec);
    free(text);
    return status;
}

TEST(the_key_covers_fields_that_are_yet_to_come)
{
    json_t *spec = json_loads("{\"name\": \"m\", \"files\": [{\"path\": \"m\"}]}", 0, NULL);
    kiln_job_options options = kiln_job_options_default();
    kiln_digest keys[4] = {kiln_spec_key(spec, &options)};
    json_object_set_new(spec, "samples", json_string(""));
    keys[1] = kiln_spec_key(spec, &options);
    json_object_set_new(spec, "task", json_string("rank"));
    keys[2] = kiln_spec_key(spec, &options);
    json_object_set_new(kiln_files_find(spec, "m"), "role", json_string("decoder"));
    keys[3] = kiln_spec_key(spec, &options);
    assert_memory_equal(&keys[0], &keys[1], sizeof *keys);
    assert_memory_not_equal(&keys[1], &keys[2], sizeof *keys);
    assert_memory_not_equal(&keys[2], &keys[3], sizeof *keys);
    json_decref(spec);
}

TEST(the_key_ignores_spelling_and_nothing_else)
{
    kiln_digest plain, spelled, other;
    expect_ok(key_of("m", "\"max-error\": \"0.1\", \"seed\": \"3\"", &plain));
    expect_ok(
        key_of("m", "\"seed\": \"3\", \"precision\": \"int8\", \"max-error\": \"1e-1\"", &spelled));
    assert_true(kiln_digest_equal(&plain, &spelled));
    expect_ok(key_of("m", "\"max-error\": \"0.10000000000000002\", \"seed\": \"3\"", &other));
    assert_false(kiln_digest_equal(&plain, &other));
}

TEST(every_option_prints_what_was_set)
{
    static const char *const values[] = {"7",     "fp16", "size", "cuda", "openvino", "mse",
                                         "block", "away", "on",   "true", "-9,9"};
    for (size_t i = 0; kiln_job_option_at(i); i++) {
        kiln_job_options options = kiln_job_options_default();
        kiln_buffer text = {0};
        assert_false(kiln_job_option_print(&options, i, &text));
        if (strcmp(kiln_job_option_at(i)->name, "format") == 0) /* It prints as a target. */
            continue;
        size_t v = 0;
        while (kiln_job_options_set(&options, kiln_job_option_at(i)->name, values[v], &test_error))
            assert_true(++v < KILN_COUNT(values));
        assert_true(kiln_job_option_print(&options, i, &text));
        assert_string_equal(text.data, values[v]);
        kiln_buffer_free(&text);
    }
}

TEST(a_format_is_a_spelling_of_a_target)
{
    kiln_job_options format = kiln_job_options_default(), target = format, both = format;
    expect_ok(kiln_job_options_set(&format, "format", "qdq", &test_error));
    expect_ok(kiln_job_options_set(&target, "target", "tensorrt", &test_error));
    json_t *a = kiln_job_options_to_json(&format), *b = kiln_job_options_to_json(&target);
    assert_true(json_object_size(a) == 1 && json_equal(a, b));
    json_decref(a);
    json_decref(b);

    expect_ok(kiln_job_options_set(&target, "format", "qdq", &test_error));
    expect_error(kiln_job_options_set(&format, "target", "kiln", &test_error), KILN_ERR_USAGE,
                 "--format qdq means --target tensorrt, not kiln");
    expect_ok(kiln_job_options_set(&both, "target", "openvino", &test_error));
    expect_error(kiln_job_options_set(&both, "format", "fused", &test_error), KILN_ERR_USAGE,
                 "not openvino");
}

TEST(quant_bounds_are_two_numbers_around_zero)
{
    static const char *const bad[] = {"127",      "abc",   "127,-127", ",127",   "-127,",
                                      "-129,127", "0,128", "0,0",      "-1,1,2", ""};
    kiln_job_options options = kiln_job_options_default();
    for (size_t i = 0; i < KILN_COUNT(bad); i++)
        assert_int_equal(kiln_job_options_set(&options, "quant-bounds", bad[i], &test_error),
                         KILN_ERR_USAGE);
    int least, most;
    expect_ok(kiln_quant_bounds_parse("-128, 63", &least, &most, &test_error));
    assert_int_equal(least, -128);
    assert_int_equal(most, 63);
}

TEST(bad_specs_name_their_fault)
{
    kiln_digest key;
    expect_error(key_of("../m", "", &key), KILN_ERR_INPUT, "leaves the job's folder");
    expect_error(key_of("/m", "", &key), KILN_ERR_INPUT, "leaves the job's folder");
    expect_error(key_of("m", "\"precision\": \"int3\"", &key), KILN_ERR_USAGE, "one of fp32, int8");
    expect_error(key_of("m", "\"max-error\": \"nan\"", &key), KILN_ERR_USAGE, "takes a number");
    expect_error(key_of("m", "\"threads\": \"1.5\"", &key), KILN_ERR_USAGE, "whole number");
    expect_error(key_of("m", "\"colour\": \"red\"", &key), KILN_ERR_USAGE, "no job option");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_value_survives_the_wire),
        cmocka_unit_test(malformed_messages_are_refused),
        cmocka_unit_test(damaged_messages_give_a_map_or_an_error),
        cmocka_unit_test(the_key_covers_fields_that_are_yet_to_come),
        cmocka_unit_test(the_key_ignores_spelling_and_nothing_else),
        cmocka_unit_test(every_option_prints_what_was_set),
        cmocka_unit_test(a_format_is_a_spelling_of_a_target),
        cmocka_unit_test(quant_bounds_are_two_numbers_around_zero),
        cmocka_unit_test(bad_specs_name_their_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
