/* Feeds tokens to a decoder, run after run, on a cache of its own. */
#ifndef KILN_VERIFY_GENERATION_DECODER_H
#define KILN_VERIFY_GENERATION_DECODER_H

#include "verify/session.h"

/* What a decoder's inputs and outputs are for, told from the names that Optimum gives them. */
typedef struct kiln_decoder_ports kiln_decoder_ports;

/* KILN_ERR_INPUT if it takes something that Kiln cannot make. The ports are in `arena`, and serve
 * for the model's conversions too. */
kiln_status kiln_decoder_ports_read(const kiln_model *model, bool has_encoder, kiln_arena *arena,
                                    const kiln_decoder_ports **ports, kiln_error *err);

bool kiln_decoder_has_cache(const kiln_decoder_ports *ports);

/* Runs an encoder, and gives a copy of what its decoder reads: the states and the mask. Free the
 * context, even after a failure. */
kiln_status kiln_encode(kiln_session *encoder, const kiln_feed *inputs, kiln_feed *context,
                        kiln_error *err);

/* One session's way through one batch of texts. Start it with the first four fields. */
typedef struct {
    const kiln_decoder_ports *ports;
    kiln_session *session;
    const kiln_feed *context; /* From kiln_encode; NULL without an encoder. */
    size_t batch;

    /* Set it for a model of which kiln_model_shares_cache holds, and each step adds to the cache in
     * place. It is otherwise copied out of the last run's outputs. */
    bool shares_cache;

    size_t length, count; /* Of each row so far, with its padding; and of the last run. */
    kiln_tensor logits;   /* Of the last run: fp32 [batch, tokens, vocabulary], until the next. */

    KILN_VECTOR(int64_t) tokens; /* [length, batch], with KILN_PADDING. */
    kiln_feed inputs;            /* Of the last run, whose outputs the session holds. */
    kiln_feed encoder_cache;     /* The keys and values of the context, from the first run. */
    kiln_feed shared_cache;      /* By input. Each has room to spare. */
} kiln_decoding;

/* In place of a token, to the left of a short prompt. It is masked, and takes no position. */
#define KILN_PADDING (-1)

/* Runs `count` more tokens of each row, given as [batch, count]. Between two of these calls,
 * nothing else may run the session. A decoder without a cache gets all the tokens again. */
kiln_status kiln_decoding_run(kiln_decoding *decoding, const int64_t *tokens, size_t count,
                              kiln_error *err);

/* The inputs of that run, which is not made. With a fresh decoding they are a teacher-forced
 * sample, and it needs no session. They borrow from the decoding and its context. */
kiln_status kiln_decoding_prepare(kiln_decoding *decoding, const int64_t *tokens, size_t count,
                                  kiln_error *err);

/* The last run's logits for the token after its token `index` of that row. */
const float *kiln_decoding_logits(const kiln_decoding *decoding, size_t row, size_t index);

static inline size_t kiln_decoding_vocabulary(const kiln_decoding *decoding)
{
    return (size_t)decoding->logits.dims[2];
}

void kiln_decoding_free(kiln_decoding *decoding);

#endif
