/* kiln doctor: what this machine can run, and whether its kernels give right answers. */
#include <stdio.h>

#include "clients/cli/command.h"
#include "verify/device.h"

/* Prints a line for each device of a kind. Returns false if one is there and gets answers wrong. */
static bool examine(kiln_device device, int *count)
{
    bool is_sound = true;
    kiln_device_info info;
    kiln_error err;
    for (*count = 0; kiln_device_probe(device, *count, &info, &err) == KILN_OK; ++*count) {
        bool passes = kiln_device_self_check(device, *count, &err) == KILN_OK;
        printf("%s:%d  %s\n    self-check: %s\n", kiln_device_names[device], *count, info.name,
               passes ? "passed" : err.message);
        is_sound = is_sound && passes;
    }
    if (*count == 0)
        printf("%s  unavailable: %s\n", kiln_device_names[device], err.message);
    return is_sound;
}

static int run_doctor(const kiln_arguments *arguments)
{
    (void)arguments;
    printf("kiln %s, ONNX Runtime %s\n", KILN_VERSION, kiln_runtime_version());
    int cpus, gpus;
    bool is_sound = examine(KILN_DEVICE_CPU, &cpus);
    is_sound = examine(KILN_DEVICE_CUDA, &gpus) && is_sound;
    printf("--device any uses %s\n", gpus ? "cuda:0" : "the CPU");
    return is_sound && cpus > 0 ? KILN_EXIT_OK : KILN_EXIT_FAILURE;
}

const kiln_command kiln_doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "Show the devices that Kiln finds, and check their kernels",
    .examples = "kiln doctor\n",
    .run = run_doctor,
};
