#include "verify/generation/transcript.h"

#include <math.h>
#include <string.h>

enum { LEAST_STUCK_TOKENS = 32 };

static kiln_decoding start_decoding(const kiln_generator *g, const kiln_feed *context)
{
    return (kiln_decoding){g->ports, g->decoder, context,
                           .batch = (size_t)context->tensors->dims[0]};
}

kiln_loop kiln_generator_start(const kiln_generator *g, const kiln_feed *context)
{
    kiln_decoding decoding = start_decoding(g, context);
    kiln_tokens *prompts = kiln_alloc(decoding.batch, sizeof *prompts);
    for (size_t i = 0; i < decoding.batch; i++)
        prompts[i] = g->generation->start;
    kiln_loop loop = kiln_loop_start(g->generation, decoding, prompts);
    free(prompts);
    return loop;
}

/* Of the step that the loop has just made. */
static kiln_step find_rivals(const kiln_loop *loop, size_t index)
{
    const kiln_loop_row *row = &loop->rows[index];
    const float *logits = kiln_loop_logits(loop, index);
    size_t width = kiln_decoding_vocabulary(&loop->decoding);
    float *scores = memcpy(loop->scores, logits, width * sizeof *scores), least = -INFINITY;
    kiln_generation_constrain(loop->generation, row->tokens.items, row->tokens.count - 1,
                              row->prompt_count, scores, width);
    kiln_step step = {.lead = row->choice.lead};
    for (size_t token = 0; token < width; token++) {
        if (scores[token] <= least)
            continue;
        size_t at = step.count < KILN_RIVALS ? step.count++ : KILN_RIVALS - 1;
        for (; at && scores[step.tokens[at - 1]] < scores[token]; at--)
            step.tokens[at] = step.tokens[at - 1];
        step.tokens[at] = (int64_t)token;
        if (step.count == KILN_RIVALS)
            least = scores[step.tokens[KILN_RIVALS - 1]];
    }
    for (size_t i = 0; i < step.count; i++)
        step.logits[i] = logits[step.tokens[i]];
    return step;
}

static bool has_stepped(const kiln_loop *loop, size_t row)
{
    return loop->rows[row].tokens.count - loop->rows[row].prompt_count == loop->step_count;
}

static kiln_status record_rest(kiln_loop *loop, kiln_arena *arena, kiln_transcript *transcripts,
                               kiln_error *err)
{
    while (!loop->is_over) {
        KILN_TRY(kiln_loop_step(loop, NULL, err));
        for (size_t row = 0; row < loop->decoding.batch; row++)
            if (has_stepped(loop, row))
                KILN_ARENA_PUSH(arena, transcripts[row].steps, find_rivals(loop, row));
    }
    return KILN_OK;
}

kiln_status kiln_transcribe(const kiln_generator *generator, const kiln_feed *context,
                            kiln_arena *arena, kiln_transcript *transcripts, kiln_error *err)
{
    kiln_loop loop = kiln_generator_start(generator, context);
    memset(transcripts, 0, loop.decoding.batch * sizeof *transcripts);
    kiln_status status = record_rest(&loop, arena, transcripts, err);
    kiln_loop_free(&loop);
    return status;
}

kiln_status kiln_transcribe_detour(const kiln_generator *generator, const kiln_feed *context,
                                   const kiln_transcript *transcript, size_t step,
                                   kiln_arena *arena, kiln_transcript *detour, kiln_error *err)
{
    kiln_loop loop = kiln_generator_start(generator, context);
    kiln_status status = KILN_OK;
    *detour = (kiln_transcript){0};
    for (size_t i = 0; i <= step && status == KILN_OK; i++) {
        kiln_step taken = {1, .tokens = {transcript->steps.items[i].tokens[i == step]}};
        KILN_ARENA_PUSH(arena, detour->steps, taken);
        status = kiln_loop_step(&loop, taken.tokens, err);
    }
    if (status == KILN_OK)
        status = record_rest(&loop, arena, detour, err);
    kiln_loop_free(&loop);
    return status;
}

bool kiln_transcript_is_stuck(const kiln_generation *generation, const kiln_transcript *transcript)
{
    const kiln_step *steps = transcript->steps.items;
    size_t count = transcript->steps.count;
    if (count < generation->max_tokens || count < LEAST_STUCK_TOKENS)
        return false;
    /* The last token may be a forced one. */
    for (size_t period = 1; period <= count / 6; period++) {
        size_t at = count / 2;
        while (at + 1 < count && steps[at].tokens[0] == steps[at - period].tokens[0])
            at++;
        if (at + 1 == count)
            return true;
    }
    return false;
}

