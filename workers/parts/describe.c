/* The job's report outlives the parts, so all that it takes from them is copied. */
#include <math.h>
#include <string.h>

#include "workers/parts/part.h"
#include "workers/pipeline/describe.h"

kiln_shares kiln_parts_shares(const kiln_part parts[KILN_PART_COUNT])
{
    kiln_shares lowered = {0}, whole = {0};
    for (const kiln_part *part = parts; part < parts + KILN_PART_COUNT; part++) {
        double macs = 0, bytes = kiln_model_fp32_bytes(part->prepared.fused);
        KILN_EACH_NODE (node, part->prepared.fused)
            macs += kiln_node_macs(node, part->plans.stats);
        whole.macs += macs, lowered.macs += macs * part->result.shares.macs;
        whole.weight_bytes += bytes;
        lowered.weight_bytes += bytes * part->result.shares.weight_bytes;
    }
    return (kiln_shares){lowered.macs / fmax(whole.macs, 1),
                         lowered.weight_bytes / fmax(whole.weight_bytes, 1)};
}

/* The hash of the parts' hashes, the decoder's first, as a job lists its files. */
static kiln_digest join_digests(kiln_digest encoder, kiln_digest decoder)
{
    kiln_digest both[] = {decoder, encoder};
    return kiln_sha256_bytes(both, sizeof both);
}

static const char *named(kiln_report *report, const kiln_part *part, const char *name)
{
    return kiln_arena_format(report->arena, "%s%s%s", part->role, name && *name ? ": " : "",
                             name ? name : "");
}

static void add_ops(kiln_report *report, kiln_report_op added)
{
    KILN_EACH (op, report->ops) {
        if (strcmp(op->family, added.family) == 0) {
            op->count += added.count;
            return;
        }
    }
    KILN_ARENA_PUSH(report->arena, report->ops, added);
}

static void describe_alone(const kiln_part *part)
{
    kiln_search_result search = part->plans.proposal;
    search.reason = NULL; /* It rejects nothing, if the other part gains. */
    kiln_describe_search(&search, part->prepared.fused, part->report);
    if (part->plans.proposal.reason)
        kiln_report_add_advice(part->report, "%s", part->plans.proposal.reason);
    if (part->result.size_bytes)
        kiln_describe_result(&part->result, part->prepared.fused, &part->plans, part->report);
}

static void add_part(const kiln_part *part, kiln_report *report)
{
    kiln_arena *arena = report->arena;
    const kiln_report *own = part->report;
    describe_alone(part);
    report->source_bytes += own->source_bytes;
    report->converted_bytes += own->converted_bytes;
    report->search_was_cut |= own->search_was_cut;
    KILN_ARENA_PUSH(arena, report->parts,
                    (kiln_report_part){part->role, part->file_name, own->hashes.result,
                                       own->source_bytes, own->converted_bytes, own->lowered_macs});
    KILN_EACH (advice, own->advice)
        kiln_report_add_advice(report, "In the %s: %s", part->role, *advice);
    KILN_EACH (advice, own->verification.advice)
        kiln_report_add_advice(report, "In the %s: %s", part->role, *advice);
    KILN_EACH (op, own->ops)
        add_ops(report, *op);
    KILN_EACH (plan, own->plans) {
        plan->label = named(report, part, plan->label);
        KILN_ARENA_PUSH(arena, report->plans, *plan);
    }
    KILN_EACH (layer, own->layers) {
        layer->name = named(report, part, layer->name);
        layer->method = layer->method ? kiln_arena_strdup(arena, layer->method) : NULL;
        KILN_ARENA_PUSH(arena, report->layers, *layer);
    }
    KILN_EACH (note, own->declined)
        KILN_ARENA_PUSH(arena, report->declined,
                        (kiln_report_decline){kiln_arena_strdup(arena, note->pass),
                                              named(report, part, note->node),
                                              kiln_arena_strdup(arena, note->reason)});
}

void kiln_parts_describe(const kiln_part parts[KILN_PART_COUNT], kiln_report *report)
{
    const kiln_report *encoder = parts[KILN_ENCODER].report, *decoder = parts[KILN_DECODER].report;
    for (size_t i = 0; i < KILN_PART_COUNT; i++)
        add_part(&parts[i], report);
    report->hashes.source = join_digests(encoder->hashes.source, decoder->hashes.source);
    report->hashes.graph = join_digests(encoder->hashes.graph, decoder->hashes.graph);
    if (!decoder->converted_bytes)
        return;
    kiln_shares shares = kiln_parts_shares(parts);
    report->hashes.result = join_digests(encoder->hashes.result, decoder->hashes.result);
    report->lowered_macs = shares.macs;
    report->lowered_weight_bytes = shares.weight_bytes;
}
