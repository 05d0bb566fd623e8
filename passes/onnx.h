/* ONNX files in and out, and what libonnx does to a model.
 *
 * Large constants live in a mapped weight file in the scratch folder. A *sketch* of a model is its
 * protobuf without them, pointing at that file: quick to write, and what libonnx and every session
 * short of the final verification are given. */
#ifndef KILN_PASSES_ONNX_H
#define KILN_PASSES_ONNX_H

#include "passes/graph.h"

/* Of ONNX Runtime's own ops. A model that has one is written with the import. */
#define KILN_CONTRIB_DOMAIN "com.microsoft"

typedef KILN_VECTOR(char *) kiln_paths;

/* Reads a model and its external data. `scratch` is an existing folder that outlasts the model.
 * A node of ai.kiln becomes a fused node only if its function's body is the one we would write. */
kiln_status kiln_model_read(const char *path, const char *scratch, kiln_model **model,
                            kiln_error *err);

/* Reads ONNX's text syntax. */
kiln_status kiln_model_parse(const char *text, const char *scratch, kiln_model **model,
                             kiln_error *err);

/* Checks that `path` is a whole ONNX model, without loading its weights, and lists its external
 * data files, relative to its folder. Free each path and the vector. */
kiln_status kiln_model_list_external_files(const char *path, kiln_paths *files, kiln_error *err);

/* The same list, for a model whose external data is yet to be fetched. */
kiln_status kiln_model_name_external_files(const char *path, kiln_paths *files, kiln_error *err);

typedef struct {
    char *name;
    kiln_dtype dtype; /* KILN_DTYPE_UNKNOWN unless it is declared as a tensor. */
} kiln_declared_output;

typedef KILN_VECTOR(kiln_declared_output) kiln_declared_outputs;

/* Lists a file's graph outputs in `arena`, without loading its weights. */
kiln_status kiln_model_list_outputs(const char *path, kiln_arena *arena,
                                    kiln_declared_outputs *outputs, kiln_error *err);

/* Writes a model that stands alone. If it is too large for one protobuf, its weights go beside it
 * first, in a file named after their hash; `weights_name` then gets that name, to be freed, and
 * otherwise NULL. The same model always gives the same bytes. */
kiln_status kiln_model_write(const kiln_model *model, const char *path, char **weights_name,
                             kiln_error *err);

/* Writes a sketch into the scratch folder. It is good while the model lasts. Free the path. */
kiln_status kiln_model_write_sketch(const kiln_model *model, char **path, kiln_error *err);

/* What kiln_model_write would come to, or a little more. It writes no weight. */
kiln_status kiln_model_size_bytes(const kiln_model *model, double *bytes, kiln_error *err);

/* Makes a graph input that is an initialiser too a variable of its declared type. The initialiser
 * is carried along as its default. */
void kiln_input_unfreeze(kiln_value *input);

/* Gives `value` the type of a graph input, and declares it with new names for the named axes. */
void kiln_value_declare_own_axes(kiln_value *value, const kiln_value *input);

enum { KILN_MAX_OPSET = 25 }; /* The last that ONNX Runtime 1.24 runs. */

/* Gives a model of a later opset that one, or names the op that prevents it. `*is_changed` says
 * whether the runtime needs a sketch in place of the file, as it does for a later IR version. */
kiln_status kiln_model_restamp(kiln_model *model, bool *is_changed, kiln_error *err);

int64_t kiln_model_ir_version(const kiln_model *model);

/* The scratch folder that the model was read with. */
const char *kiln_model_scratch(const kiln_model *model);

/* Runs onnx.checker, with strict shape inference if `full`. */
kiln_status kiln_model_validate(const kiln_model *model, bool full, kiln_error *err);

/* The part of that on which passes and libonnx rely: each standard op has the inputs, outputs and
 * attributes that it needs. */
kiln_status kiln_model_check_operands(const kiln_model *model, kiln_error *err);

/* Fills in the `type` of every value that shape inference can work out, and changes nothing else.
 */
kiln_status kiln_model_infer_shapes(kiln_model *model, kiln_error *err);

/* These two build the graph anew: pointers to nodes and values are stale afterwards. On failure the
 * model is as it was. Raising the opset drops functions, so inline first. */
kiln_status kiln_model_inline_functions(kiln_model *model, kiln_error *err);
kiln_status kiln_model_convert_opset(kiln_model *model, int64_t opset, kiln_error *err);

#endif
