/* GPTQ for an int8 weight, on a sample of its input's rows, since those can still be transformed.
 * Each tap of a convolution's output channel is a column, and each pixel of its input a row. */
#include <string.h>

#include "passes/quant/gptq.h"
#include "passes/quant/int8.h"

enum { LEAST_ROWS = 4 };

/* With fewer, or fewer than it has taps, a convolution's taps make up for each other better than
 * its channels do. */
enum { LEAST_CHANNELS = 8 };

bool kiln_gptq_suits(const kiln_matrix *w)
{
    return !w->spatial_rank || (w->groups == 1 && !w->by_input &&
                                w->inputs >= KILN_MAX(w->taps, (size_t)LEAST_CHANNELS));
}

bool kiln_gptq_has_rows(const kiln_transform *t)
{
    return t->input && t->input->row_width == t->depth && t->input->row_count >= LEAST_ROWS &&
           t->depth <= KILN_MAX_HESSIAN_WIDTH;
}

static kiln_hessian hessian_of(const kiln_transform *t, bool centred)
{
    size_t depth = t->depth, rows = t->input->row_count;
    float *v = kiln_alloc(rows * depth, sizeof *v);
    for (size_t i = 0; i < rows; i++) {
        float *row = v + i * depth;
        for (size_t k = 0; k < depth; k++)
            row[k] = t->input->rows[i * depth + k] - (centred ? t->input->channel_mean[k] : 0);
        kiln_transform_row(t, row, row);
    }
    kiln_hessian hessian = kiln_hessian_of_rows(v, rows, depth);
    free(v);
    return hessian;
}

void kiln_int8_round_by_gptq(const kiln_int8 *q, int8_t *values)
{
    size_t depth = q->transform.depth, width = kiln_matrix_width(&q->weight);
    /* The mean can be left to the bias only if no tap ever falls on padding. */
    bool centred = q->applied.correct_bias && q->weight.taps == 1;
    kiln_hessian hessian = hessian_of(&q->transform, centred);
    kiln_gptq panel =
        kiln_gptq_create(kiln_hessian_factorise(hessian), q->least, q->greatest, false);
    for (size_t first = 0; first < width; first += KILN_PANEL) {
        size_t count = KILN_MIN(width - first, (size_t)KILN_PANEL);
        for (size_t n = 0; n < KILN_PANEL; n++)
            panel.scales[0][n] = n < count ? q->column_scales[first + n] : 1;
        for (size_t k = 0; k < depth; k++)
            memcpy(panel.exact[k], q->weight.data + k * width + first, count * sizeof(float));
        kiln_gptq_round(&panel);
        for (size_t k = 0; k < depth; k++)
            for (size_t n = 0; n < count; n++)
                values[k * width + first + n] = (int8_t)panel.values[k][n];
    }
    kiln_gptq_free(&panel);
}
