/* Compares one row of the dispatch table with the references. It needs only the C library, so that
 * it can be built for another CPU.
 *
 * usage: check_isa NAME     "best=NAME" also checks that the CPU's features select that row. */
#include <stdio.h>
#include <string.h>

#include "kernels/cpu/check.h"

enum { CASES = 40, SKIPPED = 77 };

int main(int count, char **arguments)
{
    if (count != 2)
        return 2;
#if defined(__x86_64__)
    if (!(kiln_cpu_features() & KILN_CPU_AVX2)) {
        printf("skipped: the emulation needs AVX2\n");
        return SKIPPED;
    }
#endif
    const char *name = arguments[1];
    bool is_best = strncmp(name, "best=", 5) == 0;
    name += is_best ? 5 : 0;

    const kiln_cpu_isa *isa;
    kiln_error err;
    kiln_status status = is_best ? kiln_cpu_isa_select(kiln_cpu_features(), NULL, &isa, &err)
                                 : kiln_cpu_isa_select(~0U, name, &isa, &err);
    if (status == KILN_OK && strcmp(isa->name, name) != 0)
        status = kiln_fail(&err, KILN_ERR_INTERNAL, "this CPU selects %s", isa->name);
    if (status == KILN_OK)
        status = kiln_cpu_check(isa, CASES, &err);
    printf("%s: %s\n", name, status == KILN_OK ? "agrees with the references" : err.message);
    return status != KILN_OK;
}
