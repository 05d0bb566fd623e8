#include <math.h>

#include "common/numbers.h"
#include "support/test.h"

TEST(fp16_has_its_known_values)
{
    assert_true(kiln_fp16_to_float(0x3C00) == 1);
    assert_true(kiln_fp16_to_float(0xFBFF) == -65504);
    assert_true(kiln_fp16_to_float(0x0001) == 0x1p-24F);
    assert_int_equal(kiln_fp16_from_float(65519.9F), 0x7BFF);
    assert_int_equal(kiln_fp16_from_float(65520), 0x7C00);
    assert_true(isnan(kiln_fp16_to_float(kiln_fp16_from_float(NAN))));
}

TEST(every_fp16_tie_goes_to_even)
{
    for (uint16_t code = 0; code < 0x7BFF; code++) {
        float low = kiln_fp16_to_float(code), tie = (low + kiln_fp16_to_float(code + 1)) / 2;
        assert_int_equal(kiln_fp16_from_float(low), code);
        assert_int_equal(kiln_fp16_from_float(tie), code + (code & 1));
        assert_int_equal(kiln_fp16_from_float(nextafterf(tie, 0)), code);
        assert_int_equal(kiln_fp16_from_float(-nextafterf(tie, INFINITY)), 0x8000 | (code + 1));
    }
}

TEST(every_e4m3_tie_goes_to_even)
{
    for (uint8_t code = 0; code < 0x7E; code++) {
        float low = kiln_e4m3_to_float(code), tie = (low + kiln_e4m3_to_float(code + 1)) / 2;
        assert_int_equal(kiln_e4m3_from_float(low), code);
        assert_int_equal(kiln_e4m3_from_float(tie), code + (code & 1));
        assert_int_equal(kiln_e4m3_from_float(nextafterf(tie, INFINITY)), code + 1);
    }
}

TEST(e4m3_saturates_and_keeps_nan)
{
    assert_true(kiln_e4m3_to_float(0x01) == 0x1p-9F);
    assert_true(kiln_e4m3_to_float(kiln_e4m3_from_float(1e9F)) == 448);
    assert_true(kiln_e4m3_to_float(kiln_e4m3_from_float(-INFINITY)) == -448);
    assert_true(isnan(kiln_e4m3_to_float(kiln_e4m3_from_float(NAN))));
}

TEST(bf16_rounds_to_even_and_keeps_nan)
{
    assert_int_equal(kiln_bf16_from_float(1 + 0x1p-8F), 0x3F80);
    assert_int_equal(kiln_bf16_from_float(1 + 0x3p-8F), 0x3F82);
    assert_true(isnan(kiln_bf16_to_float(kiln_bf16_from_float(kiln_float_from_bits(0x7F800001)))));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fp16_has_its_known_values),
        cmocka_unit_test(every_fp16_tie_goes_to_even),
        cmocka_unit_test(every_e4m3_tie_goes_to_even),
        cmocka_unit_test(e4m3_saturates_and_keeps_nan),
        cmocka_unit_test(bf16_rounds_to_even_and_keeps_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
