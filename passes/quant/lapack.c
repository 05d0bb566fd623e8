/* OpenBLAS starts a thread for each core as it loads. Linked, it would do so in every command and
 * server, so it is opened by the jobs that need it. */
#include "passes/quant/lapack.h"

#include <dlfcn.h>

kiln_lapack_routines kiln_lapack;

kiln_status kiln_lapack_load(kiln_error *err)
{
    if (kiln_lapack.spotrf)
        return KILN_OK;
    void *library = dlopen("libopenblas.so.0", RTLD_NOW);
    void (*set_threads)(int);
    if (!library || !(set_threads = dlsym(library, "openblas_set_num_threads")) ||
        !(kiln_lapack.sgemm = dlsym(library, "sgemm_")) ||
        !(kiln_lapack.ssfrk = dlsym(library, "ssfrk_")) ||
        !(kiln_lapack.ssyrk = dlsym(library, "ssyrk_")) ||
        !(kiln_lapack.stfttr = dlsym(library, "stfttr_")) ||
        !(kiln_lapack.spotrf = dlsym(library, "spotrf_")))
        return kiln_fail(err, KILN_ERR_INTERNAL, "cannot load OpenBLAS: %s", dlerror());
    set_threads(1); /* Otherwise a result's bytes would depend on the number of cores. */
    return KILN_OK;
}
