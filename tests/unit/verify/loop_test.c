/* The decoding loop, on a decoder whose next token can be worked out by hand. */
#include <math.h>
#include <string.h>

#include "common/files.h"
#include "passes/onnx.h"
#include "support/test.h"
#include "verify/generation/transcript.h"

/* Its cache holds each token plus its position. Their masked sum modulo 16 is the best next token,
 * and those nearest to that come next. */
static const char summing_decoder[] =
    "<ir_version: 10, opset_import: [\"\" : 21]>"
    "g (int64[b, n] input_ids, int64[b, m] attention_mask, int64[b, n] position_ids,"
    "   int64[b, p] past_key_values_0) => (float[b, n, 16] logits, int64[b, m] present_0)"
    "<int64[1] one = {1}, int64[1] two = {2}, int64 size = {16},"
    " float[16] all = {0.1, 1.1, 2.1, 3.1, 4.1, 5.1, 6.1, 7.1, 8.1, 9.1, 10.1, 11.1, 12.1, 13.1,"
    "                  14.1, 15.1}> {"
    "  fresh = Add(input_ids, position_ids)"
    "  present_0 = Concat<axis = 1>(past_key_values_0, fresh)"
    "  masked = Mul(present_0, attention_mask)"
    "  sum = ReduceSum(masked, one)"
    "  rest = Mod(sum, size)"
    "  shape = Shape(input_ids)"
    "  each = Expand(rest, shape)"
    "  column = Unsqueeze(each, two)"
    "  real = Cast<to = 1>(column)"
    "  gap = Sub(real, all)"
    "  distance = Abs(gap)"
    "  logits = Neg(distance)"
    "}";

static kiln_status read_settings(const char *json, kiln_generation *generation)
{
    const char *path = test_path("generation.json");
    expect_ok(
        kiln_file_write(path, (kiln_bytes){(const uint8_t *)json, strlen(json)}, &test_error));
    return kiln_generation_read(path, generation, &test_error);
}

#define TOKENS(...)                                                                                \
    ((kiln_tokens){(int64_t[]){__VA_ARGS__}, KILN_COUNT(((int64_t[]){__VA_ARGS__})), 0})

static void expect_texts(const char *settings, const kiln_tokens *prompts,
                         const kiln_tokens *wanted, size_t batch)
{
    kiln_model *model;
    kiln_generation generation;
    kiln_decoding decoding = {.batch = batch};
    expect_ok(read_settings(settings, &generation));
    expect_ok(kiln_model_parse(summing_decoder, test_folder(), &model, &test_error));
    expect_ok(kiln_decoder_ports_read(model, false, model->arena, &decoding.ports, &test_error));
    expect_ok(kiln_session_open_model(model, KILN_EXECUTOR_REFERENCE, &(kiln_machine){.threads = 1},
                                      &decoding.session, &test_error));
    kiln_loop loop = kiln_loop_start(&generation, decoding, prompts);
    expect_ok(kiln_loop_finish(&loop, NULL, &test_error));
    for (size_t i = 0; i < batch; i++) {
        const kiln_loop_row *row = &loop.rows[i];
        assert_int_equal(row->tokens.count - row->prompt_count, wanted[i].count);
        assert_memory_equal(row->tokens.items + row->prompt_count, wanted[i].items,
                            wanted[i].count * sizeof(int64_t));
    }
    kiln_loop_free(&loop);
    kiln_session_destroy(decoding.session);
    kiln_model_destroy(model);
    kiln_generation_free(&generation);
}

TEST(a_padded_batch_decodes_as_its_rows_do_alone)
{
    const char *settings = "{\"max_tokens\": 4, \"end\": [8]}";
    kiln_tokens prompts[] = {TOKENS(1), TOKENS(2, 3, 4)};
    kiln_tokens wanted[] = {TOKENS(1, 3, 8), TOKENS(12, 11, 10, 9)};
    expect_texts(settings, prompts, wanted, 1);
    expect_texts(settings, prompts + 1, wanted + 1, 1);
    expect_texts(settings, prompts, wanted, 2);
}

TEST(the_rules_are_obeyed)
{
    const kiln_tokens prompt = TOKENS(1);
    expect_texts("{\"max_tokens\": 3, \"forced\": [[9, 5]], \"forced_last\": [0]}", &prompt,
                 &TOKENS(5, 7, 0), 1);
    expect_texts("{\"max_tokens\": 2, \"suppressed_first\": [1], \"suppressed\": [2, 99]}", &prompt,
                 &TOKENS(0, 1), 1);
    expect_texts("{\"max_tokens\": 9, \"min_tokens\": 1, \"end\": [1, 2]}", &prompt, &TOKENS(0, 2),
                 1);
    expect_texts("{\"max_tokens\": 1, \"repetition_penalty\": 10}", &prompt, &TOKENS(0), 1);

    float scores[4] = {0};
    kiln_generation_constrain(&(kiln_generation){.max_tokens = 9, .no_repeat_ngram = 3},
                              (int64_t[]){0, 1, 2, 3, 1, 3, 0, 1}, 8, 1, scores, 4);
    assert_memory_equal(scores, ((float[]){0, 0, -INFINITY, 0}), sizeof scores);
}

TEST(a_text_is_stuck_if_it_cycles_until_the_limit)
{
    kiln_step steps[60] = {0};
    kiln_transcript transcript = {{steps, 60, 0}};
    for (int i = 0; i < 60; i++)
        steps[i].tokens[0] = i < 20 || i == 59 ? 100 + i : i % 7;
    assert_true(kiln_transcript_is_stuck(&(kiln_generation){.max_tokens = 60}, &transcript));
    assert_false(kiln_transcript_is_stuck(&(kiln_generation){.max_tokens = 61}, &transcript));
    steps[50].tokens[0] = 99;
    assert_false(kiln_transcript_is_stuck(&(kiln_generation){.max_tokens = 60}, &transcript));
}

TEST(pieces_are_bytes)
{
    kiln_generation generation;
    kiln_buffer text = {0};
    expect_ok(read_settings("{\"max_tokens\": 1, \"pieces\": [\"\", \" caf\\u00c3\", \"\\u00a9\"]}",
                            &generation));
    kiln_generation_spell(&generation, (int64_t[]){0, 1, 2, 3}, 4, &text);
    assert_string_equal(text.data, " caf\xC3\xA9 <3>");
    kiln_buffer_free(&text);
    kiln_generation_free(&generation);
}

TEST(faulty_settings_are_named)
{
    static const char *const cases[][2] = {{"{}", "max_tokens"},
                                           {"{\"max_tokens\": 1e9}", "max_tokens"},
                                           {"{\"end\": [-1]}", "end"},
                                           {"{\"forced\": [[]]}", "forced"},
                                           {"{\"pieces\": [\"\\u0100\"]}", "pieces"},
                                           {"[", "cannot read"}};
    for (size_t i = 0; i < KILN_COUNT(cases); i++) {
        kiln_generation generation;
        expect_error(read_settings(cases[i][0], &generation), KILN_ERR_INPUT, cases[i][1]);
        kiln_generation_free(&generation);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_padded_batch_decodes_as_its_rows_do_alone),
        cmocka_unit_test(the_rules_are_obeyed),
        cmocka_unit_test(a_text_is_stuck_if_it_cycles_until_the_limit),
        cmocka_unit_test(pieces_are_bytes),
        cmocka_unit_test(faulty_settings_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
