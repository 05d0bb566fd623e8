#include "verify/generation/loop.h"

#include <math.h>
#include <string.h>

kiln_loop kiln_loop_start(const kiln_generation *generation, kiln_decoding decoding,
                          const kiln_tokens *prompts)
{
    kiln_loop loop = {generation, decoding, .rows = kiln_alloc(decoding.batch, sizeof *loop.rows)};
    for (size_t i = 0; i < decoding.batch; i++) {
        KILN_EACH (token, prompts[i])
            KILN_PUSH(loop.rows[i].tokens, *token);
        loop.rows[i].prompt_count = prompts[i].count;
    }
    return loop;
}

/* The first run takes the prompts. Each later one takes a token a row, which pads one that is over.
 */
static kiln_status run(kiln_loop *loop, kiln_error *err)
{
    size_t batch = loop->decoding.batch, count = 1;
    for (size_t i = 0; i < batch && !loop->step_count; i++)
        count = KILN_MAX(count, loop->rows[i].prompt_count);
    int64_t *tokens = kiln_alloc(batch * count, sizeof *tokens);
    for (size_t i = 0; i < batch; i++) {
        const kiln_tokens *own = &loop->rows[i].tokens;
        for (size_t at = 0; at < count; at++)
            tokens[i * count + at] = loop->rows[i].is_over ? loop->generation->pad
                                     : own->count + at < count
                                         ? KILN_PADDING
                                         : own->items[own->count + at - count];
    }
    kiln_status status = kiln_decoding_run(&loop->decoding, tokens, count, err);
    free(tokens);
    return status;
}

/* With Gumbel's noise, the best score is a draw from their softmax. Far lower ones cannot win. */
static void add_noise(kiln_random *random, float *scores, size_t width)
{
    float most = -INFINITY;
    for (size_t i = 0; i < width; i++)
        most = KILN_MAX(scores[i], most);
    for (size_t i = 0; i < width; i++)
        if (scores[i] > most - 20)
            scores[i] -= (float)log(0x1p-53 - log(1 - kiln_random_uniform(random)));
}

static kiln_status choose(kiln_loop *loop, size_t index, kiln_error *err)
{
    kiln_loop_row *row = &loop->rows[index];
    size_t width = kiln_decoding_vocabulary(&loop->decoding), best = 0, second = 0;
    float *scores = loop->scores = kiln_realloc(loop->scores, width, sizeof *scores);
    memcpy(scores, kiln_loop_logits(loop, index), width * sizeof *scores);
    kiln_generation_constrain(loop->generation, row->tokens.items, row->tokens.count,
                              row->prompt_count, scores, width);
    if (loop->random)
        add_noise(loop->random, scores, width);
    float most = -INFINITY, next = -INFINITY;
    for (size_t i = 0; i < width; i++) {
        if (scores[i] <= next)
            continue;
        if (!isfinite(scores[i]))
            return kiln_fail(err, KILN_ERR_RUNTIME, "the logits of step %zu are not finite",
                             loop->step_count + 1);
        if (scores[i] > most)
            second = best, next = most, best = i, most = scores[i];
        else
            second = i, next = scores[i];
    }
    if (most == -INFINITY)
        return kiln_fail(err, KILN_ERR_RUNTIME, "the rules leave no token for step %zu",
                         loop->step_count + 1);
    row->choice = (kiln_token_choice){(int64_t)best, (int64_t)second, most - next};
    return KILN_OK;
}

kiln_status kiln_loop_step(kiln_loop *loop, const int64_t *imposed, kiln_error *err)
{
    KILN_TRY(run(loop, err));
    loop->is_over = true;
    for (size_t i = 0; i < loop->decoding.batch; i++) {
        kiln_loop_row *row = &loop->rows[i];
        if (row->is_over)
            continue;
        KILN_TRY(choose(loop, i, err));
        int64_t token = imposed ? imposed[i] : row->choice.best;
        KILN_PUSH(row->tokens, token);
        row->is_over = kiln_generation_is_end(loop->generation, token) ||
                       loop->step_count + 1 >= loop->generation->max_tokens;
        loop->is_over &= row->is_over;
    }
    loop->step_count++;
    return KILN_OK;
}

kiln_status kiln_loop_finish(kiln_loop *loop, kiln_meter *meter, kiln_error *err)
{
    kiln_meter_loop steps = kiln_meter_begin(meter, loop->generation->max_tokens);
    kiln_status status = KILN_OK;
    while (status == KILN_OK && !loop->is_over) {
        kiln_meter_count(&steps, loop->step_count, "writing token");
        status = kiln_loop_step(loop, NULL, err);
    }
    kiln_meter_end(&steps);
    return status;
}

const float *kiln_loop_logits(const kiln_loop *loop, size_t row)
{
    return kiln_decoding_logits(&loop->decoding, row, loop->decoding.count - 1);
}

void kiln_loop_free(kiln_loop *loop)
{
    for (size_t i = 0; loop->rows && i < loop->decoding.batch; i++)
        free(loop->rows[i].tokens.items);
    free(loop->rows);
    free(loop->scores);
    kiln_decoding_free(&loop->decoding);
    *loop = (kiln_loop){0};
}
