/* ONNX's own ops on a GPU: enough of them that common models keep their activations there. Each is
 * a little shape logic around one of a few generic kernels. Nothing here knows ONNX Runtime. */
#ifndef KILN_KERNELS_CUDA_STANDARD_STANDARD_H
#define KILN_KERNELS_CUDA_STANDARD_STANDARD_H

#include "kernels/cuda/ops/view.h"

/* Every attribute that these ops understand, as X(NAME, "name", kind). A node with another is left
 * to the CPU. */
// clang-format off
#define KILN_ATTRIBUTES(X) \
    X(ALLOW_ZERO, "allowzero", INT) \
    X(ALPHA, "alpha", FLOAT) \
    X(APPROXIMATE, "approximate", STRING) \
    X(AUTO_PAD, "auto_pad", STRING) \
    X(AXES, "axes", INTS) \
    X(AXIS, "axis", INT) \
    X(BETA, "beta", FLOAT) \
    X(BLOCK_SIZE, "block_size", INT) \
    X(CEIL_MODE, "ceil_mode", INT) \
    X(COUNT_INCLUDE_PAD, "count_include_pad", INT) \
    X(DILATIONS, "dilations", INTS) \
    X(END, "end", INT) \
    X(EPSILON, "epsilon", FLOAT) \
    X(GROUP, "group", INT) \
    X(KEEP_DIMS, "keepdims", INT) \
    X(KERNEL_SHAPE, "kernel_shape", INTS) \
    X(NOOP_WITH_EMPTY_AXES, "noop_with_empty_axes", INT) \
    X(NUM_OUTPUTS, "num_outputs", INT) \
    X(OUTPUT_DTYPE, "output_dtype", INT) \
    X(OUTPUT_PADDING, "output_padding", INTS) \
    X(OUTPUT_SHAPE, "output_shape", INTS) \
    X(PADS, "pads", INTS) \
    X(PERM, "perm", INTS) \
    X(SATURATE, "saturate", INT) \
    X(SPLIT, "split", INTS) \
    X(START, "start", INT) \
    X(STASH_TYPE, "stash_type", INT) \
    X(STORAGE_ORDER, "storage_order", INT) \
    X(STRIDES, "strides", INTS) \
    X(TO, "to", INT) \
    X(TRANS_A, "transA", INT) \
    X(TRANS_B, "transB", INT)
// clang-format on

#define KILN_ATTRIBUTE_ID(id, name, kind) KILN_ATTRIBUTE_##id,
typedef enum { KILN_ATTRIBUTES(KILN_ATTRIBUTE_ID) KILN_ATTRIBUTE_COUNT } kiln_attribute_id;

typedef struct {
    bool is_set;
    size_t count;
    union {
        int64_t ints[KILN_MAX_RANK];
        float real;
        char text[32];
    };
} kiln_attribute_value;

typedef struct kiln_standard_op kiln_standard_op;

/* One node. While the graph is being divided, its tensors have only a type and a rank, which is -1
 * if unknown, and it cannot be run. */
typedef struct kiln_standard_call {
    const kiln_standard_op *op;
    const kiln_attribute_value *attributes;
    const kiln_tensor *inputs; /* An absent one has the type KILN_DTYPE_UNKNOWN. */
    size_t input_count, output_count;

    kiln_work *work;
    int *fault; /* On the device: set when an index is out of range. */

    /* Allocates an output in the shape of `tensor` and sets its data. False after any failure. */
    bool (*allocate)(const struct kiln_standard_call *call, size_t index, kiln_tensor *tensor);
    void *runtime;
} kiln_standard_call;

/* `inputs` has at least this many entries, whatever `input_count` is. */
enum { KILN_STANDARD_MIN_INPUTS = 5 };

struct kiln_standard_op {
    const char *name;
    int since; /* The first version that has this meaning. */
    bool (*takes)(const kiln_standard_call *call);
    void (*run)(const kiln_standard_call *call);
    int variant; /* For `run`: a kiln_map_op, a kiln_reduce_op or the like. */

    unsigned host_inputs; /* A bit for each slot. */
    bool has_host_output;
    bool may_alias; /* The output can share the first input's memory. */
};

/* Each list ends with a row that has no name, and the list of lists with NULL. */
extern const kiln_standard_op kiln_arithmetic_ops[], kiln_layout_ops[], kiln_layer_ops[];
extern const kiln_standard_op *const kiln_standard_ops[];

/* NULL if there is none. */
const kiln_standard_op *kiln_standard_op_find(const char *name);

/* For `takes`: is the first input of floats; are all of types that the kernels compute with; has
 * the first a size? */
bool kiln_takes_floats(const kiln_standard_call *call);
bool kiln_takes_numbers(const kiln_standard_call *call);
bool kiln_takes_any(const kiln_standard_call *call);
bool kiln_dtype_is_number(kiln_dtype dtype);

int64_t kiln_int_attribute(const kiln_standard_call *call, kiln_attribute_id id, int64_t fallback);
float kiln_float_attribute(const kiln_standard_call *call, kiln_attribute_id id, float fallback);
bool kiln_attribute_is(const kiln_standard_call *call, kiln_attribute_id id, const char *text);

/* The host input `slot` if it is there, and otherwise the attribute that older versions had. */
kiln_tensor kiln_integer_list(const kiln_standard_call *call, size_t slot, kiln_attribute_id id);

/* Fails the work, naming the op and its inputs' shapes. Returns false. */
bool kiln_reject(const kiln_standard_call *call, const char *reason);

/* Counts a negative axis from the end, and rejects one outside the rank. */
bool kiln_resolve_axis(const kiln_standard_call *call, int64_t axis, int rank, int *resolved);

/* Marks each axis of `list`. Rejects one that repeats. */
bool kiln_mark_axes(const kiln_standard_call *call, const kiln_tensor *list, int rank,
                    bool marked[KILN_MAX_RANK]);

#endif
