#include "verify/judge/statistics.h"

#include <math.h>

void kiln_moments_add(kiln_moments *moments, double a, double b)
{
    moments->count++;
    moments->a += a;
    moments->b += b;
    moments->aa += a * a;
    moments->ab += a * b;
    moments->bb += b * b;
}

double kiln_moments_relative_variance(const kiln_moments *m)
{
    if (m->count < 2 || m->a == 0 || m->b == 0)
        return 0;
    double squares = m->aa / (m->a * m->a) - 2 * m->ab / (m->a * m->b) + m->bb / (m->b * m->b);
    return fmax(squares, 0) * m->count / (m->count - 1);
}

/* Newton's method, which converges from below since the tail is convex. */
double kiln_normal_quantile(double risk)
{
    double z = 1;
    for (int i = 0; i < 16; i++)
        z += (erfc(z / M_SQRT2) / 2 - risk) * sqrt(2 * M_PI) * exp(z * z / 2);
    return z;
}

/* Fisher's expansion, which is within 0.2% from seven degrees up. */
double kiln_student_quantile(double risk, double degrees)
{
    double z = kiln_normal_quantile(risk), z2 = z * z, n = fmax(degrees, 1);
    return z * (1 + (z2 + 1) / (4 * n) + ((5 * z2 + 16) * z2 + 3) / (96 * n * n) +
                (((3 * z2 + 19) * z2 + 17) * z2 - 15) / (384 * n * n * n));
}

/* Wilson and Hilferty's cube. */
double kiln_gamma_factor(double relative_variance, double risk)
{
    double variance = fmin(relative_variance, 1);
    return pow(1 - variance / 9 + kiln_normal_quantile(risk) * sqrt(variance) / 3, 3);
}

/* The limit of a Poisson count, with Bolshev's correction for a finite number of trials. */
double kiln_share_high(double share, double count, double risk)
{
    if (!(count > 0) || share >= 1)
        return 1;
    double seen = share * count;
    double most = fmax((seen + 1) * kiln_gamma_factor(1 / (seen + 1), risk), seen - log(risk));
    return fmin(most / (count + (most - seen) / 2), 1);
}

double kiln_share_low(double share, double count)
{
    const double z2 = 1.96 * 1.96;
    if (share <= 0 || !(count > 0))
        return 0;
    double spread = sqrt(z2 * (share * (1 - share) + z2 / (4 * count)) / count);
    return (share + z2 / (2 * count) - spread) / (1 + z2 / count);
}
