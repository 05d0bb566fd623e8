/* For a real card. `check [ROUNDS]` runs the kernel tests; `stack` times stack_transpose_quant
 * against a copy, and prints one line of JSON. Exits with 77, which CTest shows as a skip, without
 * a card. */
#include <stdio.h>

#include <cuda_runtime_api.h>

#include "common/random.h"
#include "kernels/cuda/check/check.h"
#include "kernels/cuda/device/kernels.h"
#include "kernels/cuda/runtime/gpu.h"

enum { SKIPPED = 77, COUNT = 8, ROWS = 7168, COLUMNS = 2048, WARM_UPS = 3, RUNS = 25, ROUNDS = 30 };

typedef struct {
    kiln_work work;
    kiln_stack stack;
    uint8_t *input, *output;
    float *scales;
    size_t input_bytes;
} bench;

static void copy(bench *b)
{
    kiln_work_copy(&b->work, b->output, b->input, b->input_bytes);
}

static void quantise(bench *b)
{
    kiln_device_stack_quant(&b->work, &b->stack, true, b->output, b->scales);
}

static double seconds_a_run(bench *b, void (*run)(bench *))
{
    cudaEvent_t events[2] = {NULL, NULL};
    for (int i = 0; i < 2; i++) {
        kiln_work_check(&b->work, cudaEventCreate(&events[i]), "create an event");
        for (int repeat = 0; repeat < (i ? RUNS : WARM_UPS); repeat++)
            run(b);
        kiln_work_check(&b->work, cudaEventRecord(events[i], b->work.stream), "record an event");
    }
    float elapsed_ms = 0;
    kiln_work_check(&b->work, cudaEventSynchronize(events[1]), "wait for an event");
    kiln_work_check(&b->work, cudaEventElapsedTime(&elapsed_ms, events[0], events[1]),
                    "read a timer");
    cudaEventDestroy(events[0]);
    cudaEventDestroy(events[1]);
    return elapsed_ms / 1e3 / RUNS;
}

static kiln_status time_stack(kiln_gpu *gpu, kiln_error *err)
{
    const void *matrices[COUNT];
    size_t matrix_bytes = (size_t)ROWS * COLUMNS * sizeof(uint16_t);
    bench b = {.stack = {matrices, COUNT, ROWS, COLUMNS, KILN_BFLOAT16, false},
               .input_bytes = COUNT * matrix_bytes};
    kiln_work_begin(&b.work, gpu, NULL);
    b.input = kiln_work_scratch(&b.work, b.input_bytes);
    b.output = kiln_work_scratch(&b.work, b.input_bytes);
    b.scales = kiln_work_scratch(&b.work, kiln_stack_scale_count(&b.stack) * sizeof(float));

    kiln_random random = {1};
    uint16_t *values = kiln_alloc(matrix_bytes, 1);
    for (size_t i = 0; i < (size_t)ROWS * COLUMNS; i++)
        values[i] = kiln_bf16_from_float((float)kiln_random_uniform(&random) - 0.5F);
    for (size_t i = 0; i < COUNT && b.input; i++) {
        matrices[i] = b.input + i * matrix_bytes;
        kiln_work_upload(&b.work, b.input + i * matrix_bytes, values, matrix_bytes);
    }
    free(values);

    /* Bytes read and written: a copy writes as many as it reads, and the kernel half as many. */
    if (kiln_work_ok(&b.work)) {
        double copy_rate = 2 * (double)b.input_bytes / seconds_a_run(&b, copy);
        double stack_rate = 1.5 * (double)b.input_bytes / seconds_a_run(&b, quantise);
        if (kiln_work_ok(&b.work))
            printf("{\"copy_gb_s\": %.1f, \"stack_gb_s\": %.1f}\n", copy_rate / 1e9,
                   stack_rate / 1e9);
    }
    return kiln_work_end(&b.work, err);
}

static void print_failure(const kiln_error *failure)
{
    printf("%s\n", failure->message);
    fflush(stdout); /* The next kind may crash. */
}

static kiln_status check(long rounds, kiln_error *err)
{
    kiln_buffer paths = {0};
    kiln_status status =
        kiln_cuda_check(0, (int)rounds * KILN_CUDA_CHECK_ROUND, print_failure, &paths, err);
    if (status == KILN_OK)
        printf("%s\n", kiln_buffer_text(&paths));
    kiln_buffer_free(&paths);
    return status;
}

int main(int argc, char **argv)
{
    bool checks = (argc == 2 || argc == 3) && strcmp(argv[1], "check") == 0;
    long rounds = argc == 3 ? strtol(argv[2], NULL, 10) : ROUNDS;
    if (checks ? rounds < 1 || rounds > 1000 : argc != 2 || strcmp(argv[1], "stack") != 0) {
        fprintf(stderr, "usage: %s check [ROUNDS] | stack\n", argv[0]);
        return 2;
    }
    kiln_gpu *gpu = NULL;
    kiln_error err;
    if (kiln_gpu_open(0, &gpu, &err) != KILN_OK) {
        fprintf(stderr, "%s%s\n", err.status == KILN_ERR_UNAVAILABLE ? "skipped: " : "",
                err.message);
        return err.status == KILN_ERR_UNAVAILABLE ? SKIPPED : 1;
    }
    kiln_status status = checks ? check(rounds, &err) : time_stack(gpu, &err);
    kiln_gpu_close(gpu);
    if (status != KILN_OK)
        fprintf(stderr, "%s\n", err.message);
    return status != KILN_OK;
}
