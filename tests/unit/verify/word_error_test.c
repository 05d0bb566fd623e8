#include <math.h>
#include <string.h>

#include "common/random.h"
#include "support/test.h"
#include "verify/generation/word_error.h"

static void expect_errors(const char *want, const char *got, double edits, double words)
{
    kiln_word_errors found =
        kiln_word_errors_count((kiln_bytes){(const uint8_t *)want, strlen(want)},
                               (kiln_bytes){(const uint8_t *)got, strlen(got)});
    expect_near(found.edits, edits, 0);
    expect_near(found.words, words, 0);
}

TEST(words_are_replaced_added_and_dropped)
{
    expect_errors(" the cat\tsat\n", "the  cat sat", 0, 3);
    expect_errors("the cat sat down", "cat sat right down now", 3, 4);
    expect_errors("Yes, sir", "yes, sir.", 2, 2);
    expect_errors("", "a b", 2, 0);
    expect_errors("a b", "", 2, 2);
    expect_errors("\xE4\xBD\xA0\xE5\xA5\xBD ok\xE4\xBD\xA0", "\xE4\xBD\xA0 ok\xE4\xBD\xA0", 1, 4);
    expect_errors("a \xE4\xBD", "a", 1, 2); /* Cut within a character. */
}

static double uniform(kiln_random *random)
{
    return ((double)kiln_random_below(random, 1 << 20) + 0.5) / (1 << 20);
}

/* Texts of 20 words go astray by chance, for a geometric number of words. */
TEST(the_bound_holds_where_errors_come_in_bursts)
{
    enum { TRIALS = 2000, SAMPLES = 48, WORDS = 20 };
    static const double cases[][2] = {{0.03, 2}, {0.1, 2}, {0.05, 8}, {0.2, 8}, {0.7, 5}};
    kiln_random random = {1};
    for (size_t i = 0; i < KILN_COUNT(cases); i++) {
        double chance = cases[i][0], mean = cases[i][1], truth = chance * mean / WORDS;
        size_t misses = 0, forecast_misses = 0;
        for (int trial = 0; trial < TRIALS; trial++) {
            kiln_moments moments = {0};
            for (int sample = 0; sample < SAMPLES; sample++) {
                double length = ceil(log(uniform(&random)) / log(1 - 1 / mean));
                kiln_moments_add(&moments, uniform(&random) < chance ? length : 0, WORDS);
            }
            double burst = 2 * mean - 1, bound = kiln_word_error_bound(&moments, burst, 0.05);
            misses += bound < truth;
            forecast_misses += bound > kiln_word_error_forecast(truth, moments.b, burst, 0.05);
        }
        assert_true(misses <= TRIALS / 20);
        assert_true(forecast_misses <= TRIALS * 2 / 5);
    }
}

TEST(no_error_in_few_words_proves_little)
{
    kiln_moments moments = {0};
    for (int i = 0; i < 10; i++)
        kiln_moments_add(&moments, 0, 10);
    expect_near(kiln_word_error_bound(&moments, 4, 0.05), 4 * -log(0.05) / 100, 1e-3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(words_are_replaced_added_and_dropped),
        cmocka_unit_test(the_bound_holds_where_errors_come_in_bursts),
        cmocka_unit_test(no_error_in_few_words_proves_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
