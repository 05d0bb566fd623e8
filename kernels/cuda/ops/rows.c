#include "kernels/cuda/ops/rows.h"

void kiln_rows_flush(kiln_work *work)
{
    if (!work->rows)
        return;
    kiln_device_rows(work, &work->rows->waiting);
    work->rows->waiting = (kiln_row_stages){0};
}

static void start_anew(kiln_work *work, const kiln_row_stages *stages)
{
    kiln_rows_flush(work);
    if (work->rows)
        work->rows->waiting = *stages;
    else
        kiln_device_rows(work, stages);
}

static bool is_read_once(const kiln_row_queue *queue, const void *data)
{
    KILN_EACH (each, queue->read_once)
        if (*each == data)
            return true;
    return false;
}

/* Is `x` what the last waiting stage gives? If so, this notes whether it must still be stored. */
static bool take_result(kiln_row_queue *queue, const void *x)
{
    kiln_row_stages *s = &queue->waiting;
    const void *result = s->norm.q ? s->norm.q : s->norm.rows ? s->norm.y : s->epilogue.y;
    if (!x || x != result || s->quantise.rows)
        return false;
    bool *is_transient = s->norm.q      ? &s->norm_q_is_transient
                         : s->norm.rows ? &s->norm_y_is_transient
                                        : &s->epilogue_y_is_transient;
    *is_transient = is_read_once(queue, x);
    return true;
}

void kiln_rows_epilogue(kiln_work *work, const kiln_epilogue_params *params)
{
    start_anew(work, &(kiln_row_stages){.epilogue = *params});
}

void kiln_rows_norm(kiln_work *work, const kiln_norm_params *params)
{
    kiln_row_queue *queue = work->rows;
    kiln_norm_params p = *params;
    if (queue && p.residual && p.residual == queue->waiting.epilogue.y) {
        p.residual = params->x;
        p.x = params->residual;
    }
    if (queue && !queue->waiting.norm.rows && p.x != p.residual && take_result(queue, p.x))
        queue->waiting.norm = p;
    else
        start_anew(work, &(kiln_row_stages){.norm = *params});
}

void kiln_rows_quantise(kiln_work *work, const kiln_quantise_params *params)
{
    kiln_row_queue *queue = work->rows;
    if (queue && take_result(queue, params->x))
        queue->waiting.quantise = *params;
    else
        start_anew(work, &(kiln_row_stages){.quantise = *params});
}
