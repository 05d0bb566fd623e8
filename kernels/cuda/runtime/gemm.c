/* cuBLASLt is column-major, so it is asked for yᵀ = wᵀ·xᵀ: its A is our w, and its B our x. */
#include "kernels/cuda/runtime/gemm.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include <cuda_runtime_api.h>

#include "kernels/cuda/device/kernels.h"
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/cuda/runtime/profile.h"
#include "kernels/cuda/runtime/tuning.h"

enum {
    MAX_CANDIDATES = 10,
    MAX_BATCH = 65535,
    MAX_INT8_ROWS = 32768, /* The library may refuse more than 65,536. */
};

/* The descriptors live here, so that a GEMM allocates nothing. */
typedef struct {
    kiln_work *work;
    const kiln_gemm *gemm;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t w, x, y;
    uint32_t w_alignment, x_alignment, y_alignment; /* In bytes. */
} matmul;

static bool check(kiln_work *work, cublasStatus_t status, const char *action)
{
    if (status == CUBLAS_STATUS_SUCCESS)
        return kiln_work_ok(work);
    return kiln_work_fail(work,
                          status == CUBLAS_STATUS_ALLOC_FAILED ? KILN_ERR_FULL : KILN_ERR_RUNTIME,
                          "cuBLASLt could not %s: %s", action, cublasLtGetStatusString(status));
}

static cudaDataType_t library_type(kiln_dtype dtype)
{
    static const cudaDataType_t types[] = {[KILN_FLOAT32] = CUDA_R_32F,
                                           [KILN_FLOAT16] = CUDA_R_16F,
                                           [KILN_BFLOAT16] = CUDA_R_16BF,
                                           [KILN_FLOAT64] = CUDA_R_64F,
                                           [KILN_INT8] = CUDA_R_8I,
                                           [KILN_INT32] = CUDA_R_32I,
                                           [KILN_FLOAT8_E4M3] = CUDA_R_8F_E4M3};
    return types[dtype];
}

