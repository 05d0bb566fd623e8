#include "report/target.h"

#include "common/precision.h"
#include "report/fields.h"

const kiln_target_traits *kiln_report_target(const json_t *report)
{
    const char *name = kiln_member_text(json_object_get(report, "target"), "name");
    int index = kiln_name_index(kiln_target_names, name);
    return &kiln_targets[index < 0 ? KILN_TARGET_KILN : index];
}

void kiln_render_target(const json_t *report, kiln_buffer *text)
{
    const kiln_target_traits *target = kiln_report_target(report);
    kiln_buffer_printf(
        text, "%s%s ", target->title,
        target->is_stood_in_for
            ? ", which did not run it: the error and the speed are those on ONNX Runtime"
            : "");
    kiln_buffer_append_printable(
        text, kiln_member_text(json_object_get(report, "target"), "runtime_version"));
}
