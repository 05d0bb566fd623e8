/* A GPU's self-check, in a child process. A card that crashes it takes nothing else down, and the
 * caller holds no context afterwards, which in exclusive-process mode would shut its jobs out. */
#ifndef KILN_WORKERS_GPU_CHECK_H
#define KILN_WORKERS_GPU_CHECK_H

#include "verify/device.h"

/* `kiln check-gpu INDEX` is that child. Its last line of output is the paths, or the failure. */
#define KILN_CHECK_GPU_COMMAND "check-gpu"

kiln_status kiln_gpu_check_in_child(int index, char paths[KILN_DEVICE_DESCRIPTION_BYTES],
                                    kiln_error *err);

#endif
