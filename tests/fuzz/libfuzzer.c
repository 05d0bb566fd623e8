/* libFuzzer's entry points. */
#include <signal.h>
#include <string.h>

#include "fuzz/target.h"

#pragma GCC visibility push(default)

size_t LLVMFuzzerMutate(uint8_t *data, size_t size_bytes, size_t room_bytes);

/* At its limit on processor time, the run ends as it does on SIGUSR1: with its figures. */
static void end_run(int signal_number)
{
    (void)signal_number;
    raise(SIGUSR1);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    signal(SIGXCPU, end_run);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    kiln_status status = fuzz_try((kiln_bytes){data, size_bytes});
    assert_true(status == KILN_OK || test_error.message[0]);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size_bytes, size_t room_bytes, unsigned seed)
{
    kiln_random random = {seed};
    kiln_buffer changed = {0};
    if (fuzz_mutate && kiln_random_below(&random, 3))
        fuzz_mutate((kiln_bytes){data, size_bytes}, &random, &changed);
    size_t changed_bytes = changed.size_bytes <= room_bytes ? changed.size_bytes : 0;
    memcpy(data, kiln_buffer_text(&changed), changed_bytes);
    kiln_buffer_free(&changed);
    return changed_bytes ? changed_bytes : LLVMFuzzerMutate(data, size_bytes, room_bytes);
}
