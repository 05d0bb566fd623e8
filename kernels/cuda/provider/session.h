/* What one session's nodes share, and the parts of the provider that use it. */
#ifndef KILN_KERNELS_CUDA_PROVIDER_SESSION_H
#define KILN_KERNELS_CUDA_PROVIDER_SESSION_H

#include <jansson.h>

#include "common/tensor.h"
#include "kernels/cuda/runtime/work.h"
#include "kernels/provider/provider.h"

typedef struct {
    uint64_t count, size_bytes;
} kiln_copy_tally;

/* What a run did, beside computing. */
typedef struct {
    kiln_copy_tally to_device, to_host;
    KILN_VECTOR(const char *) slow_paths;
} kiln_run_tally;

/* The GPU's lock guards what changes. */
typedef struct {
    kiln_gpu *gpu;
    kiln_tuning *tuning;
    char *tuning_path; /* Or NULL. */
    kiln_profile *profile;
    char *profile_path; /* Both NULL, unless the option asks for one. */
    int *fault;         /* On the device: a kernel met an index out of range. */
    json_t *host_ops;   /* The main graph's nodes that were left to the CPU, counted by type. */
    kiln_run_tally run;
} kiln_cuda_session;

/* session.c */
kiln_status kiln_cuda_session_open(int index, const OrtSessionOptions *options, void **opened,
                                   kiln_error *err);
void kiln_cuda_session_close(void *opened);
void kiln_cuda_extend_ep(OrtEp *ep);

/* kiln_work_begin and kiln_work_end, for a node. */
void kiln_cuda_node_begin(kiln_cuda_session *session, kiln_work *work);
kiln_status kiln_cuda_node_end(kiln_cuda_session *session, kiln_work *work, kiln_error *err);

/* Adds it to the run's tally, as kiln_cuda_node_end does. For a work of several nodes. */
void kiln_cuda_note_slow_path(kiln_cuda_session *session, const kiln_work *work);

/* grouping.c. A group's run is a kiln_work. */
extern const kiln_grouping kiln_cuda_grouping;

/* memory.c: the runtime's view of device memory. */
void kiln_cuda_extend_factory(OrtEpFactory *factory);
OrtStatus *kiln_cuda_extend_device(int index, OrtEpDevice *device);

/* When memory runs out, the runtime hands over an output with no data. This fails the work then. */
void kiln_cuda_expect_memory(kiln_work *work, const kiln_tensor *output);

#endif
