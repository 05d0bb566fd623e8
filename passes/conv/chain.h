/* Chains of QuantConv, and of the nodes between them, that stay in uint8. */
#ifndef KILN_PASSES_CONV_CHAIN_H
#define KILN_PASSES_CONV_CHAIN_H

#include "passes/lower.h"

/* Lowers the convolutions whose choice is static int8. It leaves dead nodes behind. */
void kiln_lower_conv_chains(const kiln_lowering *lowering);

/* Stores a pretrained layer's weight as uint8, and makes the layer a QuantConv if its trained
 * scales describe one. `constants` is as for kiln_constant_share. */
void kiln_lower_pretrained_conv(kiln_node *node, kiln_map *constants);

#endif
