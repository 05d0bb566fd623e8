#include "verify/target.h"

#include "verify/openvino/library.h"

static kiln_status load_linked(const char **version, kiln_error *err)
{
    (void)err;
    *version = kiln_runtime_version();
    return KILN_OK;
}

const kiln_runtime_row kiln_runtimes[KILN_RUNTIME_COUNT] = {
    [KILN_RUNTIME_ONNXRUNTIME] = {KILN_EXECUTOR_STOCK, "portable", "on stock ONNX Runtime",
                                  load_linked, NULL},
    [KILN_RUNTIME_OPENVINO] = {KILN_EXECUTOR_OPENVINO, "openvino", "on OpenVINO", kiln_ov_load,
                               kiln_ov_locate},
};

kiln_status kiln_machine_aim(kiln_machine *machine, kiln_target target, kiln_device asked,
                             kiln_error *err)
{
    KILN_TRY(kiln_target_check_device(target, asked, err));
    machine->target = target;
    if (!kiln_targets[target].has_provider) {
        machine->device = KILN_DEVICE_CPU;
        machine->tuning_path = NULL;
    }
    return kiln_target_runtime(target)->load(&(const char *){NULL}, err);
}

kiln_executor kiln_result_executor(const kiln_machine *machine)
{
    return kiln_targets[machine->target].has_provider
               ? KILN_EXECUTOR_PROVIDER
               : kiln_target_runtime(machine->target)->executor;
}

kiln_executor kiln_baseline_executor(const kiln_machine *machine)
{
    return machine->device == KILN_DEVICE_CPU ? kiln_target_runtime(machine->target)->executor
                                              : KILN_EXECUTOR_PROVIDER;
}
