/* How long each kernel and each GEMM took, and by which path. It waits for the card after every
 * launch, so a profiled run is slower than the sum of its parts. */
#ifndef KILN_KERNELS_CUDA_RUNTIME_PROFILE_H
#define KILN_KERNELS_CUDA_RUNTIME_PROFILE_H

#include "kernels/cuda/runtime/work.h"

kiln_profile *kiln_profile_create(void);
void kiln_profile_destroy(kiln_profile *profile);

/* Around one launch. They do nothing unless the work has a profile. */
void kiln_profile_start(kiln_work *work);
void kiln_profile_stop(kiln_work *work, const char *name, const char *path);

/* Writes [{"name", "path", "calls", "ms"}], in order of first use, and forgets them. */
kiln_status kiln_profile_write(kiln_profile *profile, const char *file, kiln_error *err);

#endif
