/* cuBLASLt's product and heuristics. The descriptors are the real library's, which makes them
 * without a card and checks next to nothing; this reads them back and applies the rules of NVIDIA's
 * cuBLAS guide and release notes. All matrices here are column-major, as they are there. */
#include <math.h>
#include <stdio.h>

#include <cublasLt.h>

#include "common/memory.h"
#include "common/tensor.h"
#include "cuda/emulator/emulator.h"

typedef struct {
    kiln_dtype dtype;
    uint64_t rows, columns;
    int64_t ld, batch_stride;
    int32_t batch, order;
    bool transposed;
} matrix;

typedef struct {
    matrix a, b, c, d;
    uint64_t m, n, k;
    int32_t compute, scale_type, a_mode, b_mode;
    uint32_t epilogue;
    const float *a_scale, *b_scale, *d_scale;
    const void *bias;
} problem;

/* The algorithm's first word. Its second is its number, and its third the least alignment that it
 * assumes of an operand. */
static const uint64_t ALGORITHM_MARK = 0x656d756c61746564;

static void expect_success(cublasStatus_t status)
{
    if (status != CUBLAS_STATUS_SUCCESS)
        emulator_abort("cuBLASLt cannot read one of its descriptors");
}

#define READ(getter, from, name, to)                                                               \
    expect_success(getter(from, name, &(to), sizeof(to), &(size_t){0}))
