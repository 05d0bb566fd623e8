/* Feeds a passage to a model, and takes each scored token's logits as they arrive. */
#include "verify/language/divergence.h"
#include "verify/language/state.h"

enum { MOST_RUN_TOKENS = 512 }; /* A run's logits are in memory whole. */

typedef struct {
    const float *logits;
    const float *earlier; /* Of the token before, if that was in the same run; or NULL. */
    size_t width;
    int64_t next; /* Negative at the end. */
} prediction;

typedef kiln_status visitor(void *context, const prediction *seen, kiln_error *err);

static kiln_status visit_run(const kiln_passage *p, const kiln_decoding *decoding, size_t first,
                             size_t count, visitor *visit, void *context, kiln_error *err)
{
    for (size_t row = 0; row < p->batch; row++) {
        const int64_t *tokens = p->tokens + row * p->length;
        for (size_t at = KILN_MAX(first, p->first_scored); at < first + count; at++) {
            prediction seen = {
                kiln_decoding_logits(decoding, row, at - first),
                at > first ? kiln_decoding_logits(decoding, row, at - first - 1) : NULL,
                kiln_decoding_vocabulary(decoding), at + 1 < p->length ? tokens[at + 1] : -1};
            if (tokens[at] != KILN_PADDING)
                KILN_TRY(visit(context, &seen, err));
        }
    }
    return KILN_OK;
}

static kiln_status walk(const kiln_language *l, kiln_session *session, const kiln_passage *p,
                        visitor *visit, void *context, kiln_error *err)
{
    kiln_decoding decoding = {
        .ports = l->ports, .session = session, .batch = p->batch, .shares_cache = p->shares_cache};
    int64_t *tokens = kiln_alloc(p->batch * MOST_RUN_TOKENS, sizeof *tokens);
    kiln_status status = KILN_OK;
    for (size_t first = 0, count; status == KILN_OK && first < p->length; first += count) {
        count = first < p->prompt_length ? KILN_MIN(p->prompt_length - first, MOST_RUN_TOKENS) : 1;
        for (size_t i = 0; i < p->batch * count; i++)
            tokens[i] = p->tokens[i / count * p->length + first + i % count];
        status = kiln_decoding_run(&decoding, tokens, count, err);
        if (status == KILN_OK)
            status = visit_run(p, &decoding, first, count, visit, context, err);
    }
    free(tokens);
    kiln_decoding_free(&decoding);
    return status;
}

static kiln_status check_width(const kiln_language *l, size_t width, kiln_error *err)
{
    return width == l->vocabulary
               ? KILN_OK
               : kiln_fail(err, KILN_ERR_RUNTIME, "the logits have %zu columns, and had %zu", width,
                           l->vocabulary);
}

typedef struct {
    kiln_language *language;
    kiln_random random;
    kiln_buffer digests;
    size_t count;
} recording;

static kiln_status add_digest(void *context, const prediction *seen, kiln_error *err)
{
    enum { BLIND_STRIDE = 8 };
    recording *r = context;
    size_t start = r->digests.size_bytes;
    if (!r->language->vocabulary)
        r->language->vocabulary = seen->width;
    KILN_TRY(check_width(r->language, seen->width, err));
    if (!kiln_digest_logits(seen->logits, seen->width, seen->next, &r->random, &r->digests))
        return kiln_fail(err, KILN_ERR_RUNTIME, "its logits are not finite");
    const char *digest = r->digests.data + start;
    if (seen->earlier && r->count++ % BLIND_STRIDE == 0)
        kiln_moments_add(&r->language->blind,
                         fmin(kiln_diverge(&digest, seen->earlier, seen->width).kl, 100), 1);
    return KILN_OK;
}

kiln_status kiln_passage_record(kiln_language *l, kiln_session *original, kiln_passage *passage,
                                kiln_error *err)
{
    passage->record = l->record_count++;
    recording r = {l, .random = {passage->record}};
    kiln_status status = walk(l, original, passage, add_digest, &r, err);
    kiln_tensor bytes = {KILN_UINT8, 1, {(int64_t)r.digests.size_bytes}, r.digests.data};
    if (status == KILN_OK)
        status = kiln_spool_add(l->digests, passage->record, "digests", &bytes, err);
    kiln_buffer_free(&r.digests);
    return status;
}

typedef struct {
    const kiln_language *language;
    const char *digest;
    kiln_language_tally *tally;
} comparison;

static kiln_status compare(void *context, const prediction *seen, kiln_error *err)
{
    comparison *c = context;
    KILN_TRY(check_width(c->language, seen->width, err));
    kiln_divergence found = kiln_diverge(&c->digest, seen->logits, seen->width);
    KILN_PUSH(c->tally->each, found.kl);
    c->tally->same_best += found.has_same_best;
    c->tally->log_loss += found.log_loss;
    c->tally->next_count += seen->next >= 0;
    return KILN_OK;
}

kiln_status kiln_passage_tally(const kiln_language *l, kiln_session *session,
                               const kiln_passage *passage, kiln_language_tally *tally,
                               kiln_error *err)
{
    kiln_feed record = {0};
    size_t before = tally->each.count;
    kiln_status status = kiln_spool_read(l->digests, passage->record, &record, err);
    if (status == KILN_OK)
        status = walk(l, session, passage, compare, &(comparison){l, record.tensors[0].data, tally},
                      err);
    double sum = 0;
    for (size_t i = before; i < tally->each.count; i++)
        sum += tally->each.items[i];
    kiln_moments_add(&tally->kl, sum, (double)(tally->each.count - before));
    kiln_feed_free(&record);
    return status;
}
