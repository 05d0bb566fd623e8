/* Regions: runs of fused convolutions and of the standard ops between them, which the provider
 * takes as one node and runs as a net. */
#ifndef KILN_KERNELS_CPU_REGIONS_REGIONS_H
#define KILN_KERNELS_CPU_REGIONS_REGIONS_H

#include "kernels/provider/provider.h"

/* kiln_provider's `claim_regions` and `extend_ep`. */
OrtStatus *kiln_claim_regions(const OrtNode *const *nodes, size_t count, const bool *is_offered,
                              bool *is_claimed, OrtEpGraphSupportInfo *support);
void kiln_regions_extend_ep(OrtEp *ep);

#endif
