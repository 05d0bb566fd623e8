/* The share of a text's nearest neighbours that it loses, among the reference's embeddings of the
 * other samples. Where all embeddings point much the same way, a cosine near 1 hides that. */
#include <string.h>

#include "verify/measures/embedding.h"
#include "verify/quantile.h"

enum { MOST_TEXTS = 256, MOST_NEIGHBOURS = 10, TEXTS_A_NEIGHBOUR = 4 };

/* A text this near is the query itself. */
#define SAME_TEXT (1 - 1e-9)

static void gather(kiln_check *check, const kiln_tensor *tensor, kiln_arena *arena)
{
    for (size_t text = 0; text < kiln_embedding_count(tensor); text++) {
        size_t width = kiln_embedding_width(tensor);
        if (check->corpus.count == MOST_TEXTS || (check->corpus.count && width != check->width))
            return;
        double *embedding = kiln_arena_alloc(arena, width, sizeof *embedding);
        check->width = width;
        if (kiln_embedding_read(check, tensor, text, embedding) && isfinite(*embedding))
            KILN_ARENA_PUSH(arena, check->corpus, embedding);
    }
}

static double kth_largest(const double *values, size_t count, size_t k)
{
    double sorted[MOST_TEXTS];
    memcpy(sorted, values, count * sizeof *values);
    qsort(sorted, count, sizeof *sorted, kiln_compare_doubles);
    return sorted[count - k];
}

/* `got` is NULL for an embedding that is lost altogether. */
static void tally_text(const kiln_check *check, const double *want, const double *got,
                       kiln_tally *tally)
{
    double before[MOST_TEXTS], after[MOST_TEXTS];
    size_t count = 0;
    KILN_EACH (other, check->corpus) {
        before[count] = kiln_embedding_dot(want, *other, check->width);
        after[count] = got ? kiln_embedding_dot(got, *other, check->width) : 0;
        count += before[count] < SAME_TEXT;
    }
    size_t k = KILN_MIN(count / TEXTS_A_NEIGHBOUR, (size_t)MOST_NEIGHBOURS);
    if (!k)
        return;
    double least_before = kth_largest(before, count, k), least_after = kth_largest(after, count, k);
    for (size_t i = 0; i < count; i++) {
        bool is_neighbour = before[i] >= least_before;
        tally->ratio.part += is_neighbour && (!got || after[i] < least_after);
        tally->ratio.whole += is_neighbour;
        tally->count += is_neighbour;
    }
}

/* A probe's input may lie far from every text, where its neighbours are all but tied. */
static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    size_t texts = pair->is_sample ? kiln_embedding_count(pair->want) : 0;
    if (!texts || kiln_embedding_width(pair->want) != check->width)
        return;
    double *want = kiln_alloc(2 * check->width, sizeof *want), *got = want + check->width;
    for (size_t text = 0; text < texts; text++) {
        bool is_kept =
            pair->got && kiln_embedding_read(check, pair->got, text, got) && isfinite(*got);
        if (kiln_embedding_read(check, pair->want, text, want) && isfinite(*want))
            tally_text(check, want, is_kept ? got : NULL, tally);
    }
    free(want);
}

static void describe(const kiln_check *check, double error, kiln_buffer *text)
{
    (void)check;
    kiln_buffer_printf(text, "loses %.2g%% of each text's nearest neighbours", 100 * error);
}

const kiln_measure kiln_measure_neighbours = {
    .name = "neighbours",
    .suits_floats = true,
    .tally = tally,
    .describe = describe,
    .gather = gather,
};
