/* The cases of stack_quant, and of the kernels behind the standard ops. */
#include "kernels/cuda/check/trial.h"

void kiln_check_stack(kiln_trial *trial)
{
    enum { MAX_COUNT = 34 };
    bool transpose = trial->number % 2, is_tiny = trial->number % 24 == 23;
    const void *host[MAX_COUNT], *device[MAX_COUNT];
    kiln_stack stack = {
        .matrices = host, .count = is_tiny ? MAX_COUNT : 2, .dtype = kiln_trial_dtype(trial)};
    stack.rows = is_tiny ? 3 : KILN_PICK(trial, 1, 128, 136, 150);
    stack.columns = is_tiny ? 5 : KILN_PICK(trial, 7, 128, 131, 144);
    stack.power_of_two = kiln_trial_flip(trial);
    int64_t size = (int64_t)(stack.rows * stack.columns);
    for (size_t i = 0; i < stack.count; i++) {
        kiln_tensor matrix = kiln_trial_values(trial, KILN_DENSE(stack.dtype, NULL, size), -3, 3);
        kiln_tensor_set(&matrix, size / 2, i ? NAN : -INFINITY);
        host[i] = matrix.data;
        device[i] = kiln_trial_upload(trial, &matrix).data;
    }
    kiln_tensor quants =
        kiln_trial_zeros(trial, KILN_DENSE(KILN_UINT8, NULL, (int64_t)stack.count, size));
    kiln_tensor scales = kiln_trial_zeros(
        trial, KILN_DENSE(KILN_FLOAT32, NULL, (int64_t)kiln_stack_scale_count(&stack)));
    kiln_stack_quant_reference(&stack, transpose, quants.data, scales.data);

    kiln_tensor got_quants = kiln_cuda_scratch_like(trial->work, &quants, quants.dtype);
    kiln_tensor got_scales = kiln_cuda_scratch_like(trial->work, &scales, scales.dtype);
    stack.matrices = device;
    kiln_device_stack_quant(trial->work, &stack, transpose, got_quants.data, got_scales.data);
    kiln_trial_expect(trial, &got_quants, &quants, 0);
    kiln_trial_expect(trial, &got_scales, &scales, 0);
}

enum { ROWS = 3, WIDTH = 301 };

/* A matrix on both sides, and room on both for a result of its size. */
typedef struct {
    kiln_trial *trial;
    kiln_tensor host, device, wanted, got;
} matrix_case;

static double at(const matrix_case *c, int row, int column)
{
    return kiln_tensor_get(&c->host, row * WIDTH + column);
}

static void expect(matrix_case *c)
{
    kiln_trial_expect(c->trial, &c->got, &c->wanted, kiln_trial_tolerance(c->got.dtype));
}

/* Times the first row, in quads; and transposed, an element at a time. */
static void check_map(matrix_case *c)
{
    kiln_cuda_map(c->trial->work, KILN_MAP_MUL, &c->got, &c->device,
                  &KILN_DENSE(c->device.dtype, c->device.data, WIDTH));
    for (int i = 0; i < ROWS * WIDTH; i++)
        kiln_tensor_set(&c->wanted, i, at(c, 0, i) * at(c, 0, i % WIDTH));
    expect(c);

    kiln_view x = kiln_view_of(&c->device);
    kiln_cuda_move(c->trial->work,
                   kiln_view_of(&KILN_DENSE(c->got.dtype, c->got.data, WIDTH, ROWS)),
                   kiln_view_permuted(&x, (int64_t[]){1, 0}));
    for (int i = 0; i < ROWS * WIDTH; i++)
        kiln_tensor_set(&c->wanted, i, at(c, i % ROWS, i / ROWS));
    expect(c);
}

static void check_gather(matrix_case *c)
{
    kiln_work *work = c->trial->work;
    int64_t indices[ROWS] = {2, -3, 2};
    kiln_gather_params params = {.data = c->device.data,
                                 .indices = kiln_work_stage(work, indices, sizeof indices),
                                 .index_dtype = KILN_INT64,
                                 .outer = 1,
                                 .size = ROWS,
                                 .index_count = ROWS,
                                 .inner_bytes = WIDTH * (int64_t)kiln_dtype_size(c->got.dtype),
                                 .out = c->got.data,
                                 .fault = kiln_work_scratch(work, sizeof(int))};
    kiln_device_gather(work, &params);
    for (int i = 0; i < ROWS * WIDTH; i++)
        kiln_tensor_set(&c->wanted, i, at(c, (int)(indices[i / WIDTH] + ROWS) % ROWS, i % WIDTH));
    expect(c);
}

static void check_softmax(matrix_case *c)
{
    kiln_device_reduce(c->trial->work,
                       &(kiln_reduce_params){KILN_REDUCE_SOFTMAX, c->device.dtype, c->got.dtype,
                                             c->device.data, c->got.data, ROWS, WIDTH, 1});
    for (int row = 0; row < ROWS; row++) {
        double total = 0;
        for (int i = 0; i < WIDTH; i++)
            total += exp(at(c, row, i));
        for (int i = 0; i < WIDTH; i++)
            kiln_tensor_set(&c->wanted, row * WIDTH + i, exp(at(c, row, i)) / total);
    }
    expect(c);
}

/* The larger of each element and the one before it. */
static void check_pool(matrix_case *c)
{
    kiln_pool_params params = {.geometry = {.batch = 1,
                                            .groups = ROWS,
                                            .in_channels = ROWS,
                                            .out_channels = ROWS,
                                            .in = {1, 1, WIDTH},
                                            .out = {1, 1, WIDTH},
                                            .kernel = {1, 1, 2},
                                            .stride = {1, 1, 1},
                                            .dilation = {1, 1, 1},
                                            .pad = {0, 0, 1}},
                               .dtype = c->got.dtype,
                               .x = c->device.data,
                               .y = c->got.data};
    kiln_device_pool(c->trial->work, &params);
    for (int i = 0; i < ROWS * WIDTH; i++)
        kiln_tensor_set(&c->wanted, i, fmax(at(c, 0, i), at(c, 0, i % WIDTH ? i - 1 : i)));
    expect(c);
}

void kiln_check_generic(kiln_trial *trial)
{
    kiln_tensor shape = KILN_DENSE(kiln_trial_dtype(trial), NULL, ROWS, WIDTH);
    matrix_case c = {.trial = trial,
                     .host = kiln_trial_values(trial, shape, -3, 3),
                     .wanted = kiln_trial_zeros(trial, shape),
                     .got = kiln_cuda_scratch_like(trial->work, &shape, shape.dtype)};
    c.device = kiln_trial_upload(trial, &c.host);
    check_map(&c);
    check_gather(&c);
    check_softmax(&c);
    check_pool(&c);
}
