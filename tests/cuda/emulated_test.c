/* The kernels, the products and the memory cache, on the emulator. */
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cuda_runtime_api.h>

#include "common/files.h"
#include "cuda/emulator/emulator.h"
#include "kernels/cuda/check/check.h"
#include "kernels/cuda/check/trial.h"
#include "kernels/cuda/ops/conv.h"
#include "kernels/cuda/runtime/gemm.h"
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/cuda/runtime/tuning.h"
#include "kernels/reference/linear.h"
#include "support/test.h"

static kiln_gpu *gpu;
static kiln_work work;
static kiln_trial trial;

static void begin(int architecture, int repeats)
{
    kiln_emulated.architecture = architecture;
    expect_ok(kiln_gpu_open(0, &gpu, &test_error));
    kiln_work_begin(&work, gpu, kiln_tuning_create(repeats));
    trial = (kiln_trial){.work = &work, .arena = kiln_arena_create()};
}

static kiln_status end(void)
{
    kiln_status status = kiln_work_end(&work, &test_error);
    kiln_tuning_destroy(work.tuning);
    kiln_arena_destroy(trial.arena);
    assert_int_equal(gpu->memory.busy.count, 0);
    kiln_gpu_close(gpu);
    assert_int_equal(kiln_emulated.allocated_bytes, 0);
    return status;
}

static char paths[256];

static kiln_status check(int index, int count)
{
    kiln_buffer text = {0};
    kiln_status status = kiln_cuda_check(index, count, NULL, &text, &test_error);
    snprintf(paths, sizeof paths, "%s", kiln_buffer_text(&text));
    kiln_buffer_free(&text);
    return status;
}

/* KILN_CHECK_ROUNDS=30 gives all the cases that a card gets. */
TEST(every_kernel_matches_its_reference)
{
    const char *asked = getenv("KILN_CHECK_ROUNDS");
    int rounds = asked ? (int)strtol(asked, NULL, 10) : 4;
    kiln_emulated.architecture = 90;
    expect_ok(check(0, rounds * KILN_CUDA_CHECK_ROUND));
    assert_int_equal(kiln_emulated.allocated_bytes, 0);
    assert_memory_equal(paths, "0 GEMMs on the fallback", 23);
    assert_non_null(strstr(paths, "int8 float8"));
}

TEST(the_check_fails_a_library_that_refuses_every_gemm)
{
    kiln_emulated.architecture = 90;
    kiln_emulated.has_no_algorithms = true;
    kiln_status status = check(0, 6);
    kiln_emulated.has_no_algorithms = false;
    expect_error(status, KILN_ERR_UNAVAILABLE, "refuses every float32 GEMM");
}

/* Only the products differ from card to card. */
TEST(each_card_gets_the_products_that_it_has)
{
    static const struct {
        int architecture;
        const char *by_row, *by_tensor, *by_block;
    } cards[] = {{80, "in fp16", "in fp16", "in fp32"},
                 {89, "second kernel", NULL, "in fp32"},
                 {90, NULL, NULL, NULL},
                 {100, "second kernel", NULL, "in fp32"}};
    for (size_t card = 0; card < KILN_COUNT(cards); card++) {
        const char *wanted[] = {cards[card].by_row, cards[card].by_tensor, cards[card].by_block};
        bool was_seen[3] = {false};
        begin(cards[card].architecture, 0);
        for (trial.number = 0; trial.number < 66; trial.number++) {
            int variant = trial.number % 11;
            work.slow_path = NULL;
            kiln_check_quant_linear(&trial);
            if (variant < 3 && work.slow_path) {
                assert_true(wanted[variant] && strstr(work.slow_path, wanted[variant]));
                was_seen[variant] = true;
            }
        }
        expect_ok(end());
        for (size_t i = 0; i < 3; i++)
            assert_int_equal(was_seen[i], wanted[i] != NULL);
    }
}

