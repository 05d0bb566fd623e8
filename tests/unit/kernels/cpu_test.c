#include "kernels/cpu/check.h"
#include "support/test.h"

static void agrees_with_the_references(void **state)
{
    const kiln_cpu_isa *isa = *state;
    if (isa->needs & ~kiln_cpu_features())
        skip();
    expect_ok(kiln_cpu_check(isa, 150, &test_error));
}

int main(void)
{
    int failures = 0;
    for (size_t i = 0; i < kiln_cpu_isa_count; i++) {
        void *isa = (void *)&kiln_cpu_isas[i];
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(agrees_with_the_references, isa),
        };
        failures += cmocka_run_group_tests_name(kiln_cpu_isas[i].name, tests, NULL, NULL);
    }
    return failures;
}