/* The library checks the size of each attribute, so the caller names its type. */
#define SET_OPERATION(p, name, type, value)                                                        \
    check((p)->work,                                                                               \
          cublasLtMatmulDescSetAttribute(&(p)->operation, CUBLASLT_MATMUL_DESC_##name,             \
                                         &(type){value}, sizeof(type)),                            \
          "set " #name)
#define SET_LAYOUT(p, layout, name, type, value)                                                   \
    check((p)->work,                                                                               \
          cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_##name, &(type){value},  \
                                           sizeof(type)),                                          \
          "set " #name)
#define SET_PREFERENCE(p, preference, name, type, value)                                           \
    check((p)->work,                                                                               \
          cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_##name,            \
                                               &(type){value}, sizeof(type)),                      \
          "set " #name)

/* The library assumes 256 bytes unless it is told less. Each operand is told its own: no algorithm
 * takes an fp32 result that is only as aligned as an odd row of fp16. */
static uint32_t alignment_of(uintptr_t bytes)
{
    return 1U << __builtin_ctzl(bytes | 256);
}

/* Returns the matrix's alignment. */
static uint32_t describe_matrix(matmul *p, cublasLtMatrixLayout_t layout, kiln_dtype dtype,
                                const kiln_gemm_matrix *matrix, int64_t rows, int64_t columns)
{
    int64_t inner = matrix->transposed ? rows : columns;
    int64_t outer = matrix->transposed ? columns : rows;
    int64_t stride = matrix->stride ? matrix->stride : inner;
    check(p->work, cublasLtMatrixLayoutInit(layout, library_type(dtype), inner, outer, stride),
          "describe a matrix");
    if (p->gemm->batch > 1) {
        SET_LAYOUT(p, layout, BATCH_COUNT, int32_t, (int32_t)p->gemm->batch);
        SET_LAYOUT(p, layout, STRIDED_BATCH_OFFSET, int64_t, matrix->batch_stride);
        stride |= matrix->batch_stride;
    }
    return alignment_of((uintptr_t)matrix->data | stride * kiln_dtype_size(dtype));
}

static void describe_epilogue(matmul *p)
{
    const kiln_gemm *g = p->gemm;
    cublasLtEpilogue_t epilogue = g->bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    if (g->activation == KILN_ACTIVATION_RELU)
        epilogue = g->bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    else if (g->activation == KILN_ACTIVATION_GELU_TANH)
        epilogue = g->bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    SET_OPERATION(p, EPILOGUE, uint32_t, epilogue);
    if (g->bias)
        SET_OPERATION(p, BIAS_POINTER, const void *, g->bias);
}

static void describe_scales(matmul *p)
{
    const kiln_gemm *g = p->gemm;
    SET_OPERATION(p, A_SCALE_POINTER, const void *, g->w.scale);
    SET_OPERATION(p, B_SCALE_POINTER, const void *, g->x.scale);
    if (g->scaling == KILN_GEMM_SCALE_VECTOR) {
        SET_OPERATION(p, A_SCALE_MODE, int32_t, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
        SET_OPERATION(p, B_SCALE_MODE, int32_t, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    } else if (g->scaling == KILN_GEMM_SCALE_BLOCK) {
        SET_OPERATION(p, A_SCALE_MODE, int32_t, CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F);
        SET_OPERATION(p, B_SCALE_MODE, int32_t, CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
    }
}

static void describe(matmul *p)
{
    const kiln_gemm *g = p->gemm;
    cublasComputeType_t compute = g->dtype == KILN_INT8      ? CUBLAS_COMPUTE_32I
                                  : g->dtype == KILN_FLOAT64 ? CUBLAS_COMPUTE_64F
                                                             : CUBLAS_COMPUTE_32F;
    cudaDataType_t scalars = compute == CUBLAS_COMPUTE_32F ? CUDA_R_32F : library_type(g->y_dtype);
    check(p->work, cublasLtMatmulDescInit(&p->operation, compute, scalars), "describe a GEMM");
    SET_OPERATION(p, TRANSA, int32_t, g->w.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    SET_OPERATION(p, TRANSB, int32_t, g->x.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    describe_epilogue(p);
    if (g->x.scale)
        describe_scales(p);

    kiln_gemm_matrix y = {.data = g->y, .stride = g->y_stride, .batch_stride = g->y_batch_stride};
    p->w_alignment = describe_matrix(p, &p->w, g->dtype, &g->w, g->depth, g->columns);
    p->x_alignment = describe_matrix(p, &p->x, g->dtype, &g->x, g->rows, g->depth);
    p->y_alignment = describe_matrix(p, &p->y, g->y_dtype, &y, g->rows, g->columns);
    p->y_alignment = alignment_of(p->y_alignment | (uintptr_t)g->bias | (uintptr_t)g->addend);
}

static cublasStatus_t multiply(matmul *p, const cublasLtMatmulAlgo_t *algorithm)
{
    static const union {
        float fp32;
        int32_t int32;
        double fp64;
    } zero = {.fp64 = 0}, fp32_one = {.fp32 = 1}, int32_one = {.int32 = 1}, fp64_one = {.fp64 = 1};

    const kiln_gemm *g = p->gemm;
    const kiln_gpu *gpu = p->work->gpu;
    const void *one = g->dtype == KILN_INT8      ? &int32_one
                      : g->dtype == KILN_FLOAT64 ? &fp64_one
                                                 : &fp32_one;
    return cublasLtMatmul(gpu->cublas, &p->operation, one, g->w.data, &p->w, g->x.data, &p->x,
                          g->addend ? one : &zero, g->addend ? g->addend : g->y, &p->y, g->y, &p->y,
                          algorithm, gpu->workspace, gpu->workspace_bytes, gpu->stream);
}

static int find_candidates(matmul *p, cublasLtMatmulHeuristicResult_t *candidates, int capacity)
{
    const kiln_gpu *gpu = p->work->gpu;
    cublasLtMatmulPreferenceOpaque_t wanted;
    check(p->work, cublasLtMatmulPreferenceInit(&wanted), "describe preferences");
    SET_PREFERENCE(p, &wanted, MAX_WORKSPACE_BYTES, uint64_t, gpu->workspace_bytes);
    /* Otherwise partial sums may be added in the output's narrow type. */
    SET_PREFERENCE(p, &wanted, REDUCTION_SCHEME_MASK, uint32_t,
                   CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    SET_PREFERENCE(p, &wanted, MIN_ALIGNMENT_A_BYTES, uint32_t, p->w_alignment);
    SET_PREFERENCE(p, &wanted, MIN_ALIGNMENT_B_BYTES, uint32_t, p->x_alignment);
    SET_PREFERENCE(p, &wanted, MIN_ALIGNMENT_C_BYTES, uint32_t, p->y_alignment);
    SET_PREFERENCE(p, &wanted, MIN_ALIGNMENT_D_BYTES, uint32_t, p->y_alignment);

    int count = 0;
    cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(gpu->cublas, &p->operation, &p->w, &p->x, &p->y, &p->y,
                                       &wanted, capacity, candidates, &count);
    /* It reports a mode that the card lacks in either way. */
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE)
        return 0;
    return check(p->work, status, "list algorithms") ? count : 0;
}

/* Infinity for a candidate that does not run. */
static float time_ms(matmul *p, const cublasLtMatmulAlgo_t *algorithm, cudaEvent_t events[2])
{
    kiln_work *work = p->work;
    if (multiply(p, algorithm) != CUBLAS_STATUS_SUCCESS)
        return INFINITY;
    kiln_work_check(work, cudaEventRecord(events[0], work->stream), "record an event");
    for (int i = 0; i < kiln_tuning_repeats(work->tuning); i++)
        check(work, multiply(p, algorithm), "repeat a GEMM");
    kiln_work_check(work, cudaEventRecord(events[1], work->stream), "record an event");
    kiln_work_check(work, cudaEventSynchronize(events[1]), "time a GEMM");
    float elapsed_ms = INFINITY;
    kiln_work_check(work, cudaEventElapsedTime(&elapsed_ms, events[0], events[1]), "read a timer");
    return elapsed_ms;
}

static kiln_choice choose_fastest(matmul *p, const cublasLtMatmulHeuristicResult_t *candidates,
                                  int count)
{
    kiln_choice choice = {.state = KILN_CHOICE_UNSUPPORTED};
    cudaEvent_t events[2] = {NULL, NULL};
    for (int i = 0; i < 2; i++)
        kiln_work_check(p->work, cudaEventCreate(&events[i]), "create an event");
    float best_ms = INFINITY;
    for (int i = 0; i < count && kiln_work_ok(p->work); i++) {
        float elapsed_ms = time_ms(p, &candidates[i].algo, events);
        if (elapsed_ms < best_ms) {
            best_ms = elapsed_ms;
            choice = (kiln_choice){KILN_CHOICE_TIMED, candidates[i].algo};
        }
    }
    for (int i = 0; i < 2; i++)
        if (events[i])
            cudaEventDestroy(events[i]);
    return choice;
}

static kiln_choice choose(matmul *p)
{
    cublasLtMatmulHeuristicResult_t candidates[MAX_CANDIDATES];
    int count = find_candidates(p, candidates, MAX_CANDIDATES);
    if (count > 0 && kiln_tuning_repeats(p->work->tuning) > 0)
        return choose_fastest(p, candidates, count);
    for (int i = 0; i < count; i++)
        if (multiply(p, &candidates[i].algo) == CUBLAS_STATUS_SUCCESS)
            return (kiln_choice){KILN_CHOICE_HEURISTIC, candidates[i].algo};
    return (kiln_choice){.state = KILN_CHOICE_UNSUPPORTED};
}

/* The library's own check ignores alignment and how partial sums are added. */
static bool is_usable(matmul *p, const cublasLtMatmulAlgo_t *algorithm)
{
    const kiln_gpu *gpu = p->work->gpu;
    cublasLtMatmulHeuristicResult_t result;
    uint32_t scheme;
    size_t size_bytes;
    return cublasLtMatmulAlgoCheck(gpu->cublas, &p->operation, &p->w, &p->x, &p->y, &p->y,
                                   algorithm, &result) == CUBLAS_STATUS_SUCCESS &&
           result.workspaceSize <= gpu->workspace_bytes &&
           cublasLtMatmulAlgoConfigGetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME,
                                                &scheme, sizeof scheme,
                                                &size_bytes) == CUBLAS_STATUS_SUCCESS &&
           (scheme & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0 &&
           multiply(p, algorithm) == CUBLAS_STATUS_SUCCESS;
}

static kiln_choice *choice_for(const matmul *p)
{
    const kiln_gemm *g = p->gemm;
    const kiln_gpu *gpu = p->work->gpu;
    char key[768];
    snprintf(key, sizeof key,
             "%s sm_%d|cublasLt %zu|%s>%s|%" PRId64 "x%" PRId64 "x%" PRId64 "x%" PRId64
             "|x %c%" PRId64 ",%" PRId64 "|w %c%" PRId64 ",%" PRId64 "|y %" PRId64 ",%" PRId64
             "|%s%s%s|scales %d|align %u,%u,%u|workspace %zu",
             gpu->info.name, gpu->info.architecture, cublasLtGetVersion(),
             kiln_dtype_name(g->dtype), kiln_dtype_name(g->y_dtype), KILN_MAX(g->batch, 1), g->rows,
             g->columns, g->depth, g->x.transposed ? 'T' : 'N', g->x.stride, g->x.batch_stride,
             g->w.transposed ? 'T' : 'N', g->w.stride, g->w.batch_stride, g->y_stride,
             g->y_batch_stride, kiln_activation_names[g->activation], g->bias ? "+bias" : "",
             g->addend ? "+addend" : "", g->x.scale ? 1 + (int)g->scaling : 0, p->x_alignment,
             p->w_alignment, p->y_alignment, gpu->workspace_bytes);
    return kiln_tuning_choice(p->work->tuning, key);
}

static uint32_t setting_of(const cublasLtMatmulAlgo_t *algorithm,
                           cublasLtMatmulAlgoConfigAttributes_t attribute)
{
    uint32_t value = 0;
    size_t size_bytes;
    cublasLtMatmulAlgoConfigGetAttribute(algorithm, attribute, &value, sizeof value, &size_bytes);
    return value;
}

/* Ends what kiln_profile_start began. */
static void add_to_profile(const matmul *p, const kiln_choice *choice)
{
    const kiln_gemm *g = p->gemm;
    char name[160], path[96] = "refused by cuBLASLt";
    snprintf(name, sizeof name,
             "GEMM %s>%s %" PRId64 "x%" PRId64 "x%" PRId64 "x%" PRId64 "%s%s%s%s",
             kiln_dtype_name(g->dtype), kiln_dtype_name(g->y_dtype), KILN_MAX(g->batch, 1), g->rows,
             g->columns, g->depth, g->bias ? " bias" : "", g->addend ? " residual" : "",
             g->activation ? " " : "", g->activation ? kiln_activation_names[g->activation] : "");
    const cublasLtMatmulAlgo_t *a = &choice->algorithm;
    if (choice->state != KILN_CHOICE_UNSUPPORTED)
        snprintf(path, sizeof path, "cuBLASLt algorithm %u, tile %u, stages %u, split-K %u",
                 setting_of(a, CUBLASLT_ALGO_CONFIG_ID),
                 setting_of(a, CUBLASLT_ALGO_CONFIG_TILE_ID),
                 setting_of(a, CUBLASLT_ALGO_CONFIG_STAGES_ID),
                 setting_of(a, CUBLASLT_ALGO_CONFIG_SPLITK_NUM));
    kiln_profile_stop(p->work, name, path);
}

/* To check or choose an algorithm is to run it, so only a known choice needs a run of its own. */
static bool try_part(kiln_work *work, const kiln_gemm *gemm)
{
    matmul p = {.work = work, .gemm = gemm};
    describe(&p);
    if (!kiln_work_ok(work))
        return true;

    kiln_choice *choice = choice_for(&p);
    kiln_profile_start(work);
    if (choice->state == KILN_CHOICE_SUGGESTED && is_usable(&p, &choice->algorithm)) {
        choice->state = KILN_CHOICE_CONFIRMED;
    } else if (choice->state == KILN_CHOICE_SUGGESTED || choice->state == KILN_CHOICE_UNKNOWN) {
        kiln_choice chosen = choose(&p);
        if (kiln_work_ok(work))
            *choice = chosen;
        /* The last candidate timed left its own rounding in y. */
        if (choice->state == KILN_CHOICE_TIMED)
            check(work, multiply(&p, &choice->algorithm), "multiply");
    } else if (choice->state != KILN_CHOICE_UNSUPPORTED) {
        check(work, multiply(&p, &choice->algorithm), "multiply");
    }
    if (work->profile)
        add_to_profile(&p, choice);
    bool has_run = choice->state != KILN_CHOICE_UNSUPPORTED;
    work->gemms.on_library += has_run;
    work->gemms.library_dtypes |= (uint32_t)has_run << gemm->dtype;
    return has_run;
}

bool kiln_gemm_try(kiln_work *work, const kiln_gemm *gemm)
{
    if (!kiln_work_ok(work) || gemm->rows == 0 || gemm->columns == 0)
        return true;
    return gemm->depth > 0 && try_part(work, gemm);
}

static void *advance(const void *data, kiln_dtype dtype, int64_t count)
{
    return data ? (char *)data + count * (int64_t)kiln_dtype_size(dtype) : NULL;
}

/* From `row` of matrix `entry` on. Only int8, whose x is never transposed, is cut between rows. */
static kiln_gemm part_of(const kiln_gemm *g, int64_t entry, int64_t row)
{
    kiln_gemm part = *g;
    int64_t x_start = entry * g->x.batch_stride + row * (g->x.stride ? g->x.stride : g->depth);
    int64_t y_start = entry * g->y_batch_stride + row * (g->y_stride ? g->y_stride : g->columns);
    part.x.data = advance(g->x.data, g->dtype, x_start);
    part.w.data = advance(g->w.data, g->dtype, entry * g->w.batch_stride);
    part.y = advance(g->y, g->y_dtype, y_start);
    return part;
}

void kiln_gemm_run(kiln_work *work, const kiln_gemm *gemm)
{
    assert(gemm->dtype != KILN_FLOAT8_E4M3 && !gemm->addend && !gemm->bias && !gemm->activation);
    int64_t batch = KILN_MAX(gemm->batch, 1);
    int64_t batch_step = gemm->dtype == KILN_INT8 ? 1 : MAX_BATCH;
    int64_t row_step = gemm->dtype == KILN_INT8 ? MAX_INT8_ROWS : gemm->rows;
    for (int64_t entry = 0; entry < batch; entry += batch_step) {
        for (int64_t row = 0; row < gemm->rows; row += row_step) {
            kiln_gemm part = part_of(gemm, entry, row);
            part.batch = KILN_MIN(batch_step, batch - entry);
            part.rows = KILN_MIN(row_step, gemm->rows - row);
            if (kiln_gemm_try(work, &part))
                continue;
            kiln_device_gemm(work, &part);
            work->gemms.on_fallback++;
            work->slow_path = "cuBLASLt has no algorithm for a GEMM: a plain kernel does it";
        }
    }
}
