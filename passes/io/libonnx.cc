#include "passes/io/libonnx.h"

#include <onnx/checker.h>
#include <onnx/defs/parser.h>
#include <onnx/inliner/inliner.h>
#include <onnx/shape_inference/implementation.h>

#include <map>
#include <stdexcept>

/* Declared here because its header defines every adapter inline, and takes long to compile. */
namespace onnx::version_conversion
{
ONNX_API ModelProto ConvertVersion(const ModelProto &mp_in, int target_version);
}

namespace
{

template <typename Work> kiln_status guarded(kiln_error *err, const Work &work)
{
    try {
        work();
        return KILN_OK;
    } catch (const std::exception &problem) {
        return kiln_fail(err, KILN_ERR_INPUT, "%s", problem.what());
    }
}

onnx::ModelProto load(kiln_bytes bytes)
{
    onnx::ModelProto model;
    if (!model.ParseFromArray(bytes.data, static_cast<int>(bytes.size_bytes)))
        throw std::runtime_error("libonnx cannot parse the model");
    return model;
}

void save(const google::protobuf::MessageLite &message, kiln_buffer *out)
{
    const std::string bytes = message.SerializeAsString();
    kiln_buffer_append(out, bytes.data(), bytes.size());
}

template <typename Proto> void parse(const char *text, kiln_buffer *out)
{
    Proto proto;
    onnx::OnnxParser parser(text);
    const auto status = parser.Parse(proto);
    if (!status.IsOK())
        throw std::runtime_error(status.ErrorMessage());
    save(proto, out);
}

/* What was inferred before a failure still holds, and the runtime may well run the model. */
void infer_what_can_be(onnx::ModelProto &model)
{
    kiln_error ignored;
    guarded(&ignored, [&] {
        const onnx::ShapeInferenceOptions options(false, 0, true);
        onnx::shape_inference::InferShapes(model, onnx::OpSchemaRegistry::Instance(), options);
    });
}

} // namespace

kiln_status kiln_libonnx_parse_model(const char *text, kiln_buffer *out, kiln_error *err)
{
    return guarded(err, [&] { parse<onnx::ModelProto>(text, out); });
}

kiln_status kiln_libonnx_parse_function(const char *text, kiln_buffer *out, kiln_error *err)
{
    return guarded(err, [&] { parse<onnx::FunctionProto>(text, out); });
}

kiln_status kiln_libonnx_infer_shapes(kiln_bytes model, kiln_buffer *out, kiln_error *err)
{
    return guarded(err, [&] {
        onnx::ModelProto proto = load(model);
        infer_what_can_be(proto);
        save(proto, out);
    });
}

/* The inliner converts between versions of the standard domain only, and silently keeps a function
 * that differs from the model in another. A runtime reads such a body at the model's version. */
static void align_function_imports(onnx::ModelProto &proto)
{
    std::map<std::string, int64_t> versions;
    for (const auto &import : proto.opset_import())
        versions.emplace(import.domain(), import.version());
    for (auto &function : *proto.mutable_functions())
        for (auto &import : *function.mutable_opset_import())
            if (!import.domain().empty() && import.domain() != "ai.onnx")
                import.set_version(
                    versions.emplace(import.domain(), import.version()).first->second);
}

kiln_status kiln_libonnx_inline(kiln_bytes model, kiln_buffer *out, kiln_error *err)
{
    return guarded(err, [&] {
        onnx::ModelProto proto = load(model);
        align_function_imports(proto);
        onnx::inliner::InlineLocalFunctions(proto, true);
        if (proto.functions_size())
            throw std::runtime_error("cannot inline the function " + proto.functions(0).name());
        save(proto, out);
    });
}

kiln_status kiln_libonnx_convert(kiln_bytes model, int opset, kiln_buffer *out, kiln_error *err)
{
    return guarded(err, [&] {
        onnx::ModelProto proto = load(model);
        infer_what_can_be(proto); /* Some adapters need ranks. */
        save(onnx::version_conversion::ConvertVersion(proto, opset), out);
    });
}

kiln_status kiln_libonnx_check(const char *path, int full, kiln_error *err)
{
    return guarded(err, [&] { onnx::checker::check_model(std::string(path), full != 0); });
}
