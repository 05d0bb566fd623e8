/* The precisions that a job or a layer can have, and the devices that run them. */
#ifndef KILN_COMMON_PRECISION_H
#define KILN_COMMON_PRECISION_H

/* Formats store the names, never these numbers. */
typedef enum {
    KILN_PRECISION_FP32,
    KILN_PRECISION_INT8,
    KILN_PRECISION_FP8,
    KILN_PRECISION_FP16,
    KILN_PRECISION_BF16,
    KILN_PRECISION_INT16,
    KILN_PRECISION_INT31,
    KILN_PRECISION_INT_WITH_LL,
    KILN_PRECISION_INT4,
    KILN_PRECISION_AUTO, /* Jobs only. */
    KILN_PRECISION_COUNT
} kiln_precision;

typedef enum {
    KILN_DEVICE_CPU,
    KILN_DEVICE_CUDA,
    KILN_DEVICE_ANY, /* Jobs only. */
} kiln_device;

/* Lists of names are indexed by their enum and end with NULL. */
extern const char *const kiln_precision_names[];
extern const char *const kiln_device_names[];

/* The index of `name` in such a list, or -1. */
int kiln_name_index(const char *const *names, const char *name);

/* The error budget of a job that gives no --max-error. */
double kiln_precision_default_budget(kiln_precision precision);

#endif
