/* Rounding a convolution's weights so that their errors cancel on the inputs that were seen. */
#ifndef KILN_PASSES_CONV_COMPENSATE_H
#define KILN_PASSES_CONV_COMPENSATE_H

#include "passes/conv/rounding.h"
#include "passes/linear/int8.h"
#include "passes/weight_cache.h"

/* Would a sample of the input's pixels be of use to the function below? */
bool kiln_filter_wants_pixels(const kiln_filter *filter);

/* As kiln_round_filter, but if the rounding compensates and `x` has such a sample, it does so
 * across the input's channels. `cache` may be NULL. */
kiln_rounded_filter kiln_round_filter_for(const kiln_rounding *rounding, const kiln_tensor_stats *x,
                                          kiln_weight_cache *cache, const kiln_node *node);

/* The same for a rounding without gains, whose filter multiplies what `basis` makes of its input.
 */
kiln_rounded_filter kiln_round_filter_in(const kiln_rounding *rounding,
                                         const kiln_int8_layer *basis, kiln_weight_cache *cache,
                                         const kiln_node *node);

#endif