TEST(the_check_reports_a_wrong_result_and_a_device_error)
{
    begin(90, 0);
    kiln_tensor wanted = kiln_trial_values(&trial, KILN_DENSE(KILN_FLOAT32, NULL, 4), 1, 1);
    kiln_tensor unwritten = kiln_cuda_scratch_like(&work, &wanted, KILN_FLOAT32);
    kiln_trial_expect(&trial, &unwritten, &wanted, 1);
    expect_error(end(), KILN_ERR_INTERNAL, "nan, not 1");

    kiln_emulated.launch_error = cudaErrorIllegalAddress;
    expect_error(check(0, KILN_CUDA_CHECK_ROUND), KILN_ERR_RUNTIME, "illegal memory access");
    kiln_emulated.launch_error = 0;
    kiln_emulated.architecture = 75;
    expect_error(check(0, 1), KILN_ERR_UNAVAILABLE, "needs sm_80");
    expect_error(check(1, 1), KILN_ERR_UNAVAILABLE, "no GPU 1");
}

static kiln_gemm product_of_ones(kiln_dtype dtype, int64_t rows, int64_t columns, int64_t depth)
{
    kiln_tensor x = kiln_trial_values(&trial, KILN_DENSE(dtype, NULL, rows, depth), 1, 1);
    kiln_tensor w = kiln_trial_values(&trial, KILN_DENSE(dtype, NULL, columns, depth), 1, 1);
    return (kiln_gemm){.dtype = dtype,
                       .y_dtype = dtype == KILN_INT8 ? KILN_INT32 : KILN_FLOAT32,
                       .rows = rows,
                       .columns = columns,
                       .depth = depth,
                       .x = {.data = kiln_trial_upload(&trial, &x).data},
                       .w = {.data = kiln_trial_upload(&trial, &w).data, .transposed = true},
                       .y = kiln_work_scratch(&work, rows * columns * 4)};
}

static bool is_accepted(kiln_gemm gemm)
{
    return kiln_gemm_try(&work, &gemm);
}

TEST(the_emulator_refuses_what_the_documentation_forbids)
{
    begin(80, 0);
    assert_false(is_accepted(product_of_ones(KILN_FLOAT8_E4M3, 16, 16, 16)));
    assert_false(is_accepted(product_of_ones(KILN_INT8, 16, 16, 6)));
    kiln_gemm gemm = product_of_ones(KILN_INT8, 16, 16, 16);
    assert_true(is_accepted(gemm));
    gemm.activation = KILN_ACTIVATION_RELU;
    assert_false(is_accepted(gemm));
    expect_ok(end());

    begin(89, 0);
    assert_false(is_accepted(product_of_ones(KILN_FLOAT8_E4M3, 16, 16, 24)));
    gemm = product_of_ones(KILN_FLOAT8_E4M3, 16, 16, 16);
    assert_true(is_accepted(gemm));
    gemm.scaling = KILN_GEMM_SCALE_VECTOR;
    gemm.x.scale = gemm.w.scale = kiln_work_scratch(&work, 64);
    assert_false(is_accepted(gemm));
    expect_ok(end());
}

TEST(products_that_the_library_refuses_take_a_slow_path)
{
    kiln_emulated.has_no_algorithms = true;
    begin(90, 0);
    for (trial.number = 0; trial.number < 11; trial.number++) {
        kiln_check_linear(&trial);
        kiln_check_quant_linear(&trial);
        kiln_check_conv(&trial);
    }
    kiln_emulated.has_no_algorithms = false;
    assert_non_null(strstr(work.slow_path, "no algorithm"));
    expect_ok(end());
}

TEST(activations_in_place_hold_over_every_fp16_value)
{
    enum { COUNT = 1 << 16 };
    begin(90, 0);
    kiln_tensor x = kiln_trial_zeros(&trial, KILN_DENSE(KILN_FLOAT16, NULL, COUNT));
    kiln_tensor y = kiln_trial_zeros(&trial, x);
    for (size_t i = 0; i < COUNT; i++)
        ((uint16_t *)x.data)[i] = (uint16_t)i;
    for (kiln_activation kind = KILN_ACTIVATION_RELU; kind <= KILN_ACTIVATION_SILU; kind++) {
        void *data = kiln_trial_upload(&trial, &x).data;
        kiln_device_activate(&work, data, KILN_FLOAT16, COUNT, kind);
        kiln_work_download(&work, y.data, data, kiln_tensor_size_bytes(&y));
        for (size_t i = 0; i < COUNT; i++) {
            double given = kiln_tensor_get(&x, i), got = kiln_tensor_get(&y, i);
            double want = given == -INFINITY ? 0 : kiln_activate(kind, given);
            /* Half a step of fp16, and the approximation's own error. */
            assert_true(isnan(want)
                            ? isnan(got)
                            : got == want || fabs(got - want) <= 0x1p-11 * fabs(want) + 5e-7);
        }
    }
    expect_ok(end());
}

