#include "verify/generation/word_error.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

/* A forecast allows for this many standard errors of luck. The safer plans take care of the rest.
 */
#define FORECAST_ALLOWANCE 0.5

typedef KILN_VECTOR(kiln_bytes) word_list;

static bool is_space(uint8_t byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

/* Thai, Lao, Tibetan, Myanmar, Khmer, Chinese and Japanese. Each takes three bytes. */
static bool is_unspaced(const uint8_t *at, const uint8_t *end)
{
    if (end - at < 3 || (at[0] & 0xF0) != 0xE0)
        return false;
    unsigned code = (at[0] & 0x0FU) << 12 | (at[1] & 0x3FU) << 6 | (at[2] & 0x3FU);
    return (code >= 0x0E00 && code < 0x10A0) || (code >= 0x1780 && code < 0x1800) ||
           (code >= 0x2E80 && code < 0xA000);
}

static word_list split(kiln_bytes text)
{
    word_list found = {0};
    for (const uint8_t *at = text.data, *end = at + text.size_bytes; at < end;) {
        const uint8_t *start = at;
        while (at < end && !is_space(*at) && !is_unspaced(at, end))
            at++;
        if (at == start)
            at += is_space(*at) ? 1 : 3;
        if (!is_space(*start))
            KILN_PUSH(found, (kiln_bytes){start, (size_t)(at - start)});
    }
    return found;
}

static bool are_equal(kiln_bytes a, kiln_bytes b)
{
    return a.size_bytes == b.size_bytes && memcmp(a.data, b.data, a.size_bytes) == 0;
}

/* Levenshtein's distance, a row at a time. */
kiln_word_errors kiln_word_errors_count(kiln_bytes want, kiln_bytes got)
{
    word_list a = split(want), b = split(got);
    size_t *row = kiln_alloc(b.count + 1, sizeof *row);
    for (size_t j = 0; j <= b.count; j++)
        row[j] = j;
    for (size_t i = 0; i < a.count; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < b.count; j++) {
            size_t replaced = diagonal + !are_equal(a.items[i], b.items[j]);
            diagonal = row[j + 1];
            row[j + 1] = KILN_MIN(replaced, KILN_MIN(row[j], diagonal) + 1);
        }
    }
    kiln_word_errors errors = {(double)row[b.count], (double)a.count};
    free(row);
    free(a.items);
    free(b.items);
    return errors;
}

/* After Fay and Feuer: a sum of rare events of unequal size is about a gamma variable, once it has
 * one more event than was seen. */
static double most_edits(double edits, double variance, double burst, double risk)
{
    double mean = edits + burst;
    double most = mean * kiln_gamma_factor((variance + burst * burst) / (mean * mean), risk);
    return fmax(most, edits - burst * log(risk));
}

double kiln_word_error_bound(const kiln_moments *moments, double burst, double risk)
{
    double edits = moments->a;
    if (!(moments->b > 0))
        return INFINITY;
    double variance = fmax(kiln_moments_relative_variance(moments) * edits * edits, edits);
    burst = fmax(burst, edits > 0 ? moments->aa / edits : 1);
    return most_edits(edits, variance, burst, risk) / moments->b;
}

double kiln_word_error_forecast(double error, double words, double burst, double risk)
{
    double edits = error * words;
    edits += FORECAST_ALLOWANCE * sqrt(edits * burst);
    return words > 0 ? most_edits(edits, edits * burst, burst, risk) / words : INFINITY;
}
