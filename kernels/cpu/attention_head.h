/* One task of Attention or PackedAttention: some queries of one head. */
#ifndef KILN_KERNELS_CPU_ATTENTION_HEAD_H
#define KILN_KERNELS_CPU_ATTENTION_HEAD_H

#include "kernels/cpu/session.h"

/* Gives a mask of `a` the row stride 0 if all of a head's queries have the same one, as when an
 * exporter has expanded a mask of padding. */
void kiln_attention_share_mask_rows(kiln_attention *a, const kiln_tensor *keep,
                                    const kiln_tensor *mask);

/* How many queries a task takes, where each of `heads` heads has `queries`. */
size_t kiln_attention_task_queries(const kiln_cpu_session *session, const kiln_attention_spec *spec,
                                   size_t heads, size_t queries);

/* False if memory ran out. */
bool kiln_attend_head(kiln_cpu_session *session, const kiln_attention *a, size_t batch, size_t head,
                      size_t first_query, size_t count);

#endif
