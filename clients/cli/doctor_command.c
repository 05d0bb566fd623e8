/* kiln doctor: what this machine can run, and whether its kernels give right answers. */
#include <stdio.h>

#include "clients/cli/command.h"
#include "verify/target.h"
#include "workers/gpu_check.h"

typedef struct {
    int count;
    bool is_sound, is_first_sound;
} findings;

/* Prints a line for each device of a kind. */
static findings examine(kiln_device device)
{
    findings found = {.is_sound = true};
    kiln_device_info info;
    kiln_error err;
    for (; kiln_device_probe(device, found.count, &info, &err) == KILN_OK; found.count++) {
        char paths[KILN_DEVICE_DESCRIPTION_BYTES];
        bool passes = (device == KILN_DEVICE_CUDA
                           ? kiln_gpu_check_in_child(found.count, paths, &err)
                           : kiln_device_self_check(device, found.count, paths, &err)) == KILN_OK;
        printf("%s:%d  %s\n    self-check: %s%s\n", kiln_device_names[device], found.count,
               info.name, passes ? "passed, with " : "", passes ? paths : err.message);
        found.is_sound = found.is_sound && passes;
        found.is_first_sound |= passes && found.count == 0;
    }
    if (found.count == 0)
        printf("%s  unavailable: %s\n", kiln_device_names[device], err.message);
    return found;
}

static void list_targets(void)
{
    for (kiln_target target = 0; target < KILN_TARGET_COUNT; target++) {
        const char *version;
        kiln_error err;
        printf("--target %-12s", kiln_target_names[target]);
        if (kiln_target_runtime(target)->load(&version, &err) == KILN_OK)
            printf("is verified %s %s\n", kiln_target_runtime(target)->phrase, version);
        else
            printf("is unavailable: %s\n", err.message);
    }
}

static int run_doctor(const kiln_arguments *arguments)
{
    (void)arguments;
    printf("kiln %s, ONNX Runtime %s\n", KILN_VERSION, kiln_runtime_version());
    findings cpus = examine(KILN_DEVICE_CPU), gpus = examine(KILN_DEVICE_CUDA);
    printf("--device any uses %s\n", gpus.is_first_sound ? "cuda:0" : "the CPU");
    list_targets();
    return cpus.count && cpus.is_sound && gpus.is_sound ? KILN_EXIT_OK : KILN_EXIT_FAILURE;
}

static int run_check_gpu(const kiln_arguments *arguments)
{
    char paths[KILN_DEVICE_DESCRIPTION_BYTES];
    kiln_error err;
    int index = (int)strtol(arguments->operands.items[0], NULL, 10);
    bool passes = kiln_device_self_check(KILN_DEVICE_CUDA, index, paths, &err) == KILN_OK;
    printf("%s\n", passes ? paths : err.message);
    return passes ? KILN_EXIT_OK : KILN_EXIT_FAILURE;
}

const kiln_command kiln_check_gpu_command = {
    .name = KILN_CHECK_GPU_COMMAND,
    .operands = "INDEX",
    .least_operands = 1,
    .most_operands = 1,
    .run = run_check_gpu,
};

const kiln_command kiln_doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "Show the devices and runtimes that Kiln finds, and check its kernels",
    .examples = "kiln doctor\n",
    .run = run_doctor,
};
