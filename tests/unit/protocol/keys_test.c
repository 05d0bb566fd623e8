#include "protocol/keys.h"

#include <string.h>

#include "common/files.h"
#include "support/test.h"

#define FIRST "kiln-public-1 0123456789012345678901234567890123456789"
#define SECOND "kiln-public-1 abcdeabcdeabcdeabcdeabcdeabcdeabcdeabcde"
#define MARK "\xEF\xBB\xBF"

static kiln_status read_list(const char *text, size_t size_bytes, kiln_keys *keys)
{
    const char *path = test_path("list.pub");
    expect_ok(kiln_file_write(path, (kiln_bytes){(const uint8_t *)text, size_bytes}, &test_error));
    return kiln_keys_read_public(path, keys, &test_error);
}

TEST(a_key_list_reads_the_same_however_it_was_saved)
{
    static const char *const lists[] = {
        FIRST "\n" SECOND "\n",
        FIRST "\r" SECOND,
        MARK FIRST " laptop\r\n\r\n  # the runner\r\n" SECOND "\r\n",
        FIRST "\n" MARK SECOND "\n",
    };
    for (size_t i = 0; i < KILN_COUNT(lists); i++) {
        kiln_keys keys = {0};
        expect_ok(read_list(lists[i], strlen(lists[i]), &keys));
        assert_int_equal(keys.count, 2);
        assert_string_equal(keys.items[0].key.text, strchr(FIRST, ' ') + 1);
        assert_string_equal(keys.items[1].key.text, strchr(SECOND, ' ') + 1);
        assert_string_equal(keys.items[0].name, strstr(lists[i], "laptop") ? "laptop" : "");
        free(keys.items);
    }
}

TEST(a_key_list_that_would_lose_a_key_is_refused)
{
    static const char joined[] = "# keys\n" FIRST SECOND "\n", utf16[] = "\xFF\xFEk\0i\0l\0n\0";
    kiln_keys keys = {0};
    expect_error(read_list(joined, sizeof joined - 1, &keys), KILN_ERR_INPUT, "line 2");
    expect_error(read_list(utf16, sizeof utf16 - 1, &keys), KILN_ERR_INPUT, "UTF-8");
    free(keys.items);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_key_list_reads_the_same_however_it_was_saved),
        cmocka_unit_test(a_key_list_that_would_lose_a_key_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