TEST(a_variant_that_the_kernels_do_not_know_is_declined)
{
    kiln_op_spec known = {
        KILN_FAMILY_QUANT_LINEAR,
        .linear = {.dtype = KILN_FLOAT32, .weight_dtype = KILN_INT8, .scaling = KILN_SCALING_ROW}};
    kiln_op_spec others[] = {known, known, known};
    others[0].linear.scaling = KILN_SCALING_BLOCK;
    others[1].linear.weight_granularity = KILN_GRANULARITY_TENSOR;
    others[2].linear.weight_dtype = KILN_UINT8;
    assert_true(kiln_op_has_kernel(&known, KILN_DEVICE_CUDA));
    for (size_t i = 0; i < KILN_COUNT(others); i++)
        assert_false(kiln_op_has_kernel(&others[i], KILN_DEVICE_CUDA));
}

TEST(work_on_one_card_starts_no_other)
{
    kiln_emulated.extra_cards = 1;
    for (int is_in_use = 0; is_in_use < 2; is_in_use++) {
        expect_ok(kiln_gpu_open(1, &gpu, &test_error));
        cudaSetDevice(0);
        kiln_emulated.started_cards = 2 | is_in_use;
        kiln_work_begin(&work, gpu, NULL);
        expect_ok(kiln_work_end(&work, &test_error));
        int device;
        cudaGetDevice(&device);
        assert_int_equal(device, is_in_use ? 0 : 1);
        assert_int_equal(kiln_emulated.started_cards, 2 | is_in_use);
        kiln_gpu_close(gpu);
    }
    cudaSetDevice(0);
    kiln_emulated.extra_cards = 0;
}

TEST(a_tall_int8_product_is_cut_up)
{
    begin(90, 0);
    kiln_gemm gemm = product_of_ones(KILN_INT8, 66000, 4, 4);
    kiln_gemm_run(&work, &gemm);
    kiln_tensor got = KILN_DENSE(KILN_INT32, gemm.y, 66000, 4);
    kiln_tensor wanted = kiln_trial_values(&trial, got, 4, 4);
    kiln_trial_expect(&trial, &got, &wanted, 0);
    expect_ok(end());
}

TEST(a_deep_gradient_is_carried_past_int32)
{
    enum { LENGTH = 140000 };
    begin(90, 0);
    kiln_conv_geometry g = {
        KILN_PRECISION_INT8, false,          1,         1,         1,         1,
        {1, 1, LENGTH},      {1, 1, LENGTH}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0}};
    kiln_tensor ones = kiln_trial_values(&trial, KILN_DENSE(KILN_FLOAT32, NULL, LENGTH), 1, 1);
    kiln_tensor wanted = KILN_DENSE(KILN_FLOAT32, &(float){LENGTH}, 1);
    kiln_tensor got = kiln_cuda_scratch_like(&work, &wanted, KILN_FLOAT32);
    void *x = kiln_trial_upload(&trial, &ones).data;
    kiln_cuda_conv_weight_gradient(&work, &g, KILN_FLOAT32, x, x, got.data);
    kiln_trial_expect(&trial, &got, &wanted, 0);
    expect_ok(end());
}

/* Returns how many products it took. */
static int64_t multiply_once(void)
{
    int64_t before = kiln_emulated.gemms;
    assert_true(is_accepted(product_of_ones(KILN_FLOAT16, 3, 8, 8)));
    return kiln_emulated.gemms - before;
}

TEST(tuning_finds_the_fastest_and_keeps_it_for_that_card)
{
    const char *path = test_path("tuning.json");
    kiln_emulated.has_clock = true;
    begin(90, 5);
    assert_int_equal(multiply_once(), (EMULATED_ALGORITHMS - 1) * (1 + 5) + 1);
    assert_int_equal(multiply_once(), 1);
    assert_int_equal(kiln_emulated.last_algorithm, EMULATED_FASTEST);
    expect_ok(kiln_tuning_write(work.tuning, path, &test_error));
    expect_ok(end());

    for (int architecture = 89; architecture <= 90; architecture++) {
        begin(architecture, 0);
        expect_ok(kiln_tuning_read(work.tuning, path, &test_error));
        assert_int_equal(multiply_once(), 1);
        assert_int_equal(kiln_emulated.last_algorithm, architecture == 90 ? EMULATED_FASTEST : 0);
        expect_ok(end());
    }
}

