#include "verify/generation/timing.h"

#include <assert.h>

#include "verify/backend.h"

/* A session that can only be run, and whose run is a whole generation. */
typedef struct {
    kiln_session base;
    const kiln_generator *generator;
    const kiln_transcript *transcript;
    const kiln_feed *context; /* For want of an encoder. */
    size_t most_steps;
} contestant;

static kiln_status generate(kiln_session *session, const kiln_feed *feed, kiln_error *err)
{
    const contestant *c = (const contestant *)session;
    const kiln_generator *g = c->generator;
    kiln_feed own = {0};
    bool failed = (g->encoder && kiln_encode(g->encoder, feed, &own, err)) ||
                  (g->decoder && kiln_force_by_steps(g, g->encoder ? &own : c->context,
                                                     c->transcript, c->most_steps, NULL, err));
    kiln_feed_free(&own);
    return failed ? err->status : KILN_OK;
}

kiln_status kiln_time_generators(const kiln_text_reference *reference,
                                 const kiln_generator *generators, size_t count, size_t most_steps,
                                 const kiln_machine *machine, kiln_contest contest,
                                 kiln_latency *latencies, kiln_error *err)
{
    static const kiln_backend backend = {.run = generate};
    contestant contestants[KILN_MOST_TIMED_GENERATORS];
    kiln_session *sessions[KILN_MOST_TIMED_GENERATORS];
    kiln_feed context;
    assert(count <= KILN_MOST_TIMED_GENERATORS);
    for (size_t i = 0; i < count; i++) {
        contestants[i] = (contestant){
            {.backend = &backend}, &generators[i], reference->typical, &context, most_steps};
        sessions[i] = &contestants[i].base;
    }
    size_t sample = (size_t)(reference->typical - reference->transcripts);
    kiln_status status = kiln_spool_read(reference->contexts, sample, &context, err);
    if (status == KILN_OK)
        status = kiln_time_contest(sessions, count, reference->samples, machine, contest, latencies,
                                   err);
    kiln_feed_free(&context);
    return status;
}
