/* BERT-base's 48 int8 products on one thread, as a share of what the instructions that they use
 * reach in registers. Quantising, bias, GELU and residual count as the products' time, and the 85
 * MB of weights come from memory, as in a real run. A second table has the products alone, from
 * rows that are quantised already to scaled fp32.
 *
 * usage: gemm_bench ROWS...     KILN_CPU_ISA chooses the instruction set. */
#include <stdio.h>

#include "common/clock.h"
#include "common/random.h"
#include "kernels/cpu/kernels.h"

enum { WIDTH = 768, HIDDEN = 3072, LAYERS = 12, ROUNDS = 7, CEILING_STEPS = 100000 };

static const struct {
    int64_t depth, columns;
    kiln_activation activation;
    bool has_residual;
    float spread; /* Of the codes, as in bert-base-uncased. It decides how they are grouped. */
} kinds[] = {
    {WIDTH, 3 * WIDTH, KILN_ACTIVATION_NONE, false, 18},
    {WIDTH, WIDTH, KILN_ACTIVATION_NONE, true, 17},
    {WIDTH, HIDDEN, KILN_ACTIVATION_GELU, false, 18},
    {HIDDEN, WIDTH, KILN_ACTIVATION_NONE, true, 11.5F},
};
enum { KINDS = KILN_COUNT(kinds) };

static double cpu_seconds(void)
{
    return (double)kiln_clock_ns(CLOCK_THREAD_CPUTIME_ID) * 1e-9;
}

#if defined(__x86_64__)
/* Twelve independent sums, in registers 0 to 11 of the kind R: "ymm" or "zmm". */
#define TWELVE(body) ".irp sum,0,1,2,3,4,5,6,7,8,9,10,11\n" body ".endr\n"
#define WIDENED(R, group)                                                                          \
    TWELVE("vpmaddubsw %%" R "14, %%" R "15, %%" R "12\n"                                          \
           ".rept " #group " - 1\n"                                                                \
           "vpmaddubsw %%" R "14, %%" R "15, %%" R "13\n"                                          \
           "vpaddw %%" R "13, %%" R "12, %%" R "12\n"                                              \
           ".endr\n"                                                                               \
           "vpmaddwd %%" R "15, %%" R "12, %%" R "12\n"                                            \
           "vpaddd %%" R "12, %%" R "\\sum, %%" R "\\sum\n")