TEST(memory_is_reused_and_given_back_when_it_runs_short)
{
    begin(80, 0);
    int64_t limit = kiln_emulated.memory_bytes;
    kiln_emulated.memory_bytes = kiln_emulated.allocated_bytes + (3 << 20);
    void *first = kiln_work_allocate(&work, 2 << 20);
    kiln_work_release(&work, first);
    assert_ptr_equal(kiln_work_allocate(&work, (2 << 20) - 1000), first);
    kiln_work_release(&work, first);
    assert_non_null(kiln_work_scratch(&work, 3 << 20));
    assert_null(kiln_work_scratch(&work, 1 << 20));
    expect_error(end(), KILN_ERR_FULL, "out of memory");
    kiln_emulated.memory_bytes = limit;
}

TEST(the_memory_cache_is_bounded_and_keeps_what_a_run_repeats)
{
    enum { LARGEST = 8 << 20 };
    begin(80, 0);
    int64_t before = kiln_emulated.allocated_bytes;
    for (size_t size_bytes = LARGEST / 8; size_bytes <= LARGEST; size_bytes += LARGEST / 64)
        kiln_work_release(&work, kiln_work_allocate(&work, size_bytes));
    assert_true(kiln_emulated.allocated_bytes - before <=
                KILN_MEMORY_CACHE_SLACK_BYTES + 3 * LARGEST);

    int64_t allocations = 0;
    for (int run = 0; run < 3; run++) {
        allocations = kiln_emulated.allocations;
        for (size_t size_bytes = 1024; size_bytes <= LARGEST; size_bytes *= 2)
            kiln_work_release(&work, kiln_work_allocate(&work, size_bytes));
    }
    assert_int_equal(kiln_emulated.allocations, allocations);
    expect_ok(end());
}

static void touch_device_memory(void)
{
    *(volatile char *)kiln_work_scratch(&work, 16) = 0;
}

static void pass_a_host_pointer(void)
{
    int8_t row[4] = {0};
    kiln_device_row_sums(&work, row, 1, 4, kiln_work_scratch(&work, 4));
}

static void expect_signal(void (*action)(void), int wanted)
{
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(wanted, SIG_DFL);
        close(STDERR_FILENO);
        begin(80, 0);
        action();
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == wanted);
}

TEST(host_and_device_cannot_touch_each_others_memory)
{
    expect_signal(touch_device_memory, SIGSEGV);
    expect_signal(pass_a_host_pointer, SIGABRT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kernel_matches_its_reference),
        cmocka_unit_test(each_card_gets_the_products_that_it_has),
        cmocka_unit_test(the_check_reports_a_wrong_result_and_a_device_error),
        cmocka_unit_test(the_emulator_refuses_what_the_documentation_forbids),
        cmocka_unit_test(products_that_the_library_refuses_take_a_slow_path),
        cmocka_unit_test(activations_in_place_hold_over_every_fp16_value),
        cmocka_unit_test(a_variant_that_the_kernels_do_not_know_is_declined),
        cmocka_unit_test(work_on_one_card_starts_no_other),
        cmocka_unit_test(a_tall_int8_product_is_cut_up),
        cmocka_unit_test(a_deep_gradient_is_carried_past_int32),
        cmocka_unit_test(tuning_finds_the_fastest_and_keeps_it_for_that_card),
        cmocka_unit_test(memory_is_reused_and_given_back_when_it_runs_short),
        cmocka_unit_test(the_memory_cache_is_bounded_and_keeps_what_a_run_repeats),
        cmocka_unit_test(the_check_fails_a_library_that_refuses_every_gemm),
        cmocka_unit_test(host_and_device_cannot_touch_each_others_memory),
    };
    return cmocka_run_group_tests_name("emulated GPU", tests, NULL, NULL);
}
