/* What a job asks of lowering: a precision, a goal, and the user's overrides. */
#ifndef KILN_PASSES_SCHEMES_POLICY_H
#define KILN_PASSES_SCHEMES_POLICY_H

#include "passes/plan.h"

#define KILN_BIT(index) (1U << (index))

/* What an override can force or forbid. The bit of a scaling is KILN_BIT(scaling). */
enum {
    KILN_METHOD_ROW = KILN_BIT(KILN_SCALING_ROW),
    KILN_METHOD_ROW_AFFINE = KILN_BIT(KILN_SCALING_ROW_AFFINE),
    KILN_METHOD_STATIC = KILN_BIT(KILN_SCALING_STATIC),
    KILN_METHOD_TENSOR = KILN_BIT(KILN_SCALING_TENSOR),
    KILN_METHOD_BLOCK = KILN_BIT(KILN_SCALING_BLOCK),
    KILN_METHOD_SCALINGS = KILN_BIT(8) - 1,
    KILN_METHOD_CALIBRATION = KILN_BIT(8),
    KILN_METHOD_TIES_AWAY = KILN_BIT(9),
    KILN_METHOD_BOUNDS = KILN_BIT(10),
    KILN_METHOD_SMOOTH = KILN_BIT(11),
    KILN_METHOD_ROTATE = KILN_BIT(12),
    KILN_METHOD_CORRECT_BIAS = KILN_BIT(13),
    KILN_METHOD_GPTQ = KILN_BIT(14),
    KILN_METHOD_FP16_ACTIVATIONS = KILN_BIT(15),
    KILN_METHODS_OF_STATIC = KILN_METHOD_CALIBRATION | KILN_METHOD_TIES_AWAY | KILN_METHOD_BOUNDS,
};

typedef struct {
    unsigned forced, forbidden;
    kiln_calibration calibration; /* These hold where their method is forced. */
    int bound_min, bound_max;
} kiln_overrides;

typedef struct {
    kiln_precision precision; /* May be auto. */
    kiln_device device;
    unsigned declined_families; /* The fused ops that the provider leaves to the runtime. */
    kiln_target target;
    bool for_speed;
    bool has_dot_product;  /* The provider is no slower with full-range int8 weights. */
    bool generates_text;   /* The model is judged as a language model. */
    bool fp16_activations; /* Between layers that quantise their own input. */
    kiln_overrides overrides;
} kiln_policy;

/* Is speed, rather than size, what this precision is usually wanted for? */
bool kiln_precision_is_for_speed(kiln_precision precision);

/* KILN_ERR_USAGE if no scheme could obey the overrides, whatever the model. */
kiln_status kiln_policy_check(const kiln_policy *policy, kiln_error *err);

/* Is `precision` one that the job tries? */
bool kiln_policy_considers(const kiln_policy *policy, kiln_precision precision);

/* The precision of the nodes between layers of `precision`. With `is_cautious`, the most exact that
 * the policy allows. */
kiln_precision kiln_policy_between_layers(const kiln_policy *policy, kiln_precision precision,
                                          bool is_cautious);

/* What a layer of `precision` computes in if that is too coarse or no faster, short of fp32. */
kiln_precision kiln_policy_fallback(const kiln_policy *policy, kiln_precision precision);

/* The flag that forces the first of `methods`, as the user gave it. */
const char *kiln_method_flag(unsigned methods);

#endif
