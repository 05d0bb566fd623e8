#include "passes/io/libonnx.h"

#include <onnx/checker.h>
#include <onnx/defs/parser.h>
#include <onnx/inliner/inliner.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>
#include <unordered_map>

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

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using Imports = google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>;

const onnx::OpSchema *schema_of(const onnx::NodeProto &node, const Imports &imports)
{
    const auto plain = [](const std::string &domain) { return domain == "ai.onnx" ? "" : domain; };
    const onnx::OpSchema *schema = nullptr;
    for (const auto &import : imports)
        if (plain(import.domain()) == plain(node.domain()))
            schema = onnx::OpSchemaRegistry::Schema(
                node.op_type(), static_cast<int>(import.version()), plain(node.domain()));
    return schema;
}

/* ONNX has withdrawn this op, which the runtime still runs. Its successor has the same operands. */
bool is_first_group_norm(const onnx::OpSchema *schema)
{
    return schema && schema->deprecated() && schema->Name() == "GroupNormalization";
}

/* Inference and the converter take for granted that a node has what its schema demands. The runtime
 * applies the same test, so this refuses nothing that runs. */
void verify_nodes(const Nodes &nodes, const Imports &imports)
{
    for (const auto &node : nodes) {
        if (const onnx::OpSchema *schema = schema_of(node, imports)) {
            if (is_first_group_norm(schema))
                schema = onnx::OpSchemaRegistry::Schema(schema->Name(), 21);
            try {
                schema->Verify(node);
            } catch (const std::exception &problem) {
                throw std::runtime_error(node.op_type() + " '" + node.name() +
                                         "' is malformed: " + problem.what());
            }
        }
        for (const auto &attribute : node.attribute())
            verify_nodes(attribute.g().node(), imports);
    }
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

/* libonnx's version converter takes time quadratic in the size of a graph, so it is given a few
 * nodes at a time. Those that hold subgraphs have not changed their meaning since opset 9. */
class OpsetConverter
{
  public:
    OpsetConverter(const onnx::ModelProto &model, int opset) : opset_(opset)
    {
        empty_.set_ir_version(model.ir_version());
        *empty_.mutable_opset_import() = model.opset_import();
        collect_types(model.graph());
    }

    void convert(onnx::GraphProto &graph)
    {
        constexpr int piece_nodes = 256;
        google::protobuf::RepeatedPtrField<onnx::NodeProto> nodes;
        nodes.Swap(graph.mutable_node());
        onnx::ModelProto piece = empty_;
        for (auto &node : nodes) {
            /* The runtime has ops of its own in the standard domain, and some before their time. */
            const onnx::OpSchema *schema = schema_of(node, empty_.opset_import());
            bool stays = is_first_group_norm(schema) ||
                         (!schema && (node.op_type() == "LayerNormalization" ||
                                      node.op_type() == "SimplifiedLayerNormalization"));
            for (auto &attribute : *node.mutable_attribute()) {
                if (attribute.has_g())
                    convert(*attribute.mutable_g());
                stays |= attribute.has_g();
            }
            if (stays || piece.graph().node_size() == piece_nodes)
                flush(piece, graph);
            *(stays ? graph : *piece.mutable_graph()).add_node() = std::move(node);
        }
        flush(piece, graph);
    }

  private:
    using Names = std::unordered_map<std::string, std::string>;

    void collect_types(const onnx::GraphProto &graph)
    {
        for (const auto *infos : {&graph.input(), &graph.value_info(), &graph.output()})
            for (const auto &info : *infos)
                types_[info.name()] = info.type();
        for (const auto &tensor : graph.initializer()) {
            auto *type = types_[tensor.name()].mutable_tensor_type();
            type->set_elem_type(tensor.data_type());
            type->mutable_shape()->clear_dim();
            for (const int64_t size : tensor.dims())
                type->mutable_shape()->add_dim()->set_dim_value(size);
        }
        for (const auto &node : graph.node()) {
            for (const auto &name : node.output())
                types_.try_emplace(name);
            for (const auto &attribute : node.attribute())
                collect_types(attribute.g());
        }
    }

    void declare(const std::string &name, Names &names,
                 google::protobuf::RepeatedPtrField<onnx::ValueInfoProto> *infos)
    {
        if (!names.emplace(name, name).second)
            return;
        auto *info = infos->Add();
        info->set_name(name);
        *info->mutable_type() = types_[name];
    }

    /* The names that the converter invents are unique only within their piece. */
    void rename(std::string &name, Names &names)
    {
        auto [entry, is_new] = names.emplace(name, name);
        while (is_new && !types_.try_emplace(entry->second).second)
            entry->second = name + "_" + std::to_string(++serial_);
        name = entry->second;
    }

    /* Converts the nodes of `piece` and moves them to the end of `graph`. */
    void flush(onnx::ModelProto &piece, onnx::GraphProto &graph)
    {
        if (!piece.graph().node_size())
            return;
        Names names{{"", ""}};
        for (const auto &node : piece.graph().node()) {
            for (const auto &name : node.input())
                declare(name, names, piece.mutable_graph()->mutable_input());
            for (const auto &name : node.output())
                declare(name, names, piece.mutable_graph()->mutable_output());
        }
        piece = onnx::version_conversion::ConvertVersion(piece, opset_);
        for (auto &tensor : *piece.mutable_graph()->mutable_initializer()) {
            rename(*tensor.mutable_name(), names);
            *graph.add_initializer() = std::move(tensor);
        }
        for (auto &node : *piece.mutable_graph()->mutable_node()) {
            for (auto *list : {node.mutable_input(), node.mutable_output()})
                for (auto &name : *list)
                    rename(name, names);
            *graph.add_node() = std::move(node);
        }
        piece = empty_;
    }

    onnx::ModelProto empty_;
    int opset_;
    std::unordered_map<std::string, onnx::TypeProto> types_; /* Has every name in the model. */
    size_t serial_ = 0;
};

/* The runtime reads a function's body at the model's opsets, whatever the function imports. Only a
 * body that makes no sense there is left for the inliner to convert. */
void align_function_imports(onnx::ModelProto &model)
{
    std::map<std::string, int64_t> versions;
    for (const auto &import : model.opset_import())
        versions.emplace(import.domain(), import.version());
    for (auto &function : *model.mutable_functions()) {
        kiln_error ignored;
        const bool fits = guarded(&ignored, [&] {
                              verify_nodes(function.node(), model.opset_import());
                          }) == KILN_OK;
        for (auto &import : *function.mutable_opset_import())
            if (fits || !import.domain().empty())
                import.set_version(
                    versions.emplace(import.domain(), import.version()).first->second);
    }
}

/* The inliner knows nothing of a function's default attributes, so each call is made to spell them
 * out. A call inside a function may pass on an attribute that only some callers give, so each set
 * of given attributes gets its own copy of the function. */
class DefaultSpeller
{
  public:
    explicit DefaultSpeller(onnx::ModelProto &model) : model_(model)
    {
        for (auto &function : *model.mutable_functions())
            originals_[{function.domain(), function.name(), function.overload()}] =
                std::move(function);
        model.clear_functions();
    }

    void spell(Nodes &nodes, const std::set<std::string> &given)
    {
        for (auto &node : nodes) {
            auto &attributes = *node.mutable_attribute();
            const auto is_unset = [&](const auto &attribute) {
                return !attribute.ref_attr_name().empty() &&
                       !given.count(attribute.ref_attr_name());
            };
            attributes.erase(std::remove_if(attributes.begin(), attributes.end(), is_unset),
                             attributes.end());
            const auto called = originals_.find({node.domain(), node.op_type(), node.overload()});
            if (called != originals_.end())
                spell_call(node, called->second);
            for (auto &attribute : attributes)
                if (attribute.has_g())
                    spell(*attribute.mutable_g()->mutable_node(), given);
        }
    }

  private:
    void spell_call(onnx::NodeProto &call, const onnx::FunctionProto &function)
    {
        std::set<std::string> given;
        for (const auto &attribute : call.attribute())
            given.insert(attribute.name());
        for (const auto &attribute : function.attribute_proto())
            if (given.insert(attribute.name()).second)
                *call.add_attribute() = attribute;
        const auto [entry, is_new] =
            overloads_.try_emplace({&function, given}, std::to_string(overloads_.size()));
        call.set_overload(entry->second);
        if (!is_new)
            return;
        onnx::FunctionProto copy = function;
        copy.set_overload(entry->second);
        spell(*copy.mutable_node(), given);
        *model_.add_functions() = std::move(copy);
    }

    onnx::ModelProto &model_;
    std::map<std::tuple<std::string, std::string, std::string>, onnx::FunctionProto> originals_;
    std::map<std::pair<const onnx::FunctionProto *, std::set<std::string>>, std::string> overloads_;
};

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

kiln_status kiln_libonnx_inline(kiln_bytes model, kiln_buffer *out, kiln_error *err)
{
    return guarded(err, [&] {
        onnx::ModelProto proto = load(model);
        align_function_imports(proto);
        verify_nodes(proto.graph().node(), proto.opset_import());
        DefaultSpeller(proto).spell(*proto.mutable_graph()->mutable_node(), {});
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
        OpsetConverter(proto, opset).convert(*proto.mutable_graph());
        for (auto &import : *proto.mutable_opset_import())
            if (import.domain().empty() || import.domain() == "ai.onnx")
                import.set_version(opset);
        save(proto, out);
    });
}

kiln_status kiln_libonnx_verify_nodes(kiln_bytes model, kiln_error *err)
{
    return guarded(err, [&] {
        const onnx::ModelProto proto = load(model);
        verify_nodes(proto.graph().node(), proto.opset_import());
    });
}

int kiln_libonnx_knows(const char *op_type, int opset)
{
    return onnx::OpSchemaRegistry::Schema(op_type, opset) != nullptr;
}

uint32_t kiln_libonnx_required_slots(const char *op_type, int opset, int outputs)
{
    const onnx::OpSchema *schema = onnx::OpSchemaRegistry::Schema(op_type, opset);
    uint32_t bits = 0, bit = 1;
    if (!schema) /* Passes know an op by its name, even in an opset from before its time. */
        schema = onnx::OpSchemaRegistry::Schema(op_type);
    if (!schema)
        return 0;
    for (const auto &slot : outputs ? schema->outputs() : schema->inputs()) {
        const bool needs_one =
            !outputs && slot.GetOption() == onnx::OpSchema::Variadic && slot.GetMinArity() > 0;
        bits |= slot.GetOption() == onnx::OpSchema::Single || needs_one ? bit : 0;
        bit <<= 1;
    }
    return bits;
}

kiln_status kiln_libonnx_check(const char *path, int full, kiln_error *err)
{
    return guarded(err, [&] { onnx::checker::check_model(std::string(path), full != 0); });
}
