/* Constants as exporters spell them: plain, transposed, or behind Q/DQ. */
#ifndef KILN_PASSES_LINEAR_OPERAND_H
#define KILN_PASSES_LINEAR_OPERAND_H

#include "passes/conv/trained.h"

typedef struct {
    kiln_value *value;         /* Before any Transpose. */
    const kiln_tensor *source; /* The constant at the start. */
    kiln_affine down, up;      /* Its Q and DQ. Without one, `scale` is NULL. */
    bool transposed;
} kiln_operand;

/* Is `value` such an fp32 constant, of rank 2 at most? */
bool kiln_operand_match(kiln_value *value, kiln_operand *operand);

/* Element `index` of the source, after its Q/DQ. */
float kiln_operand_get(const kiln_operand *operand, size_t index);

/* `factor` times the matrix, as a plain constant. Asking twice gives the same one. */
kiln_value *kiln_operand_weight(const kiln_operand *operand, float factor);

/* A per-tensor Q/DQ pair on an activation. The integers are in int8's terms. */
typedef struct {
    kiln_value *input;
    float scale;
    int zero, min, max;
} kiln_trained_input;

bool kiln_match_trained_input(const kiln_value *value, kiln_trained_input *trained);

#endif
