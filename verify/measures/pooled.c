/* 1 − cosine of a text's embedding. */
#include "verify/measures/embedding.h"

static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    size_t texts = kiln_embedding_count(pair->want);
    if (!texts)
        return;
    size_t width = kiln_embedding_width(pair->want);
    double *want = kiln_alloc(2 * width, sizeof *want), *got = want + width;
    for (size_t text = 0; pair->got && text < texts; text++) {
        bool any = kiln_embedding_read(check, pair->want, text, want);
        any |= kiln_embedding_read(check, pair->got, text, got);
        double cosine = any ? kiln_embedding_dot(want, got, width) : 1;
        tally->ratio.part += isnan(cosine) ? 1 : KILN_MAX(1 - cosine, 0);
    }
    tally->ratio.part += pair->got ? 0 : (double)texts;
    tally->ratio.whole += (double)texts;
    tally->count += (double)texts * (double)(width - 1);
    free(want);
}

static void describe(const kiln_check *check, double error, kiln_buffer *text)
{
    kiln_buffer_printf(text, "has a mean cosine distance of %.3g by %s", error, check->name);
}

static kiln_status accept(const kiln_check *check, const char *output, const kiln_pair *pair,
                          kiln_error *err)
{
    const kiln_tensor *want = pair->want;
    if ((want->rank == 2 || want->rank == 3) && kiln_embedding_width(want) > 1)
        return KILN_OK;
    return kiln_fail(err, KILN_ERR_USAGE,
                     "--metric %s needs [batch, tokens, width] or [batch, width], and output '%s' "
                     "is %s; name the "
                     "outputs that it is for, as in OUTPUT=%s",
                     check->name, output, kiln_dims_text(want->dims, want->rank).text, check->name);
}

#define POOLED(NAME, KIND)                                                                         \
    {.name = (NAME),                                                                               \
     .syntax = (NAME),                                                                             \
     .argument.fallback = (KIND),                                                                  \
     .suits_floats = true,                                                                         \
     .is_quadratic = true,                                                                         \
     .is_of_embeddings = true,                                                                     \
     .constant_error = 1e-12,                                                                      \
     .tally = tally,                                                                               \
     .describe = describe,                                                                         \
     .accept = accept}

const kiln_measure kiln_measure_pooled_mean = POOLED("pooled-mean", KILN_POOL_MEAN),
                   kiln_measure_pooled_cls = POOLED("pooled-cls", KILN_POOL_FIRST),
                   kiln_measure_pooled_last = POOLED("pooled-last", KILN_POOL_LAST),
                   kiln_measure_pooled_max = POOLED("pooled-max", KILN_POOL_MAX);
