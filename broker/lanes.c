#include "broker/lanes.h"

#include <string.h>

typedef struct kiln_lane {
    kiln_precision precision;
    kiln_device device;
    size_t count;
    kiln_job *first, *last; /* Never NULL: an empty lane is removed. */
} kiln_lane;

void kiln_lanes_free(kiln_lanes *lanes)
{
    KILN_EACH (lane, *lanes)
        free(*lane);
    free(lanes->items);
}

static bool share_a_lane(const kiln_job_record *a, const kiln_job_record *b)
{
    return a->priority == b->priority && a->memory_mib == b->memory_mib &&
           strcmp(a->precision, b->precision) == 0 && strcmp(a->device, b->device) == 0 &&
           strcmp(a->owner.text, b->owner.text) == 0;
}

static kiln_lane *lane_for(kiln_lanes *lanes, const kiln_job_record *record)
{
    KILN_EACH (lane, *lanes)
        if (share_a_lane(&(*lane)->first->record, record))
            return *lane;
    kiln_lane *lane = kiln_alloc(1, sizeof *lane);
    lane->precision = (kiln_precision)kiln_name_index(kiln_precision_names, record->precision);
    lane->device = (kiln_device)kiln_name_index(kiln_device_names, record->device);
    KILN_PUSH(*lanes, lane);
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
    while (lanes->items[i] != lane)
        i++;
    lanes->items[i] = lanes->items[--lanes->count];
    free(lane);
}

size_t kiln_lanes_count(const kiln_lanes *lanes, kiln_device device)
{
    size_t count = 0;
    KILN_EACH (lane, *lanes)
        count += (*lane)->device == device ? (*lane)->count : 0;
    return count;
}

bool kiln_lanes_fits(const kiln_job *job, const kiln_worker_profile *worker)
{
    const kiln_lane *lane = job->lane;
    if (job->record.owner.text[0] || worker->is_private)
        return strcmp(job->record.owner.text, worker->id.text) == 0;
    return (lane->device == KILN_DEVICE_ANY || lane->device == worker->device) &&
           (worker->precisions >> lane->precision & 1) &&
           job->record.memory_mib <= worker->memory_mib;
}

static bool goes_before(const kiln_job_record *a, const kiln_job_record *b)
{
    return a->priority != b->priority ? a->priority > b->priority : a->sequence < b->sequence;
}

kiln_job *kiln_lanes_best(const kiln_lanes *lanes, const kiln_worker_profile *worker)
{
    kiln_job *best = NULL;
    KILN_EACH (lane, *lanes) {
        kiln_job *job = (*lane)->first;
        if (kiln_lanes_fits(job, worker) && (!best || goes_before(&job->record, &best->record)))
            best = job;
    }
    return best;
}
