#include "support/test.h"

#include "calibration/histogram.h"
#include "common/random.h"

enum { COUNT = 200000 };

static float values[COUNT];

static kiln_range extremes_of(const float *part, size_t count)
{
    kiln_range range = {INFINITY, -INFINITY};
    for (size_t i = 0; i < count; i++)
        if (isfinite(part[i]))
            range = (kiln_range){fminf(range.min, part[i]), fmaxf(range.max, part[i])};
    return range;
}

static kiln_range calibrate(kiln_calibration calibration)
{
    kiln_histogram *histogram = kiln_alloc(1, sizeof *histogram);
    kiln_range extremes = extremes_of(values, COUNT);
    kiln_histogram_add(histogram, values, COUNT, extremes);
    kiln_range range = kiln_histogram_calibrate(histogram, calibration, extremes);
    free(histogram);
    return range;
}

static void draw_gaussian(void)
{
    kiln_random random = {1};
    for (size_t i = 0; i < COUNT; i++)
        values[i] = (float)kiln_random_normal(&random);
}

TEST(counts_do_not_depend_on_how_the_data_arrives)
{
    draw_gaussian();
    for (size_t i = 0; i < COUNT; i++)
        values[i] *= powf(10, 12.0F * (float)i / COUNT - 6);
    values[5] = NAN;
    values[6] = -INFINITY;
    kiln_histogram *pair = kiln_alloc(2, sizeof *pair);
    kiln_histogram_add(&pair[0], values, COUNT, extremes_of(values, COUNT));
    for (const float *part = values; part < values + COUNT; part += 1000)
        kiln_histogram_add(&pair[1], part, 1000, extremes_of(part, 1000));
    assert_memory_equal(&pair[0], &pair[1], sizeof *pair);
    free(pair);
}

/* 99.99% of a Gaussian lies within ±3.89, and its best uniform 8-bit range is about ±3.9. */
TEST(a_gaussian_gets_its_known_ranges)
{
    draw_gaussian();
    expect_near(calibrate(KILN_CALIBRATION_PERCENTILE).min, -3.89, 0.2);
    expect_near(calibrate(KILN_CALIBRATION_PERCENTILE).max, 3.89, 0.2);
    expect_near(calibrate(KILN_CALIBRATION_MSE).min, -3.9, 0.3);
    expect_near(calibrate(KILN_CALIBRATION_MSE).max, 3.9, 0.3);
    expect_near(calibrate(KILN_CALIBRATION_ENTROPY).max, 4, 0.8);
}

TEST(an_outlier_is_clipped_and_zero_is_kept)
{
    draw_gaussian();
    for (size_t i = 0; i < COUNT; i++)
        values[i] = fmaxf(values[i], 0);
    values[0] = 30;
    expect_near(calibrate(KILN_CALIBRATION_MINMAX).max, 30, 0);
    expect_near(calibrate(KILN_CALIBRATION_PERCENTILE).max, 4, 0.3);
    expect_near(calibrate(KILN_CALIBRATION_ENTROPY).max, 5, 2);
    /* (30 − r)² + 100000 · (r / 255)² / 12 is least at 26.6. */
    expect_near(calibrate(KILN_CALIBRATION_MSE).max, 26.6, 0.5);
    for (int i = 0; i < KILN_CALIBRATION_COUNT; i++)
        expect_near(calibrate(i).min, 0, 0);
}

TEST(a_constant_keeps_its_value)
{
    const float constants[] = {0, 1e-42F, -2, 3e38F};
    for (size_t c = 0; c < KILN_COUNT(constants); c++) {
        for (size_t i = 0; i < COUNT; i++)
            values[i] = constants[c];
        for (int i = 0; i < KILN_CALIBRATION_COUNT; i++) {
            expect_near(calibrate(i).min, constants[c], 0);
            expect_near(calibrate(i).max, constants[c], 0);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counts_do_not_depend_on_how_the_data_arrives),
        cmocka_unit_test(a_gaussian_gets_its_known_ranges),
        cmocka_unit_test(an_outlier_is_clipped_and_zero_is_kept),
        cmocka_unit_test(a_constant_keeps_its_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
