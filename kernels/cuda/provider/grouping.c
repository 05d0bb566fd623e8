/* A group of nodes is one work with a row queue, so that their stages share kernels. */
#include "kernels/cuda/ops/fused.h"
#include "kernels/cuda/ops/rows.h"
#include "kernels/cuda/provider/session.h"

static bool joins(const kiln_op_spec *spec)
{
    return kiln_cuda_ops[spec->family].shares_kernels;
}

static kiln_status keep(void *session, kiln_tensor *constant, kiln_error *err)
{
    kiln_work work;
    kiln_cuda_node_begin(session, &work);
    constant->data = kiln_work_keep(&work, constant->data, kiln_tensor_size_bytes(constant));
    if (!kiln_work_ok(&work))
        kiln_work_release(&work, constant->data);
    return kiln_cuda_node_end(session, &work, err);
}

static void drop(void *session, void *data)
{
    kiln_work work;
    kiln_cuda_node_begin(session, &work);
    kiln_work_release(&work, data);
    kiln_cuda_node_end(session, &work, NULL);
}

static void *begin(void *session)
{
    kiln_work *work = kiln_alloc(1, sizeof *work);
    kiln_cuda_node_begin(session, work);
    work->rows = kiln_alloc(1, sizeof *work->rows);
    return work;
}

static kiln_status end(void *session, void *group, kiln_error *err)
{
    kiln_work *work = group;
    kiln_rows_flush(work);
    free((void *)work->rows->read_once.items);
    free(work->rows);
    kiln_status status = kiln_cuda_node_end(session, work, err);
    free(work);
    return status;
}

static void allocate(void *group, kiln_tensor *tensor, size_t reader_count)
{
    kiln_work *work = group;
    tensor->data = kiln_work_scratch(work, kiln_tensor_size_bytes(tensor));
    if (reader_count == 1)
        KILN_PUSH(work->rows->read_once, tensor->data);
}

const kiln_grouping kiln_cuda_grouping = {joins, keep, drop, begin, end, allocate};
