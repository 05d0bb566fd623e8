/* The routines that Kiln takes from OpenBLAS, in Fortran's convention: arguments by address,
 * matrices by column, and the length of each string at the end. */
#ifndef KILN_PASSES_QUANT_LAPACK_H
#define KILN_PASSES_QUANT_LAPACK_H

#include <stddef.h>

#include "common/error.h"

typedef struct {
    void (*sgemm)(const char *transa, const char *transb, const int *m, const int *n, const int *k,
                  const float *alpha, const float *a, const int *lda, const float *b,
                  const int *ldb, const float *beta, float *c, const int *ldc, size_t, size_t);
    void (*ssfrk)(const char *transr, const char *uplo, const char *trans, const int *n,
                  const int *k, const float *alpha, const float *a, const int *lda,
                  const float *beta, float *c, size_t, size_t, size_t);
    void (*ssyrk)(const char *uplo, const char *trans, const int *n, const int *k,
                  const float *alpha, const float *a, const int *lda, const float *beta, float *c,
                  const int *ldc, size_t, size_t);
    void (*stfttr)(const char *transr, const char *uplo, const int *n, const float *arf, float *a,
                   const int *lda, int *info, size_t, size_t);
    void (*spotrf)(const char *uplo, const int *n, float *a, const int *lda, int *info, size_t);
} kiln_lapack_routines;

/* Set once kiln_lapack_load has succeeded. */
extern kiln_lapack_routines kiln_lapack;

/* Not for two threads at once. */
kiln_status kiln_lapack_load(kiln_error *err);

#endif
