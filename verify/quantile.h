#ifndef KILN_VERIFY_QUANTILE_H
#define KILN_VERIFY_QUANTILE_H

#include <stdlib.h>

static inline int kiln_compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Sorts `values`, of which there is at least one and no NaN, and gives the one that is `share` of
 * the way up. */
static inline double kiln_quantile(double *values, size_t count, double share)
{
    qsort(values, count, sizeof *values, kiln_compare_doubles);
    return values[(size_t)(share * (double)(count - 1) + 0.5)];
}

#endif
