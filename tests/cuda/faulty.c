/* Breaks the emulated card, as $KILN_EMULATED_FAULT says:
 *
 *     wrong     GEMMs are wrong during the self-check
 *     refuses   cuBLASLt has no algorithms during the self-check
 *     crash     the self-check aborts
 *     memory    outside the self-check, there is no memory
 *
 * In every case, no kernel starts outside the self-check. */
#include <stdlib.h>
#include <string.h>

#include "cuda/emulator/emulator.h"
#include "kernels/cuda/check/check.h"

/* The linker's names, under --wrap. */
__typeof__(kiln_cuda_check) real_check __asm__("__real_kiln_cuda_check");
__typeof__(kiln_cuda_check) wrapped_check __asm__("__wrap_kiln_cuda_check");

static emulated_gpu sound;

static bool has_fault(const char *name)
{
    const char *fault = getenv("KILN_EMULATED_FAULT");
    return fault && strcmp(fault, name) == 0;
}

static void break_card(void)
{
    kiln_emulated.launch_error = cudaErrorIllegalAddress;
    if (has_fault("memory"))
        kiln_emulated.memory_bytes = 0;
}

__attribute__((constructor)) static void start_broken(void)
{
    sound = kiln_emulated;
    break_card();
}

kiln_status wrapped_check(int index, int count, kiln_check_listener *on_failure, kiln_buffer *paths,
                          kiln_error *err)
{
    kiln_emulated = sound;
    kiln_emulated.has_wrong_gemms = has_fault("wrong");
    kiln_emulated.has_no_algorithms = has_fault("refuses");
    if (has_fault("crash"))
        abort();
    kiln_status status = real_check(index, count, on_failure, paths, err);
    break_card();
    return status;
}
