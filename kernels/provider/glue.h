/* What the files of the glue share. */
#ifndef KILN_KERNELS_PROVIDER_GLUE_H
#define KILN_KERNELS_PROVIDER_GLUE_H

#include "kernels/provider/provider.h"

/* A group's tensors last as long as its run, so it is kept short. */
enum { KILN_BODY_TEXT_BYTES = 17, KILN_MAX_GROUP_NODES = 8 };

/* attributes.c. Both fill in the fields of `spec`, whose family is set, and return false unless
 * they describe a valid variant. The first also refuses any attribute that it does not know, and
 * gives the node's `body`. */
bool kiln_spec_from_node(const OrtNode *node, kiln_op_spec *spec, char body[KILN_BODY_TEXT_BYTES]);
bool kiln_spec_from_kernel_info(const OrtKernelInfo *info, kiln_op_spec *spec);

/* bodies.c. Does the serialised model define the function ai.kiln:`name`, and only with the
 * fingerprint `body`? */
bool kiln_model_has_body(kiln_bytes model, const char *name, const char *body);

/* capability.c. */
OrtStatus *kiln_claim_nodes(OrtEp *ep, const OrtGraph *graph, OrtEpGraphSupportInfo *support);

/* fused.c. */
OrtStatus *kiln_add_fused_kernels(OrtKernelRegistry *registry);

/* Counts a call, whose outputs are allocated, and makes it unless they are empty. */
OrtStatus *kiln_call_kernel(const kiln_kernel *kernel, kiln_call call);

/* groups.c. Sets the functions with which the runtime compiles a group of nodes. */
void kiln_groups_extend_ep(OrtEp *ep);

#endif
