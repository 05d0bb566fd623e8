#include <unistd.h>

#include "common/arena.h"
#include "common/buffer.h"
#include "common/files.h"
#include "common/map.h"
#include "common/meter.h"
#include "common/sha256.h"
#include "common/tensor.h"
#include "support/test.h"

static void note_step(void *context, const char *step, double left_s)
{
    kiln_buffer_printf(context, "[%s %.0f]", step, left_s / 100);
}

TEST(a_meter_tells_of_the_outermost_loop_if_that_is_long)
{
    kiln_buffer told = {0};
    kiln_meter meter = {note_step, .context = &told};
    kiln_meter_loop outer = kiln_meter_begin(&meter, 8), inner = kiln_meter_begin(&meter, 3);
    outer.began_ms = outer.told_ms = inner.began_ms = inner.told_ms = outer.began_ms - 200000;
    kiln_meter_count(&inner, 1, "text");
    kiln_meter_end(&inner);
    kiln_meter_count(&outer, 2, "layer");
    kiln_meter_end(&outer);
    kiln_meter_loop brief = kiln_meter_begin(&meter, 2);
    kiln_meter_end(&brief);
    assert_string_equal(kiln_buffer_text(&told), "[layer 3 of 8 6][ -0]");
    kiln_buffer_free(&told);
}

TEST(a_map_survives_growth_and_removal)
{
    kiln_arena *arena = kiln_arena_create();
    kiln_map map = {0};
    char *keys[1000];
    for (int i = 0; i < 1000; i++) {
        keys[i] = kiln_arena_format(arena, "key%d", i);
        kiln_map_put(&map, keys[i], keys[i]);
    }
    for (int i = 0; i < 1000; i += 2)
        kiln_map_remove(&map, keys[i]);
    assert_int_equal(map.count, 500);
    for (int i = 0; i < 1000; i++)
        assert_ptr_equal(kiln_map_get(&map, keys[i]), i % 2 ? keys[i] : NULL);
    kiln_map_free(&map);
    kiln_arena_destroy(arena);
}

TEST(foreign_text_cannot_drive_a_terminal)
{
    kiln_buffer text = {0};
    kiln_buffer_append_printable(&text, "模型\x1b[2J\n\xc2\x9b\xff");
    assert_string_equal(text.data, "模型\\x1b[2J\\x0a\\xc2\\x9b\\xff");
    kiln_buffer_free(&text);
}

TEST(an_error_gains_context)
{
    kiln_fail(&test_error, KILN_ERR_INPUT, "it is cut short");
    expect_error(kiln_fail_within(&test_error, "cannot read %s", "a"), KILN_ERR_INPUT,
                 "cannot read a: it is cut short");
}

TEST(a_file_appears_only_when_committed)
{
    const char *path = test_path("file");
    kiln_new_file *file;
    expect_ok(kiln_new_file_create(path, &file, &test_error));
    expect_ok(kiln_new_file_append(file, "abc", 3, &test_error));
    assert_int_not_equal(access(path, F_OK), 0);
    expect_ok(kiln_new_file_commit(file, &test_error));
    kiln_new_file_destroy(file);

    kiln_digest digest;
    expect_ok(kiln_sha256_file(path, &digest, &test_error));
    assert_string_equal(kiln_digest_to_hex(&digest).text,
                        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(paths_that_leave_their_folder_are_noticed)
{
    assert_true(kiln_path_stays_inside("weights/a..b"));
    assert_false(kiln_path_stays_inside("a/../../b"));
    assert_false(kiln_path_stays_inside("/a"));
    assert_false(kiln_path_stays_inside(""));
}

TEST(overflowing_shapes_are_noticed)
{
    size_t count;
    assert_true(kiln_dims_checked_count((int64_t[]){3, 0, 5}, 3, &count));
    assert_int_equal(count, 0);
    assert_false(kiln_dims_checked_count((int64_t[]){1LL << 40, 1LL << 40}, 2, &count));
    assert_false(kiln_dims_checked_count((int64_t[]){-1}, 1, &count));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_meter_tells_of_the_outermost_loop_if_that_is_long),
        cmocka_unit_test(a_map_survives_growth_and_removal),
        cmocka_unit_test(foreign_text_cannot_drive_a_terminal),
        cmocka_unit_test(an_error_gains_context),
        cmocka_unit_test(a_file_appears_only_when_committed),
        cmocka_unit_test(paths_that_leave_their_folder_are_noticed),
        cmocka_unit_test(overflowing_shapes_are_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
