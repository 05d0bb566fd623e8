#include "verify/describe.h"

#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "passes/graph_hash.h"
#include "verify/device.h"
#include "verify/target.h"

void kiln_describe_machine(const kiln_machine *machine, kiln_report *report)
{
    kiln_device_info info;
    kiln_error ignored; /* A model without fused ops can be judged without the provider. */
    const char *kind = kiln_device_names[machine->device];
    bool found =
        kiln_device_probe(machine->device, machine->device_index, &info, &ignored) == KILN_OK;
    struct utsname system = {0};
    uname(&system);
    report->hardware =
        (kiln_report_hardware){.device = kiln_arena_strdup(report->arena, found ? info.name : kind),
                               .kind = kind,
                               .architecture = kiln_arena_strdup(report->arena, system.machine),
                               .threads = machine->threads,
                               .cores = (int)sysconf(_SC_NPROCESSORS_ONLN)};
    report->runtime_version = kiln_runtime_version();
    report->target = machine->target;
    kiln_target_runtime(machine->target)->load(&report->target_runtime_version, &ignored);
}

static const kiln_node *find_random_op(const kiln_model *model)
{
    static const char *const ops[] = {"RandomNormal",
                                      "RandomNormalLike",
                                      "RandomUniform",
                                      "RandomUniformLike",
                                      "Bernoulli",
                                      "Multinomial",
                                      NULL};
    KILN_EACH_NODE (node, model)
        if (!*node->domain && kiln_name_index(ops, node->op_type) >= 0)
            return node;
    return NULL;
}

void kiln_describe_source(const kiln_model_file *source, kiln_report *report)
{
    report->hashes.source = source->digest;
    report->hashes.graph = kiln_model_graph_digest(source->model);
    report->source_bytes = source->size_bytes;
    const kiln_node *random = find_random_op(source->model);
    if (random)
        kiln_report_add_advice(report,
                               "The model has a random op, %s, and no comparison can prove outputs "
                               "that differ from run to run. Export it with the noise as an input, "
                               "or give samples that turn the noise off.",
                               random->op_type);
}

void kiln_describe_samples(const kiln_samples *samples, int seed, kiln_report *report)
{
    const kiln_samples_info *info = kiln_samples_describe(samples);
    report->samples =
        (kiln_report_samples){info->generated,      info->count,
                              info->distinct_count, info->distinct_count - info->held_out.count,
                              info->held_out.count, seed};
    report->hashes.samples = info->digest;
}

static void count_op(kiln_report *report, const char *family)
{
    KILN_EACH (op, report->ops) {
        if (strcmp(op->family, family) == 0) {
            op->count++;
            return;
        }
    }
    KILN_ARENA_PUSH(report->arena, report->ops, (kiln_report_op){family, 1});
}

void kiln_describe_model(const kiln_model *model, kiln_report *report)
{
    kiln_arena *arena = report->arena;
    KILN_EACH_NODE (node, model)
        if (node->fused)
            count_op(report, kiln_op_family_of(node->fused->family)->name);
    KILN_EACH (note, model->notes)
        KILN_ARENA_PUSH(
            arena, report->declined,
            (kiln_report_decline){kiln_arena_strdup(arena, note->pass),
                                  note->node ? kiln_arena_strdup(arena, note->node) : NULL,
                                  kiln_arena_strdup(arena, note->reason)});
}
