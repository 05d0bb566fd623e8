#include "calibration/hessian.h"

#include <math.h>
#include <string.h>

#include "passes/quant/lapack.h"
#include "passes/weight_file.h"

enum {
    BATCH_ROWS = 128,
    RESIDENT_WIDTH = 4096, /* Wider sums leave memory between updates. */
};

/* A transformer's first token can have a million times the power of the others, and would leave
 * them no say. So no row counts for more than this many typical ones. */
static const double most_typical_rows = 16;

static void update(kiln_hessian_batch *batch, const kiln_model *home, kiln_tensor_stats *stats)
{
    size_t width = stats->hessian_width;
    double logs = 0;
    for (size_t i = 0; i < batch->count; i++)
        logs += log(batch->powers[i]);
    double limit = most_typical_rows * exp(logs / (double)batch->count);
    for (size_t i = 0; i < batch->count; i++) {
        float gain = (float)sqrt(limit / batch->powers[i]);
        for (size_t k = 0; gain < 1 && k < width; k++)
            batch->rows[i * width + k] *= gain;
    }

    const int n = (int)width, k = (int)batch->count;
    const float one = 1;
    kiln_lapack.ssfrk("N", "U", "N", &n, &k, &one, batch->rows, &n, &one, stats->hessian, 1, 1, 1);
    stats->hessian_row_count += batch->count;
    batch->count = 0;
    if (width > RESIDENT_WIDTH)
        kiln_model_release_pages(home);
}

void kiln_hessian_add(kiln_hessian_batch *batch, const kiln_tensor *tensor, kiln_model *home,
                      kiln_tensor_stats *stats)
{
    size_t width = tensor->rank ? (size_t)tensor->dims[tensor->rank - 1] : 1;
    batch->is_abandoned |=
        width > KILN_MAX_HESSIAN_WIDTH || (batch->rows && width != stats->hessian_width);
    if (batch->is_abandoned)
        return;
    if (!batch->rows) {
        batch->rows = kiln_alloc(BATCH_ROWS * width, sizeof *batch->rows);
        batch->powers = kiln_alloc(BATCH_ROWS, sizeof *batch->powers);
        stats->hessian_width = width;
        stats->hessian = kiln_model_store(home, NULL, width * (width + 1) / 2 * sizeof(float));
    }
    const float *row = tensor->data;
    for (const float *end = row + kiln_tensor_count(tensor); row < end; row += width) {
        double power = 0;
        for (size_t k = 0; k < width; k++)
            power += (double)row[k] * row[k];
        if (power == 0 || !isfinite(power))
            continue;
        memcpy(batch->rows + batch->count * width, row, width * sizeof *row);
        batch->powers[batch->count++] = power;
        if (batch->count == BATCH_ROWS)
            update(batch, home, stats);
    }
}

void kiln_hessian_finish(kiln_hessian_batch *batch, const kiln_model *home,
                         kiln_tensor_stats *stats)
{
    if (batch->is_abandoned)
        stats->hessian_row_count = 0;
    else if (batch->count)
        update(batch, home, stats);
    free(batch->rows);
    free(batch->powers);
}
