"""What the front end reads from an ONNX file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from .errors import Refusal, require

QUANTISED_OPS = {"DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "MatMulNBits", "QLinearConv"}


@dataclass(frozen=True)
class Graph:
    path: Path
    inputs: dict[str, Any]  # Their NumPy types.
    outputs: list[str]
    external_files: list[PurePosixPath]
    is_fp32: bool
    shapes: dict[str, list[int]]  # Of the inputs, with 0 for a free axis.


def _external_locations(message: Any) -> Iterator[str]:
    if message.DESCRIPTOR.name == "TensorProto":
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _external_locations(child)


def read_graph(path: Path) -> Graph:
    onnx = require("onnx", "reading a model")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except require("google.protobuf.message", "reading a model").DecodeError:
        raise Refusal(f"{path} is not an ONNX model") from None
    external = sorted(set(map(PurePosixPath, _external_locations(model))))
    for location in external:
        if location.is_absolute() or ".." in location.parts:
            raise Refusal(f"{path} names '{location}', which is outside its folder")

    graph = model.graph
    weights = {tensor.name: tensor.data_type for tensor in graph.initializer}
    types = {each.name: each.type.tensor_type.elem_type for each in graph.input if each.name not in weights}
    is_lowered = {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16} & set(weights.values()) or any(
        node.op_type in QUANTISED_OPS or node.domain == "ai.kiln" for node in graph.node
    )
    return Graph(
        path,
        {name: onnx.helper.tensor_dtype_to_np_dtype(kind) if kind else None for name, kind in types.items()},
        [output.name for output in graph.output],
        external,
        not is_lowered,
        {
            each.name: [max(dim.dim_value, 0) for dim in each.type.tensor_type.shape.dim]
            for each in graph.input
        },
    )
