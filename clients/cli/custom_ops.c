#include "clients/cli/custom_ops.h"

#include <string.h>

#include "verify/custom_ops.h"

const kiln_flag kiln_custom_ops_flags[] = {
    {"custom-ops", "LIBRARY", "Load your own ONNX Runtime ops on this machine. May be repeated", 0},
    {0},
};

kiln_status kiln_custom_ops_load(const kiln_arguments *arguments, kiln_error *err)
{
    KILN_EACH (setting, arguments->settings)
        if (strcmp(setting->name, kiln_custom_ops_flags->name) == 0)
            KILN_TRY(kiln_custom_ops_add(setting->value, err));
    return KILN_OK;
}
