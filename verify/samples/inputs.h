/* The inputs that a sample must give, and made-up values for them. */
#ifndef KILN_VERIFY_SAMPLES_INPUTS_H
#define KILN_VERIFY_SAMPLES_INPUTS_H

#include "common/random.h"
#include "verify/session.h"

typedef struct {
    int64_t least, most;
} kiln_size_range;

typedef struct {
    const kiln_value *value;
    kiln_tensor form; /* Without data. Rank and dimensions are negative where they are free. */
    bool is_encoded;  /* As verify/encoded.h says. Its form is then that of the bytes. */

    kiln_size_range ranges[KILN_MAX_RANK]; /* Of free dimensions, by --input-shapes; or zeros. */
} kiln_input;

typedef KILN_VECTOR(kiln_input) kiln_inputs;

kiln_tensor kiln_value_form(const kiln_value *value);

/* Is this graph input an initialiser too? */
static inline bool kiln_input_has_default(const kiln_value *value)
{
    return value->constant || value->tensor;
}

/* Lists the inputs that have no default, narrowed by --input-shapes if `shapes` is not NULL. Free
 * `inputs->items`, even after a failure. */
kiln_status kiln_inputs_list(const kiln_model *model, const char *shapes, kiln_inputs *inputs,
                             kiln_error *err);

/* Lists those that have one, in their declared forms. All of it is in `arena`. */
kiln_inputs kiln_inputs_list_optional(const kiln_model *model, kiln_arena *arena);

/* NULL if there is none of that name. */
const kiln_input *kiln_inputs_find(const kiln_inputs *inputs, const char *name);

bool kiln_input_accepts(const kiln_input *input, const kiln_tensor *tensor);

/* The first guess at the free dimensions that `model` runs with; or 0, if there is none. */
size_t kiln_inputs_guess_sizes(const kiln_inputs *inputs, const kiln_model *model);

/* Makes one sample. Free the feed, even after a failure. */
kiln_status kiln_inputs_generate(const kiln_inputs *inputs, size_t guess, kiln_random *random,
                                 kiln_feed *feed, kiln_error *err);

#endif