#define READ_LAYOUT(layout, name, to)                                                              \
    READ(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_##name, to)
#define READ_OPERATION(operation, name, to)                                                        \
    READ(cublasLtMatmulDescGetAttribute, operation, CUBLASLT_MATMUL_DESC_##name, to)
#define READ_PREFERENCE(preference, name, to)                                                      \
    READ(cublasLtMatmulPreferenceGetAttribute, preference, CUBLASLT_MATMUL_PREF_##name, to)

static kiln_dtype dtype_of(uint32_t type)
{
    static const kiln_dtype dtypes[] = {[CUDA_R_32F] = KILN_FLOAT32,
                                        [CUDA_R_16F] = KILN_FLOAT16,
                                        [CUDA_R_16BF] = KILN_BFLOAT16,
                                        [CUDA_R_64F] = KILN_FLOAT64,
                                        [CUDA_R_8I] = KILN_INT8,
                                        [CUDA_R_32I] = KILN_INT32,
                                        [CUDA_R_8F_E4M3] = KILN_FLOAT8_E4M3};
    return type < KILN_COUNT(dtypes) ? dtypes[type] : KILN_DTYPE_UNKNOWN;
}

static matrix read_matrix(cublasLtMatrixLayout_t layout, int32_t operation)
{
    matrix read = {.transposed = operation != CUBLAS_OP_N};
    uint32_t type;
    READ_LAYOUT(layout, TYPE, type);
    READ_LAYOUT(layout, ORDER, read.order);
    READ_LAYOUT(layout, ROWS, read.rows);
    READ_LAYOUT(layout, COLS, read.columns);
    READ_LAYOUT(layout, LD, read.ld);
    READ_LAYOUT(layout, BATCH_COUNT, read.batch);
    READ_LAYOUT(layout, STRIDED_BATCH_OFFSET, read.batch_stride);
    read.dtype = dtype_of(type);
    return read;
}

static problem read_problem(cublasLtMatmulDesc_t operation, const cublasLtMatrixLayout_t layouts[4])
{
    problem p;
    int32_t a_operation, b_operation;
    READ_OPERATION(operation, TRANSA, a_operation);
    READ_OPERATION(operation, TRANSB, b_operation);
    READ_OPERATION(operation, COMPUTE_TYPE, p.compute);
    READ_OPERATION(operation, SCALE_TYPE, p.scale_type);
    READ_OPERATION(operation, EPILOGUE, p.epilogue);
    READ_OPERATION(operation, BIAS_POINTER, p.bias);
    READ_OPERATION(operation, A_SCALE_POINTER, p.a_scale);
    READ_OPERATION(operation, B_SCALE_POINTER, p.b_scale);
    READ_OPERATION(operation, D_SCALE_POINTER, p.d_scale);
    READ_OPERATION(operation, A_SCALE_MODE, p.a_mode);
    READ_OPERATION(operation, B_SCALE_MODE, p.b_mode);
    p.a = read_matrix(layouts[0], a_operation);
    p.b = read_matrix(layouts[1], b_operation);
    p.c = read_matrix(layouts[2], CUBLAS_OP_N);
    p.d = read_matrix(layouts[3], CUBLAS_OP_N);
    p.m = p.d.rows;
    p.n = p.d.columns;
    p.k = p.a.transposed ? p.a.rows : p.a.columns;
    return p;
}

static bool fits(const matrix *x, uint64_t rows, uint64_t columns, int32_t batch)
{
    return x->order == CUBLASLT_ORDER_COL && x->ld >= (int64_t)x->rows && x->batch == batch &&
           x->rows == (x->transposed ? columns : rows) &&
           x->columns == (x->transposed ? rows : columns) && rows > 0 && columns > 0;
}

static bool is_consistent(const problem *p)
{
    int32_t batch = p->d.batch;
    return fits(&p->a, p->m, p->k, batch) && fits(&p->b, p->k, p->n, batch) &&
           fits(&p->c, p->m, p->n, batch) && fits(&p->d, p->m, p->n, batch) &&
           p->a.dtype == p->b.dtype && p->c.dtype == p->d.dtype && !p->d_scale &&
           (p->bias || !(p->epilogue & CUBLASLT_EPILOGUE_BIAS));
}

static bool is_tn(const problem *p)
{
    return p->a.transposed && !p->b.transposed;
}

/* What the documentation says may be refused, is. */
static bool int8_is_supported(const problem *p, uint32_t alignment)
{
    return p->compute == CUBLAS_COMPUTE_32I && p->scale_type == CUDA_R_32I &&
           p->d.dtype == KILN_INT32 && p->epilogue == CUBLASLT_EPILOGUE_DEFAULT && is_tn(p) &&
           (p->m | p->k | p->a.ld | p->b.ld | p->d.ld | alignment) % 4 == 0 && p->n <= 65536 &&
           p->d.batch == 1;
}

static bool fp8_is_supported(const problem *p, uint32_t alignment)
{
    uint64_t size = kiln_dtype_size(p->d.dtype);
    if (emulated_architecture() < 89 || !is_tn(p) ||
        (p->k | p->a.ld | p->b.ld | p->m * size | p->d.ld * size | alignment) % 16 != 0 ||
        ((uintptr_t)p->a_scale | (uintptr_t)p->b_scale) % 16 != 0)
        return false;
    if (p->a_mode == CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F)
        return p->b_mode == p->a_mode;
    if (emulated_architecture() != 90 ||
        (p->epilogue != CUBLASLT_EPILOGUE_DEFAULT && p->epilogue != CUBLASLT_EPILOGUE_BIAS))
        return false;
    if (p->a_mode == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F)
        return p->b_mode == p->a_mode;
    return p->a_mode == CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F &&
           p->b_mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F && (p->m | p->n) % 4 == 0;
}

static bool is_supported(const problem *p, uint32_t alignment)
{
    kiln_dtype in = p->a.dtype, out = p->d.dtype;
    if (in != KILN_FLOAT8_E4M3 && (p->a_scale || p->b_scale))
        return false;
    if (in == KILN_INT8)
        return int8_is_supported(p, alignment);
    if (in == KILN_FLOAT64)
        return p->compute == CUBLAS_COMPUTE_64F && p->scale_type == CUDA_R_64F && out == in &&
               p->epilogue == CUBLASLT_EPILOGUE_DEFAULT;
    if (p->compute != CUBLAS_COMPUTE_32F || p->scale_type != CUDA_R_32F)
        return false;
    if (in == KILN_FLOAT8_E4M3)
        return (out == KILN_FLOAT32 || out == KILN_FLOAT16 || out == KILN_BFLOAT16) &&
               fp8_is_supported(p, alignment);
    return kiln_dtype_is_float(in) && (out == in || out == KILN_FLOAT32);
}

static cublasStatus_t judge(const problem *p, uint32_t alignment)
{
    return !is_consistent(p)             ? CUBLAS_STATUS_INVALID_VALUE
           : !is_supported(p, alignment) ? CUBLAS_STATUS_NOT_SUPPORTED
                                         : CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t judge_algorithm(const problem *p, const cublasLtMatmulAlgo_t *algo)
{
    if (algo->data[0] != ALGORITHM_MARK || algo->data[1] >= EMULATED_ALGORITHMS)
        return CUBLAS_STATUS_INVALID_VALUE;
    return judge(p, (uint32_t)algo->data[2]);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    *lightHandle = kiln_alloc(1, 1);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle)
{
    free(lightHandle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount)
{
    (void)lightHandle;
    problem p = read_problem(operationDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc});
    uint32_t a, b, d, schemes;
    READ_PREFERENCE(preference, MIN_ALIGNMENT_A_BYTES, a);
    READ_PREFERENCE(preference, MIN_ALIGNMENT_B_BYTES, b);
    READ_PREFERENCE(preference, MIN_ALIGNMENT_D_BYTES, d);
    READ_PREFERENCE(preference, REDUCTION_SCHEME_MASK, schemes);
    if (schemes & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
        emulator_abort("the heuristics were allowed to add partial sums in the output's type");

    uint32_t alignment = KILN_MIN(a, KILN_MIN(b, d));
    cublasStatus_t status = judge(&p, alignment);
    if (status == CUBLAS_STATUS_INVALID_VALUE)
        emulator_abort("a product's descriptors contradict one another");
    if (KILN_MIN(a, b) < kiln_dtype_size(p.a.dtype) || d < kiln_dtype_size(p.d.dtype))
        emulator_abort("no algorithm takes an operand that is less aligned than its elements");
    if (kiln_emulated.has_no_algorithms)
        status = CUBLAS_STATUS_NOT_SUPPORTED;
    *returnAlgoCount = status ? 0 : KILN_MIN(requestedAlgoCount, EMULATED_ALGORITHMS);
    for (int i = 0; i < *returnAlgoCount; i++)
        heuristicResultsArray[i] =
            (cublasLtMatmulHeuristicResult_t){.algo.data = {ALGORITHM_MARK, i, alignment}};
    return status;
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t lightHandle,
                                       cublasLtMatmulDesc_t operationDesc,
                                       cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                       cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                       const cublasLtMatmulAlgo_t *algo,
                                       cublasLtMatmulHeuristicResult_t *result)
{
    (void)lightHandle;
    problem p = read_problem(operationDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc});
    *result = (cublasLtMatmulHeuristicResult_t){0};
    return judge_algorithm(&p, algo);
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr,
                                                    void *buf, size_t sizeInBytes,
                                                    size_t *sizeWritten)
{
    if (sizeInBytes != sizeof(uint32_t))
        return CUBLAS_STATUS_INVALID_VALUE;
    *(uint32_t *)buf = attr == CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME ? (uint32_t)algo->data[3]
                       : attr == CUBLASLT_ALGO_CONFIG_ID             ? (uint32_t)algo->data[1]
                                                                     : 0;
    *sizeWritten = sizeInBytes;
    return CUBLAS_STATUS_SUCCESS;
}

static kiln_tensor device_array(const void *data, kiln_dtype dtype, uint64_t count)
{
    if (!emulator_owns(data, count * kiln_dtype_size(dtype)))
        emulator_abort("an operand of a product does not lie in one device allocation");
    return (kiln_tensor){.dtype = dtype, .data = (void *)data};
}

static kiln_tensor device_matrix(const void *data, const matrix *x)
{
    return device_array(data, x->dtype,
                        (x->batch - 1) * x->batch_stride + (x->columns - 1) * x->ld + x->rows);
}

/* The scale of the `line`th of an operand's `lines` rows (A) or columns (B), at depth `k`. */
static double scale_at(const problem *p, const float *scales, int32_t mode, uint64_t lines,
                       uint64_t line, uint64_t k)
{
    uint64_t index = 0;
    if (mode == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F)
        index = line;
    else if (mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F)
        index = k / 128 * lines + line;
    else if (mode == CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F)
        index = line / 128 * KILN_ROUND_UP(KILN_CEIL_DIV(p->k, 128), 4) + k / 128;
    return scales ? scales[index] : 1;
}

/* One operand as [lines, k], scaled. Free it. */
static double *widen(const problem *p, bool is_a, const void *data, int32_t entry)
{
    const matrix *x = is_a ? &p->a : &p->b;
    const float *scales = is_a ? p->a_scale : p->b_scale;
    uint64_t lines = is_a ? p->m : p->n;
    kiln_tensor stored = device_matrix(data, x);
    if (scales)
        device_array(scales, KILN_FLOAT32, 1);
    double *values = kiln_alloc(lines * p->k, sizeof *values);
    for (uint64_t line = 0; line < lines; line++) {
        for (uint64_t k = 0; k < p->k; k++) {
            uint64_t index = x->transposed == is_a ? line * x->ld + k : k * x->ld + line;
            values[line * p->k + k] =
                kiln_tensor_get(&stored, entry * x->batch_stride + index) *
                scale_at(p, scales, is_a ? p->a_mode : p->b_mode, lines, line, k);
        }
    }
    return values;
}

static double finish(const problem *p, const kiln_tensor *bias, uint64_t row, double x)
{
    if (p->epilogue & CUBLASLT_EPILOGUE_BIAS)
        x += kiln_tensor_get(bias, row);
    /* The library may use tanh.approx, whose relative error PTX bounds by 2⁻¹¹. */
    if (p->epilogue & CUBLASLT_EPILOGUE_GELU)
        return 0.5 * x * (1 + (1 - 0x1p-11) * tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x)));
    if (p->d.dtype == KILN_INT32 && fabs(x) > INT32_MAX)
        emulator_abort("an int8 product overflows");
    return (p->epilogue & CUBLASLT_EPILOGUE_RELU) && x < 0 ? 0 : x;
}

/* fp8 tensor cores line up each 32 terms with the largest and cut them to 14 bits, and the library
 * moves the sum to fp32 after each 128. */
static float sum_fp8_run(const double *a, const double *b, uint64_t count)
{
    double sum = 0;
    for (uint64_t first = 0; first < count; first += 32) {
        uint64_t end = KILN_MIN(first + 32, count);
        double largest = fabs(sum);
        for (uint64_t k = first; k < end; k++)
            largest = fmax(largest, fabs(a[k] * b[k]));
        double unit = largest > 0 && isfinite(largest) ? ldexp(1, ilogb(largest) - 13) : 1;
        double units = trunc(sum / unit);
        for (uint64_t k = first; k < end; k++)
            units += trunc(a[k] * b[k] / unit);
        sum = units * unit;
    }
    return (float)sum;
}

/* No more exactly than a card does, so that a tolerance which holds here holds there. */
static double sum_products(const problem *p, const double *a, const double *b)
{
    bool is_fp8 = p->a.dtype == KILN_FLOAT8_E4M3;
    double sum = kiln_emulated.has_wrong_gemms ? 1 : 0;
    for (uint64_t k = 0; k < p->k; k += is_fp8 ? 128 : 1) {
        sum += is_fp8 ? sum_fp8_run(a + k, b + k, KILN_MIN(p->k - k, 128)) : a[k] * b[k];
        sum = p->compute == CUBLAS_COMPUTE_32F ? (float)sum : sum;
    }
    return sum;
}

static void multiply(const problem *p, double alpha, double beta, const void *const operands[4])
{
    kiln_tensor c = device_matrix(operands[2], &p->c), d = device_matrix(operands[3], &p->d);
    bool bias_is_bf16 = p->a.dtype == KILN_FLOAT8_E4M3 && d.dtype == KILN_FLOAT32;
    kiln_tensor bias = {0};
    if (p->epilogue & CUBLASLT_EPILOGUE_BIAS)
        bias = device_array(p->bias, bias_is_bf16 ? KILN_BFLOAT16 : d.dtype, p->m);
    for (int32_t entry = 0; entry < p->d.batch; entry++) {
        double *a = widen(p, true, operands[0], entry), *b = widen(p, false, operands[1], entry);
        for (uint64_t column = 0; column < p->n; column++) {
            for (uint64_t row = 0; row < p->m; row++) {
                double sum = alpha * sum_products(p, a + row * p->k, b + column * p->k);
                if (beta != 0)
                    sum += beta *
                           kiln_tensor_get(&c, entry * p->c.batch_stride + column * p->c.ld + row);
                kiln_tensor_set(&d, entry * p->d.batch_stride + column * p->d.ld + row,
                                finish(p, &bias, row, sum));
            }
        }
        free(a);
        free(b);
    }
}

static double read_scalar(const problem *p, const void *address)
{
    double value =
        kiln_tensor_get(&(kiln_tensor){dtype_of(p->scale_type), .data = (void *)address}, 0);
    if (p->scale_type == CUDA_R_32I && value != 0 && value != 1)
        emulator_abort("alpha and beta of an int32 product must be 0 or 1");
    return value;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream)
{
    (void)lightHandle, (void)stream;
    problem p = read_problem(computeDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc});
    cublasStatus_t status = judge_algorithm(&p, algo);
    if (status != CUBLAS_STATUS_SUCCESS || algo->data[1] == EMULATED_BROKEN)
        return status ? status : CUBLAS_STATUS_NOT_SUPPORTED;
    if (((uintptr_t)A | (uintptr_t)B | (uintptr_t)C | (uintptr_t)D) % algo->data[2])
        emulator_abort("an operand is less aligned than the algorithm was told");

    emulator_enter();
    if ((uintptr_t)workspace % 256 || !emulator_owns(workspace, workspaceSizeInBytes))
        emulator_abort("the workspace is misaligned, or is not device memory");
    multiply(&p, read_scalar(&p, alpha), read_scalar(&p, beta), (const void *[]){A, B, C, D});
    kiln_emulated.gemms++;
    kiln_emulated.wide_gemms += kiln_dtype_size(p.d.dtype) >= sizeof(float);
    kiln_emulated.last_algorithm = (int64_t)algo->data[1];
    kiln_emulated.clock_us += algo->data[1] == EMULATED_FASTEST ? 10 : 20;
    emulator_leave();
    return CUBLAS_STATUS_SUCCESS;
}
