#include "verify/language/divergence.h"

#include <string.h>

typedef struct {
    int32_t token;
    float log_p;
} entry;

/* The entries follow it: first those that are kept whole, then the sample. */
typedef struct {
    uint32_t kept_count, sampled_count;
    int32_t best;
    entry next;
    float rest; /* The mass that the sample stands for. */
} header;

typedef struct {
    size_t best;
    float most;
    double total, log_total; /* Of exp(logit − most). */
} softmax;

static bool normalise(const float *logits, size_t width, softmax *s)
{
    *s = (softmax){0};
    for (size_t i = 1; i < width; i++)
        if (logits[i] > logits[s->best])
            s->best = i;
    s->most = logits[s->best];
    for (size_t i = 0; i < width; i++)
        s->total += expf(logits[i] - s->most);
    s->log_total = log(s->total);
    return isfinite(s->log_total);
}

static double log_p(const float *logits, const softmax *s, size_t token)
{
    return (double)logits[token] - s->most - s->log_total;
}

bool kiln_digest_logits(const float *logits, size_t width, int64_t next, kiln_random *random,
                        kiln_buffer *digests)
{
    softmax s;
    if (!normalise(logits, width, &s))
        return false;
    entry kept[KILN_DIGEST_TOKENS], sampled[KILN_DIGEST_TOKENS + 1];
    header h = {.best = (int32_t)s.best, .next = {-1, 0}};
    if (next >= 0 && (size_t)next < width && isfinite(logits[next]))
        h.next = (entry){(int32_t)next, (float)log_p(logits, &s, (size_t)next)};

    /* The rest lie end to end, and are sampled at even steps from a random start. */
    double step = s.total / KILN_DIGEST_TOKENS, least = width > KILN_DIGEST_TOKENS ? step : 1e-30;
    double rest = 0, mark = step * kiln_random_uniform(random);
    for (size_t i = 0; i < width; i++) {
        double weight = expf(logits[i] - s.most);
        if (weight >= least && h.kept_count < KILN_DIGEST_TOKENS) {
            kept[h.kept_count++] = (entry){(int32_t)i, (float)log_p(logits, &s, i)};
        } else if ((rest += weight) > mark) {
            sampled[h.sampled_count++] = (entry){(int32_t)i, (float)log_p(logits, &s, i)};
            mark += step;
        }
    }
    h.rest = (float)(rest / s.total);
    kiln_buffer_append(digests, &h, sizeof h);
    kiln_buffer_append(digests, kept, h.kept_count * sizeof *kept);
    kiln_buffer_append(digests, sampled, h.sampled_count * sizeof *sampled);
    return true;
}

/* For log(q / p). Times p and summed, it is the divergence; and no term is negative. */
static double excess(double log_ratio)
{
    return expm1(log_ratio) - log_ratio;
}

static entry entry_at(const char *entries, size_t index)
{
    entry e;
    memcpy(&e, entries + index * sizeof e, sizeof e);
    return e;
}

kiln_divergence kiln_diverge(const char **digest, const float *logits, size_t width)
{
    header h;
    memcpy(&h, *digest, sizeof h);
    const char *entries = *digest + sizeof h;
    *digest = entries + (h.kept_count + h.sampled_count) * sizeof(entry);
    softmax s;
    if (!normalise(logits, width, &s))
        return (kiln_divergence){INFINITY, false, INFINITY};

    double kl = 0, rest = s.total;
    for (size_t i = 0; i < h.kept_count; i++) {
        entry e = entry_at(entries, i);
        kl += exp((double)e.log_p) * excess(log_p(logits, &s, (size_t)e.token) - e.log_p);
        rest -= expf(logits[e.token] - s.most);
    }
    rest = fmax(rest / s.total, 1e-15);
    double shift = log(rest / fmax(h.rest, 1e-15));
    kl += fmax(h.rest, 1e-15) * excess(shift);
    for (size_t i = 0; i < h.sampled_count; i++) {
        entry e = entry_at(entries, h.kept_count + i);
        kl += excess(log_p(logits, &s, (size_t)e.token) - e.log_p - shift) / KILN_DIGEST_TOKENS;
    }
    double loss = h.next.token < 0 ? 0 : h.next.log_p - log_p(logits, &s, (size_t)h.next.token);
    return (kiln_divergence){isnan(kl) ? INFINITY : kl, s.best == (size_t)h.best, loss};
}
