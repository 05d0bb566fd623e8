/* Confidence limits. A risk is the chance that the truth lies beyond the limit. */
#ifndef KILN_VERIFY_JUDGE_STATISTICS_H
#define KILN_VERIFY_JUDGE_STATISTICS_H

/* The moments of a ratio's two terms, over independent samples. It starts zeroed. */
typedef struct {
    double count, a, b, aa, ab, bb;
} kiln_moments;

void kiln_moments_add(kiln_moments *moments, double a, double b);

/* The variance of Σa / Σb as a share of its square; 0 where it cannot be told. */
double kiln_moments_relative_variance(const kiln_moments *moments);

double kiln_normal_quantile(double risk);
double kiln_student_quantile(double risk, double degrees);

/* The upper limit of a gamma variable with that relative variance, over its mean. */
double kiln_gamma_factor(double relative_variance, double risk);

/* Clopper and Pearson's upper limit for a share of `count`, which need not be whole. */
double kiln_share_high(double share, double count, double risk);

/* The lower end of Wilson's 95% interval. */
double kiln_share_low(double share, double count);

#endif
