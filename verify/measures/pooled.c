/* 1 − cosine of a text's embedding: its tokens' vectors, [batch, tokens, width], after pooling.
 * Padding cannot be told from text here, so samples should have none. */
#include "verify/measures/measure.h"

typedef enum { MEAN, FIRST, LAST, LARGEST } pooling;

static double pool(pooling kind, const kiln_tensor *tensor, size_t text, size_t column)
{
    size_t tokens = (size_t)tensor->dims[1], width = (size_t)tensor->dims[2];
    size_t start = text * tokens * width + column;
    if (kind == FIRST || kind == LAST)
        return kiln_element(tensor, start + (kind == LAST ? (tokens - 1) * width : 0));
    double pooled = kind == MEAN ? 0 : -INFINITY;
    for (size_t i = 0; i < tokens; i++) {
        double value = kiln_element(tensor, start + i * width);
        pooled = kind == MEAN ? pooled + value : fmax(pooled, value);
    }
    return pooled; /* A sum has the mean's direction. */
}

static double distance(pooling kind, const kiln_pair *pair, size_t text)
{
    double dot = 0, want_squares = 0, got_squares = 0;
    for (size_t i = 0; i < (size_t)pair->want->dims[2]; i++) {
        double a = pool(kind, pair->want, text, i), b = pool(kind, pair->got, text, i);
        dot += a * b;
        want_squares += a * a;
        got_squares += b * b;
    }
    if (want_squares == 0 || got_squares == 0)
        return want_squares != got_squares;
    double cosine = dot / sqrt(want_squares * got_squares);
    return isnan(cosine) ? 1 : KILN_MAX(1 - cosine, 0);
}

static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    if (pair->want->rank != 3 || !kiln_tensor_count(pair->want))
        return;
    size_t texts = (size_t)pair->want->dims[0];
    for (size_t text = 0; text < texts; text++)
        tally->ratio.part += pair->got ? distance((pooling)check->argument, pair, text) : 1;
    tally->ratio.whole += (double)texts;
    tally->count += (double)texts * (double)(pair->want->dims[2] - 1);
}

static void describe(const kiln_check *check, double error, kiln_buffer *text)
{
    kiln_buffer_printf(text, "has a mean cosine distance of %.3g by %s", error, check->name);
}

static kiln_status accept(const kiln_check *check, const char *output, const kiln_pair *pair,
                          kiln_error *err)
{
    const kiln_tensor *want = pair->want;
    if (want->rank == 3 && want->dims[2] > 1)
        return KILN_OK;
    return kiln_fail(err, KILN_ERR_USAGE,
                     "--metric %s needs [batch, tokens, width], and output '%s' is %s; name the "
                     "outputs that it is for, as in OUTPUT=%s",
                     check->name, output, kiln_dims_text(want->dims, want->rank).text, check->name);
}

#define POOLED(NAME, KIND)                                                                         \
    {.name = (NAME),                                                                               \
     .syntax = (NAME),                                                                             \
     .argument.fallback = (KIND),                                                                  \
     .suits_floats = true,                                                                         \
     .is_quadratic = true,                                                                         \
     .constant_error = 1e-12,                                                                      \
     .tally = tally,                                                                               \
     .describe = describe,                                                                         \
     .accept = accept}

const kiln_measure kiln_measure_pooled_mean = POOLED("pooled-mean", MEAN),
                   kiln_measure_pooled_cls = POOLED("pooled-cls", FIRST),
                   kiln_measure_pooled_last = POOLED("pooled-last", LAST),
                   kiln_measure_pooled_max = POOLED("pooled-max", LARGEST);
