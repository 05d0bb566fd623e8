#include "broker/lanes.h"

#include <string.h>

typedef struct {
    kiln_key submitter;
    uint64_t last_lease;
} turn;

typedef struct kiln_lane {
    const turn *turn;
    kiln_precision precision;
    kiln_device device;
    kiln_target target;
    size_t count;
    kiln_job *first, *last; /* Never NULL: an empty lane is removed. */
} kiln_lane;

void kiln_lanes_free(kiln_lanes *lanes)
{
    KILN_EACH (lane, lanes->lines)
        free(*lane);
    free(lanes->lines.items);
    for (size_t i = 0; i < lanes->turns_by_submitter.capacity; i++)
        free(lanes->turns_by_submitter.slots[i].value);
    kiln_map_free(&lanes->turns_by_submitter);
}

static turn *turn_of(kiln_lanes *lanes, const kiln_job_record *record)
{
    turn *found = kiln_map_get(&lanes->turns_by_submitter, record->submitter.key.text);
    if (!found) {
        found = kiln_alloc(1, sizeof *found);
        found->submitter = record->submitter.key;
        kiln_map_put(&lanes->turns_by_submitter, found->submitter.text, found);
    }
    return found;
}

void kiln_lanes_note_lease(kiln_lanes *lanes, const kiln_job *job)
{
    turn *submitters = turn_of(lanes, &job->record);
    submitters->last_lease = KILN_MAX(submitters->last_lease, job->record.lease);
}

static bool share_a_lane(const kiln_job_record *a, const kiln_job_record *b)
{
    return a->priority == b->priority && a->memory_mib == b->memory_mib &&
           strcmp(a->precision, b->precision) == 0 && strcmp(a->device, b->device) == 0 &&
           strcmp(a->target, b->target) == 0 && strcmp(a->owner.text, b->owner.text) == 0 &&
           strcmp(a->failed_worker.text, b->failed_worker.text) == 0;
}

static kiln_lane *lane_for(kiln_lanes *lanes, const kiln_job_record *record)
{
    const turn *submitters = turn_of(lanes, record);
    KILN_EACH (lane, lanes->lines)
        if ((*lane)->turn == submitters && share_a_lane(&(*lane)->first->record, record))
            return *lane;
    kiln_lane *lane = kiln_alloc(1, sizeof *lane);
    lane->turn = submitters;
    lane->precision = (kiln_precision)kiln_name_index(kiln_precision_names, record->precision);
    lane->device = (kiln_device)kiln_name_index(kiln_device_names, record->device);
    lane->target = kiln_job_record_target(record);
    KILN_PUSH(lanes->lines, lane);
    return lane;
}

void kiln_lanes_add(kiln_lanes *lanes, kiln_job *job)
{
    kiln_lane *lane = job->lane = lane_for(lanes, &job->record);
    lane->count++;
    job->next = NULL;
    if (lane->last && lane->last->record.sequence > job->record.sequence)
        for (job->next = lane->first; job->next->record.sequence < job->record.sequence;)
            job->next = job->next->next;
    job->previous = job->next ? job->next->previous : lane->last;
    *(job->previous ? &job->previous->next : &lane->first) = job;
    *(job->next ? &job->next->previous : &lane->last) = job;
}

void kiln_lanes_remove(kiln_lanes *lanes, kiln_job *job)
{
    kiln_lane *lane = job->lane;
    *(job->previous ? &job->previous->next : &lane->first) = job->next;
    *(job->next ? &job->next->previous : &lane->last) = job->previous;
    job->lane = NULL;
    if (--lane->count)
        return;
    size_t i = 0;
    while (lanes->lines.items[i] != lane)
        i++;
    lanes->lines.items[i] = lanes->lines.items[--lanes->lines.count];
    free(lane);
}

size_t kiln_lanes_count(const kiln_lanes *lanes, kiln_device device)
{
    size_t count = 0;
    KILN_EACH (lane, lanes->lines)
        count += (*lane)->device == device ? (*lane)->count : 0;
    return count;
}

/* A worker that announces no runtime knows no target but the default. */
static bool serves(const kiln_worker_profile *worker, kiln_target target)
{
    return target == KILN_TARGET_KILN || worker->runtimes >> kiln_targets[target].runtime & 1;
}

bool kiln_lanes_fits(const kiln_job *job, const kiln_worker_profile *worker)
{
    const kiln_lane *lane = job->lane;
    if (job->record.owner.text[0] || worker->is_private)
        return strcmp(job->record.owner.text, worker->id.text) == 0;
    return (lane->device == KILN_DEVICE_ANY || lane->device == worker->device) &&
           (worker->precisions >> lane->precision & 1) && serves(worker, lane->target) &&
           job->record.memory_mib <= worker->memory_mib;
}

static bool goes_before(const kiln_job *a, const kiln_job *b)
{
    uint64_t a_turn = a->lane->turn->last_lease, b_turn = b->lane->turn->last_lease;
    if (a->record.priority != b->record.priority)
        return a->record.priority > b->record.priority;
    return a_turn != b_turn ? a_turn < b_turn : a->record.sequence < b->record.sequence;
}

kiln_job *kiln_lanes_best(const kiln_lanes *lanes, const kiln_worker_profile *worker,
                          kiln_lane_filter skips, const void *context)
{
    kiln_job *best = NULL;
    KILN_EACH (lane, lanes->lines) {
        kiln_job *job = (*lane)->first;
        if (kiln_lanes_fits(job, worker) && (!best || goes_before(job, best)) &&
            !skips(context, job))
            best = job;
    }
    return best;
}
