/* One seeded case of the check, and what the kinds of case share. */
#ifndef KILN_KERNELS_CUDA_CHECK_TRIAL_H
#define KILN_KERNELS_CUDA_CHECK_TRIAL_H

#include "common/arena.h"
#include "common/random.h"
#include "kernels/cuda/ops/view.h"

typedef struct {
    kiln_work *work;
    kiln_arena *arena; /* For the host's tensors. */
    kiln_random random;
    double least_scale; /* For kiln_trial_expect. */
    int number;         /* Chooses the main variant. The generator chooses the rest. */
} kiln_trial;

#define KILN_PICK(trial, ...)                                                                      \
    ((int[]){__VA_ARGS__})[kiln_random_below(&(trial)->random, KILN_COUNT(((int[]){__VA_ARGS__})))]

static inline bool kiln_trial_flip(kiln_trial *trial)
{
    return kiln_random_below(&trial->random, 2);
}

/* fp32, fp16 and bf16 in turn. */
kiln_dtype kiln_trial_dtype(const kiln_trial *trial);

/* A host tensor in the shape and type of `like`: zeros, or values between `low` and `high`. */
kiln_tensor kiln_trial_zeros(kiln_trial *trial, kiln_tensor like);
kiln_tensor kiln_trial_values(kiln_trial *trial, kiln_tensor like, double low, double high);

/* A scratch copy on the device. An absent tensor stays absent. */
kiln_tensor kiln_trial_upload(kiln_trial *trial, const kiln_tensor *host);

/* Fails the work unless each element of `device` is within `tolerance` times the largest magnitude
 * of `wanted`, or times the trial's `least_scale` if that is more, and is NaN just where that is.
 */
void kiln_trial_expect(kiln_trial *trial, const kiln_tensor *device, const kiln_tensor *wanted,
                       double tolerance);

/* What rounding to `dtype`, and summing in fp32 in another order, may cost. */
double kiln_trial_tolerance(kiln_dtype dtype);

void kiln_check_linear(kiln_trial *trial);
void kiln_check_quant_linear(kiln_trial *trial);
void kiln_check_halves(kiln_trial *trial);
void kiln_check_norm(kiln_trial *trial);
void kiln_check_group(kiln_trial *trial);
void kiln_check_attention(kiln_trial *trial);
void kiln_check_conv(kiln_trial *trial);
void kiln_check_quant_conv(kiln_trial *trial);
void kiln_check_stack(kiln_trial *trial);
void kiln_check_generic(kiln_trial *trial);

#endif