kiln_tokens kiln_transcript_inputs(const kiln_generation *generation,
                                   const kiln_transcript *transcript)
{
    kiln_tokens tokens = {0};
    KILN_EACH (token, generation->start)
        KILN_PUSH(tokens, *token);
    for (size_t i = 0; i + 1 < transcript->steps.count; i++)
        KILN_PUSH(tokens, transcript->steps.items[i].tokens[0]);
    return tokens;
}

void kiln_transcript_spell(const kiln_generation *generation, const kiln_transcript *transcript,
                           kiln_buffer *text)
{
    KILN_EACH (step, transcript->steps)
        if (!kiln_generation_is_end(generation, step->tokens[0]))
            kiln_generation_spell(generation, step->tokens, 1, text);
}

kiln_word_errors kiln_transcripts_compare(const kiln_generation *generation,
                                          const kiln_transcript *want, const kiln_transcript *got)
{
    kiln_buffer a = {0}, b = {0};
    kiln_transcript_spell(generation, want, &a);
    kiln_transcript_spell(generation, got, &b);
    kiln_word_errors errors = kiln_word_errors_count(kiln_buffer_bytes(&a), kiln_buffer_bytes(&b));
    kiln_buffer_free(&a);
    kiln_buffer_free(&b);
    return errors;
}

static void add_shifts(const kiln_step *step, const float *logits, size_t width,
                       kiln_logit_shifts *shifts)
{
    if (step->count < 2)
        return;
    double moves[KILN_RIVALS], count = (double)step->count, mean = 0;
    for (size_t i = 0; i < step->count; i++) {
        moves[i] =
            (size_t)step->tokens[i] < width ? logits[step->tokens[i]] - step->logits[i] : NAN;
        mean += moves[i] / count;
    }
    shifts->count++;
    for (size_t i = 0; i < step->count; i++)
        shifts->squares += 2 * pow(moves[i] - mean, 2) / (count - 1);
    if (step->lead <= shifts->near_lead)
        shifts->near_count++, shifts->near_sum += fabs(moves[0] - moves[1]);
}

kiln_status kiln_force_at_once(const kiln_generator *generator, const kiln_feed *context,
                               const kiln_transcript *transcript, kiln_logit_shifts *shifts,
                               kiln_error *err)
{
    kiln_decoding decoding = start_decoding(generator, context);
    kiln_tokens tokens = kiln_transcript_inputs(generator->generation, transcript);
    size_t count = transcript->steps.count;
    kiln_status status = kiln_decoding_run(&decoding, tokens.items, tokens.count, err);
    for (size_t i = 0; i < count && status == KILN_OK; i++)
        add_shifts(&transcript->steps.items[i],
                   kiln_decoding_logits(&decoding, 0, tokens.count - count + i),
                   kiln_decoding_vocabulary(&decoding), shifts);
    free(tokens.items);
    kiln_decoding_free(&decoding);
    return status;
}

kiln_status kiln_force_by_steps(const kiln_generator *generator, const kiln_feed *context,
                                const kiln_transcript *transcripts, size_t most_steps,
                                kiln_logit_shifts *shifts, kiln_error *err)
{
    kiln_loop loop = kiln_generator_start(generator, context);
    size_t batch = loop.decoding.batch;
    int64_t *imposed = kiln_alloc(batch, sizeof *imposed);
    kiln_status status = KILN_OK;
    for (size_t at = 0; at < most_steps && !loop.is_over && status == KILN_OK; at++) {
        for (size_t row = 0; row < batch; row++)
            if (at < transcripts[row].steps.count)
                imposed[row] = transcripts[row].steps.items[at].tokens[0];
        status = kiln_loop_step(&loop, imposed, err);
        for (size_t row = 0; shifts && row < batch && status == KILN_OK; row++)
            if (at < transcripts[row].steps.count)
                add_shifts(&transcripts[row].steps.items[at], kiln_loop_logits(&loop, row),
                           kiln_decoding_vocabulary(&loop.decoding), shifts);
    }
    free(imposed);
    kiln_loop_free(&loop);
    return status;
}
