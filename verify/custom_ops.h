/* The user's libraries of ONNX Runtime ops. Every session of the process gets those added so far.
 */
#ifndef KILN_VERIFY_CUSTOM_OPS_H
#define KILN_VERIFY_CUSTOM_OPS_H

#include <stddef.h>

#include "common/error.h"

/* Loads the library for good. Call it before any thread opens a session. */
kiln_status kiln_custom_ops_add(const char *path, kiln_error *err);

/* The absolute path of one of them, or NULL past the last. */
const char *kiln_custom_ops_path(size_t index);

#endif
