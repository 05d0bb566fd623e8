/* What the graph says of how an output is made. */
#ifndef KILN_VERIFY_MEASURES_ORIGIN_H
#define KILN_VERIFY_MEASURES_ORIGIN_H

#include "passes/graph.h"

/* The last op that does more than move values about. */
typedef enum {
    KILN_ENDS_OTHERWISE,
    KILN_ENDS_IN_LAYER, /* A linear layer or a convolution, with its bias and perhaps pooled. */
    KILN_ENDS_IN_SPLIT_LAYER, /* One of two halves of such a layer's columns. */
    KILN_ENDS_IN_SIGMOID,
    KILN_ENDS_IN_LOG_SOFTMAX,
    KILN_ENDS_IN_CAST, /* To integers, element by element. */
} kiln_ending;

typedef struct {
    kiln_ending ending;
    bool is_exact;        /* No floating-point input or weight reaches it, so lowering cannot. */
    bool follows_nms;     /* With no layer in between. */
    bool nms_has_corners; /* That NMS reads two corners, and not a centre and a size. */
    int64_t input_width;  /* The last axis of the model's first input; negative if unknown. */
} kiln_output_origin;

/* Fills one for each of the model's outputs. */
void kiln_output_origins_find(const kiln_model *model, kiln_output_origin *origins);

#endif
