#include "workers/host.h"

#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "common/sha256.h"
#include "common/verifier.h"
#include "verify/custom_ops.h"
#include "verify/target.h"
#include "workers/gpu_check.h"

static kiln_status examine_device(kiln_device kind, int index, kiln_device_info *device,
                                  kiln_error *err)
{
    char paths[KILN_DEVICE_DESCRIPTION_BYTES];
    KILN_TRY(kiln_device_probe(kind, index, device, err));
    if (kind == KILN_DEVICE_CUDA && kiln_gpu_check_in_child(index, paths, err) != KILN_OK)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "%s fails its self-check: %s", device->name,
                         err->message);
    return KILN_OK;
}

kiln_status kiln_host_choose_device(kiln_device *device, kiln_error *err)
{
    /* Loading cuBLASLt is slow, so first see whether there is a driver, native or under WSL. */
    kiln_device_info info;
    *device = KILN_DEVICE_CPU;
    if (access("/proc/driver/nvidia", F_OK) != 0 && access("/dev/nvidiactl", F_OK) != 0 &&
        access("/dev/dxg", F_OK) != 0)
        return KILN_OK;
    KILN_TRY(examine_device(KILN_DEVICE_CUDA, 0, &info, err));
    *device = KILN_DEVICE_CUDA;
    return KILN_OK;
}

/* Feeds `hash` a program's GNU build id, or all of it if it has none. */
static void hash_program(kiln_sha256 *hash, const char *path)
{
    static const char note[] = "\4\0\0\0\24\0\0\0\3\0\0\0GNU";
    enum { BUILD_ID_BYTES = 20, HEAD_BYTES = 4096 };
    kiln_bytes program;
    kiln_error missing;
    if (kiln_file_map(path, &program, &missing) != KILN_OK)
        return;
    const uint8_t *found = program.size_bytes > 2 * HEAD_BYTES
                               ? memmem(program.data, HEAD_BYTES, note, sizeof note)
                               : NULL;
    if (found)
        kiln_sha256_update(hash, found + sizeof note, BUILD_ID_BYTES);
    else
        kiln_sha256_update(hash, program.data, program.size_bytes);
    kiln_file_unmap(&program);
}

static void hash_provider(kiln_sha256 *hash, kiln_device device)
{
    char *path = kiln_device_provider_path(device);
    hash_program(hash, path);
    free(path);
}

static void hash_runtimes(kiln_sha256 *hash)
{
    for (kiln_runtime_id id = 0; id < KILN_RUNTIME_COUNT; id++) {
        char *path = kiln_runtimes[id].locate ? kiln_runtimes[id].locate() : NULL;
        if (path)
            hash_program(hash, path);
        free(path);
    }
}

/* Their versions, by name. */
static json_t *find_runtimes(void)
{
    json_t *runtimes = json_object();
    for (kiln_runtime_id id = 0; id < KILN_RUNTIME_COUNT; id++) {
        const char *version;
        if (kiln_runtimes[id].load(&version, &(kiln_error){0}) == KILN_OK)
            json_object_set_new(runtimes, kiln_runtime_names[id], kiln_printable_string(version));
    }
    return runtimes;
}

/* A hash of all that a result depends on besides its job. */
static kiln_id identify_platform(const kiln_worker_config *config, const kiln_device_info *device)
{
    kiln_sha256 *hash = kiln_sha256_create();
    char *text = kiln_format("%s\n%s\n%s\n%d\n", device->identity, device->name,
                             kiln_runtime_version(), config->threads);
    kiln_sha256_update(hash, text, strlen(text));
    hash_program(hash, config->runner ? config->runner : "/proc/self/exe");
    hash_provider(hash, config->device);
    hash_runtimes(hash);
    for (size_t i = 0; kiln_custom_ops_path(i); i++)
        hash_program(hash, kiln_custom_ops_path(i));
    kiln_digest digest = kiln_sha256_finish(hash);
    kiln_sha256_destroy(hash);
    free(text);

    kiln_id platform = {0};
    memcpy(platform.text, kiln_digest_to_hex(&digest).text, sizeof platform.text - 1);
    return platform;
}

kiln_status kiln_host_check_device(const kiln_worker_config *config, kiln_error *err)
{
    kiln_device_info device;
    char *path = kiln_device_provider_path(config->device); /* Each job loads it afresh. */
    kiln_status status = config->runner || access(path, R_OK) == 0
                             ? examine_device(config->device, config->device_index, &device, err)
                             : kiln_fail_errno(err, KILN_ERR_UNAVAILABLE, "cannot load %s", path);
    free(path);
    return status;
}

kiln_status kiln_host_profile(const kiln_worker_config *config, json_t **profile, kiln_error *err)
{
    kiln_device_info device = {.name = "CPU"};
    if (config->device == KILN_DEVICE_CUDA || !config->is_fleeting)
        KILN_TRY(examine_device(config->device, config->device_index, &device, err));

    json_t *precisions = json_array();
    for (int i = 0; i < KILN_PRECISION_COUNT; i++)
        if (config->precisions >> i & 1)
            json_array_append_new(precisions, json_string(kiln_precision_names[i]));
    char host[64] = "";
    gethostname(host, sizeof host - 1);
    char *description = kiln_format("%s:%d %s", host, (int)getpid(), device.name);
    kiln_id platform = config->is_fleeting ? config->id : identify_platform(config, &device);
    *profile = json_pack("{ss si ss ss so sI sb so}", "worker", config->id.text, "verifier",
                         KILN_VERIFIER_VERSION, "platform", platform.text, "device",
                         kiln_device_names[config->device], "precisions", precisions, "memory_mib",
                         (json_int_t)(config->memory_bytes >> 20), "private", config->is_private,
                         "description", kiln_printable_string(description));
    free(description);
    if (!config->is_private) /* Its owner checks for the one runtime that it needs. */
        json_object_set_new(*profile, "runtimes", find_runtimes());
    return KILN_OK;
}
