/* The devices that Kiln's providers can use.
 *
 * A provider's library is looked for in $KILN_PROVIDER_DIR if that is set, and otherwise in ../lib
 * from the running program. After probing a GPU, do not fork without exec.
 */
#ifndef KILN_VERIFY_DEVICE_H
#define KILN_VERIFY_DEVICE_H

#include "kernels/provider/exports.h"
#include "verify/session.h"

typedef struct {
    char *path;
    __typeof__(kiln_provider_calls) *calls;
    __typeof__(kiln_provider_declines) *declines;
    __typeof__(kiln_provider_has_dot_product) *has_dot_product; /* May be NULL. */
    __typeof__(kiln_provider_listen) *listen;
    __typeof__(kiln_provider_probe) *probe;
    __typeof__(kiln_provider_self_check) *self_check;
    __typeof__(kiln_provider_last_run) *last_run; /* NULL for the CPU. */
} kiln_provider_library;

/* Loads a device's provider on first use. It is never unloaded. */
kiln_status kiln_provider_library_load(kiln_device device, const kiln_provider_library **library,
                                       kiln_error *err);

/* Where that library is expected. Free the path. */
char *kiln_device_provider_path(kiln_device device);

typedef struct {
    char name[256];        /* The processor's or the card's, for people. */
    char identity[256];    /* What results depend on: the instruction set, or card and libraries. */
    uint64_t memory_bytes; /* Zero if unknown. */
} kiln_device_info;

/* KILN_ERR_UNAVAILABLE, with the cause, if the library or the device is missing. */
kiln_status kiln_device_probe(kiln_device device, int index, kiln_device_info *info,
                              kiln_error *err);

/* Checks every kernel of the device against its scalar reference, and says which paths ran. This
 * process then holds the device. */
kiln_status kiln_device_self_check(kiln_device device, int index,
                                   char paths[KILN_DEVICE_DESCRIPTION_BYTES], kiln_error *err);

/* Does the provider leave this family to the runtime here? False if it cannot be loaded. */
bool kiln_device_declines(kiln_device device, kiln_family family);

/* As kiln_provider_has_dot_product. False if it cannot be loaded. */
bool kiln_device_has_dot_product(kiln_device device);

#endif
