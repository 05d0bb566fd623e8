/* The standard ops, between kernels/cuda/standard and ONNX Runtime. */
#ifndef KILN_KERNELS_CUDA_PROVIDER_NODES_H
#define KILN_KERNELS_CUDA_PROVIDER_NODES_H

#include "kernels/cuda/provider/session.h"
#include "kernels/cuda/standard/standard.h"

/* attributes.c. Both fill KILN_ATTRIBUTE_COUNT zeroed values. The first returns false if the node
 * has an attribute that is unknown or too long. */
bool kiln_cuda_attributes_of_node(const OrtNode *node, kiln_attribute_value *values);
void kiln_cuda_attributes_of_kernel(const OrtKernelInfo *info, kiln_attribute_value *values);

/* nodes.c */
OrtStatus *kiln_cuda_add_standard_kernels(OrtKernelRegistry *registry);

/* placement.c */
OrtStatus *kiln_cuda_claim_standard_nodes(void *session, const OrtGraph *graph,
                                          const OrtNode *const *nodes, size_t count,
                                          OrtEpGraphSupportInfo *support);

#endif
