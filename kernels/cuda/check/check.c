#include "kernels/cuda/check/check.h"

#include "kernels/cuda/check/trial.h"
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/cuda/runtime/tuning.h"

kiln_dtype kiln_trial_dtype(const kiln_trial *trial)
{
    static const kiln_dtype dtypes[] = {KILN_FLOAT32, KILN_FLOAT16, KILN_BFLOAT16};
    return dtypes[trial->number % 3];
}

double kiln_trial_tolerance(kiln_dtype dtype)
{
    return dtype == KILN_FLOAT32 ? 2e-5 : dtype == KILN_FLOAT16 ? 0x1p-9 : 0x1p-6;
}

kiln_tensor kiln_trial_zeros(kiln_trial *trial, kiln_tensor like)
{
    like.data =
        kiln_arena_alloc(trial->arena, kiln_tensor_count(&like), kiln_dtype_size(like.dtype));
    return like;
}

kiln_tensor kiln_trial_values(kiln_trial *trial, kiln_tensor like, double low, double high)
{
    kiln_tensor tensor = kiln_trial_zeros(trial, like);
    for (size_t i = 0, count = kiln_tensor_count(&tensor); i < count; i++) {
        double value = low + (high - low) * kiln_random_uniform(&trial->random);
        kiln_tensor_set(&tensor, i, kiln_dtype_is_float(like.dtype) ? value : round(value));
    }
    return tensor;
}

kiln_tensor kiln_trial_upload(kiln_trial *trial, const kiln_tensor *host)
{
    kiln_tensor device = *host;
    if (host->dtype)
        device.data = kiln_work_stage(trial->work, host->data, kiln_tensor_size_bytes(host));
    return device;
}

void kiln_trial_expect(kiln_trial *trial, const kiln_tensor *device, const kiln_tensor *wanted,
                       double tolerance)
{
    kiln_tensor host = kiln_trial_zeros(trial, *device);
    kiln_work_download(trial->work, host.data, device->data, kiln_tensor_size_bytes(device));
    size_t count = kiln_tensor_count(wanted);
    double largest = trial->least_scale;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(kiln_tensor_get(wanted, i)));
    for (size_t i = 0; i < count && kiln_work_ok(trial->work); i++) {
        double got = kiln_tensor_get(&host, i), want = kiln_tensor_get(wanted, i);
        if (isnan(want) ? !isnan(got) : !(fabs(got - want) <= tolerance * largest))
            kiln_work_fail(trial->work, KILN_ERR_INTERNAL,
                           "element %zu of a %s result of shape %s is %.9g, not %.9g", i,
                           kiln_dtype_name(device->dtype),
                           kiln_dims_text(device->dims, device->rank).text, got, want);
    }
}

static const struct {
    const char *name;
    void (*run)(kiln_trial *trial);
    int thinning; /* Kinds with fewer variants need fewer cases. */
} kinds[] = {
    {"generic", kiln_check_generic, 6},          {"Linear", kiln_check_linear, 2},
    {"QuantLinear", kiln_check_quant_linear, 1}, {"Norm", kiln_check_norm, 4},
    {"Attention", kiln_check_attention, 4},      {"layers of halves", kiln_check_halves, 3},
    {"convolution", kiln_check_conv, 2},         {"QuantConv", kiln_check_quant_conv, 9},
    {"stack_quant", kiln_check_stack, 6},        {"grouped layers", kiln_check_group, 3},
};

static kiln_status run_kind(kiln_gpu *gpu, kiln_tuning *tuning, size_t kind, int count,
                            kiln_gemm_tally *gemms, kiln_error *err)
{
    for (int number = 0; number < count / kinds[kind].thinning; number++) {
        kiln_work work;
        kiln_trial trial = {&work, kiln_arena_create(), {(uint64_t)number}, .number = number};
        kiln_work_begin(&work, gpu, tuning);
        kinds[kind].run(&trial);
        kiln_arena_destroy(trial.arena);
        gemms->on_library += work.gemms.on_library;
        gemms->on_fallback += work.gemms.on_fallback;
        gemms->library_dtypes |= work.gemms.library_dtypes;
        if (kiln_work_end(&work, err) != KILN_OK)
            return kiln_fail_within(err, "%s fails case %d of the %s check", gpu->info.name, number,
                                    kinds[kind].name);
    }
    return KILN_OK;
}

/* The fallback gives right answers, so they alone would pass a library that does nothing. */
static kiln_status judge_paths(const kiln_gpu *gpu, const kiln_gemm_tally *gemms,
                               kiln_buffer *paths, kiln_error *err)
{
    static const kiln_dtype dtypes[] = {KILN_FLOAT32, KILN_FLOAT16, KILN_BFLOAT16, KILN_INT8,
                                        KILN_FLOAT8_E4M3};
    kiln_buffer_printf(paths,
                       "%u GEMMs on the fallback kernel, and %u on cuBLASLt:", gemms->on_fallback,
                       gemms->on_library);
    for (size_t i = 0; i < KILN_COUNT(dtypes); i++) {
        if (gemms->library_dtypes >> dtypes[i] & 1)
            kiln_buffer_printf(paths, " %s", kiln_dtype_name(dtypes[i]));
        else if (dtypes[i] != KILN_FLOAT8_E4M3 ||
                 gpu->info.architecture >= KILN_GPU_FP8_ARCHITECTURE)
            return kiln_fail(err, KILN_ERR_UNAVAILABLE, "cuBLASLt refuses every %s GEMM on %s",
                             kiln_dtype_name(dtypes[i]), gpu->info.name);
    }
    return KILN_OK;
}

kiln_status kiln_cuda_check(int index, int count, kiln_check_listener *on_failure,
                            kiln_buffer *paths, kiln_error *err)
{
    kiln_gpu *gpu;
    KILN_TRY(kiln_gpu_open(index, &gpu, err));
    kiln_tuning *tuning = kiln_tuning_create(0);
    kiln_gemm_tally gemms = {0};
    kiln_status status = KILN_OK;
    for (size_t kind = 0; kind < KILN_COUNT(kinds) && (status == KILN_OK || on_failure); kind++) {
        if (run_kind(gpu, tuning, kind, count, &gemms, err) == KILN_OK)
            continue;
        status = err->status;
        if (on_failure)
            on_failure(err);
    }
    if (status == KILN_OK)
        status = judge_paths(gpu, &gemms, paths, err);
    kiln_tuning_destroy(tuning);
    kiln_gpu_close(gpu);
    return status;
}
