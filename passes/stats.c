#include "passes/stats.h"

const char *const kiln_calibration_names[] = {"minmax", "percentile", "entropy", "mse", NULL};

kiln_stats *kiln_stats_create(void)
{
    kiln_stats *stats = kiln_alloc(1, sizeof *stats);
    stats->arena = kiln_arena_create();
    return stats;
}

void kiln_stats_destroy(kiln_stats *stats)
{
    if (!stats)
        return;
    kiln_map_free(&stats->by_name);
    kiln_arena_destroy(stats->arena);
    free(stats);
}

kiln_tensor_stats *kiln_stats_request(kiln_stats *stats, const char *name, unsigned wanted,
                                      int channel_axis)
{
    kiln_tensor_stats *tensor = kiln_map_get(&stats->by_name, name);
    if (!tensor) {
        tensor = kiln_arena_alloc(stats->arena, 1, sizeof *tensor);
        tensor->name = kiln_arena_strdup(stats->arena, name);
        kiln_map_put(&stats->by_name, tensor->name, tensor);
        KILN_ARENA_PUSH(stats->arena, stats->tensors, tensor);
    }
    /* The first to ask for channels chooses the axis, so readers must check `channel_axis`. */
    if (wanted & KILN_OBSERVE_CHANNELS & ~tensor->wanted)
        tensor->channel_axis = channel_axis;
    tensor->wanted |= wanted;
    return tensor;
}

const kiln_tensor_stats *kiln_stats_find(const kiln_stats *stats, const char *name)
{
    const kiln_tensor_stats *tensor = kiln_map_get(&stats->by_name, name);
    return tensor && tensor->call_count ? tensor : NULL;
}