#define DOT(prefix, R) TWELVE(prefix "vpdpbusd %%" R "14, %%" R "15, %%" R "\\sum\n")
#define SPIN(name, body)                                                                           \
    static void name(void)                                                                         \
    {                                                                                              \
        long steps = CEILING_STEPS;                                                                \
        __asm__ volatile("1:\n" body "dec %0\njnz 1b\nvzeroupper"                                  \
                         : "+r"(steps)                                                             \
                         :                                                                         \
                         : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                           "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "cc");                      \
    }
SPIN(avx2_1, WIDENED("ymm", 1))
SPIN(avx2_2, WIDENED("ymm", 2))
SPIN(avx2_4, WIDENED("ymm", 4))
SPIN(avx512_1, WIDENED("zmm", 1))
SPIN(avx512_2, WIDENED("zmm", 2))
SPIN(avx512_4, WIDENED("zmm", 4))
SPIN(avx_vnni, DOT("%{vex%} ", "ymm"))
SPIN(avx512_vnni, DOT("", "zmm"))
#endif

static const struct {
    const kiln_int8_loops *loops;
    void (*by_group[KILN_MAX_GROUP + 1])(void);
} ceilings[] = {
#if defined(__x86_64__)
    {&kiln_avx2_int8, {[1] = avx2_1, [2] = avx2_2, [4] = avx2_4}},
    {&kiln_avx512_int8, {[1] = avx512_1, [2] = avx512_2, [4] = avx512_4}},
    {&kiln_avx_vnni_int8, {[1] = avx_vnni}},
    {&kiln_avx512_vnni_int8, {[1] = avx512_vnni}},
#endif
    {NULL, {NULL}},
};

/* The seconds that `multiply_adds` would take at the ceiling, or NaN if none is known. */
static double seconds_at_ceiling(const kiln_cpu_isa *isa, const kiln_packed_weights *weights,
                                 double multiply_adds)
{
    for (size_t i = 0; ceilings[i].loops; i++) {
        if (ceilings[i].loops != isa->int8)
            continue;
        double start = cpu_seconds();
        ceilings[i].by_group[weights->group]();
        double done = 12.0 * CEILING_STEPS * weights->group * 4 * (double)weights->lanes;
        return (cpu_seconds() - start) * multiply_adds / done;
    }
    return NAN;
}

static float *gaussian(kiln_random *random, size_t count)
{
    float *values = kiln_alloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)kiln_random_normal(random);
    return values;
}

static int8_t *narrow_weight(kiln_random *random, size_t count, float spread)
{
    int8_t *weight = kiln_alloc(count, 1);
    for (size_t i = 0; i < count; i++)
        weight[i] =
            (int8_t)fmin(fmax(rint(spread * kiln_random_normal(random)), -KILN_REDUCED_RANGE_MAX),
                         KILN_REDUCED_RANGE_MAX);
    return weight;
}

typedef struct {
    kiln_cpu_session *session;
    kiln_packed_weights weights[LAYERS][KINDS];
} encoder;

static bool pack_all(encoder *e)
{
    kiln_random random = {1};
    double seconds = 0;
    bool ok = true;
    for (size_t kind = 0; kind < KINDS; kind++) {
        size_t depth = (size_t)kinds[kind].depth, columns = (size_t)kinds[kind].columns;
        int8_t *weight = narrow_weight(&random, depth * columns, kinds[kind].spread);
        double start = cpu_seconds();
        for (size_t layer = 0; layer < LAYERS; layer++)
            ok = ok && e->session->isa->int8->pack(weight, depth, columns, &e->session->slabs,
                                                   &e->weights[layer][kind]);
        seconds += cpu_seconds() - start;
        free(weight);
    }
    printf("%s; packing took %.0f ms\n", e->session->isa->name, seconds * 1e3);
    return ok;
}

/* NaN if it failed. */
static double time_gemm(encoder *e, size_t layer, size_t kind, int64_t rows, bool is_alone,
                        float *x, float *y)
{
    int64_t depth = kinds[kind].depth, columns = kinds[kind].columns;
    kiln_op_spec spec = {.family = KILN_FAMILY_QUANT_LINEAR,
                         .linear = {.dtype = KILN_FLOAT32,
                                    .weight_dtype = KILN_INT8,
                                    .activation = kinds[kind].activation,
                                    .has_bias = true,
                                    .has_residual = kinds[kind].has_residual,
                                    .scaling = KILN_SCALING_ROW}};
    kiln_tensor inputs[KILN_LINEAR_INPUT_COUNT] = {
        [KILN_LINEAR_X] = {KILN_FLOAT32, 2, {rows, depth}, x},
        [KILN_LINEAR_WEIGHT] = {KILN_INT8, 2, {depth, columns}, NULL},
        [KILN_LINEAR_WEIGHT_SCALE] = {KILN_FLOAT32, 1, {columns}, x},
        [KILN_LINEAR_BIAS] = {KILN_FLOAT32, 1, {columns}, x},
    };
    if (is_alone) {
        spec.linear = (kiln_linear_spec){KILN_FLOAT32, KILN_INT8, .has_bias = true,
                                         .scaling = KILN_SCALING_GIVEN};
        inputs[KILN_LINEAR_X].dtype = KILN_UINT8;
        inputs[KILN_LINEAR_X_SCALE] = (kiln_tensor){KILN_FLOAT32, 2, {rows, 1}, x};
    }
    kiln_tensor output = {KILN_FLOAT32, 2, {rows, columns}, y};
    if (spec.linear.has_residual)
        inputs[KILN_LINEAR_RESIDUAL] = (kiln_tensor){KILN_FLOAT32, 2, {rows, columns}, x};
    kiln_call call = {&spec,           inputs, &output, e->session, &e->weights[layer][kind],
                      kiln_serial_for, NULL,   NULL};
    kiln_error err;
    double start = cpu_seconds();
    return kiln_cpu_quant_linear.run(&call, &err) == KILN_OK ? cpu_seconds() - start : NAN;
}

/* Each product counts at its fastest round, and so does its ceiling, measured beside it. */
static void measure(encoder *e, int64_t rows, bool is_alone)
{
    kiln_random random = {2};
    float *x = gaussian(&random, (size_t)rows * HIDDEN);
    float *y = aligned_alloc(KILN_CACHE_LINE_BYTES, (size_t)rows * HIDDEN * sizeof *y);
    double best[KINDS], ideal[KINDS], work[KINDS];
    for (size_t kind = 0; kind < KINDS; kind++) {
        best[kind] = ideal[kind] = NAN;
        work[kind] = (double)(rows * kinds[kind].depth * kinds[kind].columns);
    }
    for (int round = 0; round < ROUNDS && y; round++) {
        for (size_t i = 0; i < LAYERS * KINDS; i++)
            best[i % KINDS] =
                fmin(best[i % KINDS], time_gemm(e, i / KINDS, i % KINDS, rows, is_alone, x, y));
        for (size_t kind = 0; kind < KINDS; kind++)
            ideal[kind] = fmin(
                ideal[kind], seconds_at_ceiling(e->session->isa, &e->weights[0][kind], work[kind]));
    }

    double all_best = 0, all_ideal = 0, all_work = 0;
    for (size_t kind = 0; kind < KINDS; kind++) {
        const kiln_packed_weights *w = &e->weights[0][kind];
        printf("%5ld %5ld %7ld %5d %6.1f%% %7.1f %7.1f %5.0f%%\n", (long)rows,
               (long)kinds[kind].depth, (long)kinds[kind].columns, w->group,
               100.0 * (double)(w->extra_count * w->lanes) / (double)(w->quads * w->columns),
               work[kind] / best[kind] * 1e-9, work[kind] / ideal[kind] * 1e-9,
               100 * ideal[kind] / best[kind]);
        all_best += best[kind];
        all_ideal += ideal[kind];
        all_work += work[kind];
    }
    printf("%5ld all 48 in %8.2f ms      %7.1f %7.1f %5.0f%%\n", (long)rows,
           all_best * LAYERS * 1e3, all_work / all_best * 1e-9, all_work / all_ideal * 1e-9,
           100 * all_ideal / all_best);
    free(x);
    free(y);
}

int main(int count, char **arguments)
{
    const kiln_cpu_isa *isa;
    kiln_error err;
    if (kiln_cpu_isa_select(kiln_cpu_features(), getenv("KILN_CPU_ISA"), &isa, &err) != KILN_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 2;
    }
    static encoder e;
    e.session = kiln_cpu_session_create(isa);
    if (!e.session || !pack_all(&e)) {
        fprintf(stderr, "out of memory\n");
        return 3;
    }
    for (int is_alone = 0; is_alone <= 1; is_alone++) {
        printf("\n%s\n", is_alone ? "the products alone" : "with quantising, GELU and residual");
        printf(" rows depth columns group  extras   GMA/s ceiling  share\n");
        for (int i = 1; i < count; i++) {
            long rows = strtol(arguments[i], NULL, 10);
            if (rows < 1 || rows > 1 << 16) {
                fprintf(stderr, "'%s' is not a number of rows from 1 to 65536\n", arguments[i]);
                return 2;
            }
            measure(&e, rows, is_alone);
        }
    }
    return 0;
}
