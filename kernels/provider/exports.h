/* What a provider library exports beside ONNX Runtime's two entry points. Find them with dlsym;
 * none needs the runtime. */
#ifndef KILN_KERNELS_PROVIDER_EXPORTS_H
#define KILN_KERNELS_PROVIDER_EXPORTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

/* The providers' names in ONNX Runtime. Each has one OrtEpDevice for each device that it finds,
 * whose metadata holds its index in decimal, and its description. */
#define KILN_CPU_PROVIDER_NAME "KilnCpuExecutionProvider"
#define KILN_CUDA_PROVIDER_NAME "KilnCudaExecutionProvider"
#define KILN_METADATA_INDEX "index"
#define KILN_METADATA_DESCRIPTION "description"

/* The CUDA provider's options. The first names a file of cuBLASLt choices, read if it exists. The
 * second is how often to time each candidate; unless it is 0, new choices are added to that file.
 */
#define KILN_OPTION_TUNING "tuning"
#define KILN_OPTION_AUTOTUNE "autotune"

/* A file that each run fills with the time and the path of its kernels and GEMMs. */
#define KILN_OPTION_PROFILE "profile"

#define KILN_EXPORT __attribute__((visibility("default")))

enum { KILN_PROVIDER_ABI = 2, KILN_DEVICE_DESCRIPTION_BYTES = 256 };

/* The KILN_PROVIDER_ABI that the library was built with. */
KILN_EXPORT int kiln_provider_abi(void);

/* How often this process has run a kernel of a family, such as "QuantLinear", or of any family if
 * that is NULL. The runtime falls back in silence, so only this shows that a kernel ran. */
KILN_EXPORT uint64_t kiln_provider_calls(const char *family);

/* Are all nodes of a family left to the runtime on this machine, because it is faster at them? */
KILN_EXPORT bool kiln_provider_declines(const char *family);

/* Do its kernels multiply int8 weights beyond ±64 as fast as any, on this machine? */
KILN_EXPORT bool kiln_provider_has_dot_product(void);

/* What the provider chose to do with one fused node. */
typedef struct {
    const char *output; /* The name of the node's first output. */
    bool is_taken;      /* If not, it is left to the runtime on purpose. */
    unsigned calls;     /* Kernel calls for each run of it: 0 if another node's kernel covers it. */
} kiln_claim;

typedef void kiln_claim_listener(void *context, const kiln_claim *claim);

/* Has `listener` hear of the fused nodes in the sessions that this thread creates, until it is set
 * to NULL. A node may be named several times, and the last claim stands. One that is never named
 * was passed over, and runs as its body. */
KILN_EXPORT void kiln_provider_listen(kiln_claim_listener *listener, void *context);

/* Describes device `index`: its model, and the kernels chosen for it. KILN_ERR_UNAVAILABLE, with
 * the reason, if there is none. KILN_ERR_USAGE, for a wrong setting, also fails the loading. */
KILN_EXPORT kiln_status kiln_provider_probe(int index,
                                            char description[KILN_DEVICE_DESCRIPTION_BYTES],
                                            kiln_error *err);

/* Runs the device's kernels on small inputs and compares them with the references. If they
 * pass, `paths` says which ones ran. */
KILN_EXPORT kiln_status kiln_provider_self_check(int index,
                                                 char paths[KILN_DEVICE_DESCRIPTION_BYTES],
                                                 kiln_error *err);

/* The CUDA provider only. Says how this thread's last run went, as a JSON object to be freed, or
 * returns NULL if there was none:
 *
 *     {"host_ops": {"Gather": 2}, "slow_paths": ["…"],
 *      "copies": {"to_device": 1, "to_device_bytes": 512, "to_host": 0, "to_host_bytes": 0}}
 *
 * `host_ops` counts the nodes left to the CPU, shape arithmetic aside. `copies` counts those
 * between nodes, and not the graph's own inputs and outputs. */
KILN_EXPORT char *kiln_provider_last_run(void);

#endif
