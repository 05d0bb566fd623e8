"""Times single int8 convolutions in Kiln, in oneDNN through OpenVINO, and in XNNPACK through LiteRT.

Each kind of layer is repeated in a chain of 8-bit tensors, so that its ends cost little.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as tflite
from ai_edge_litert.interpreter import Interpreter
from support.graphs import Graph
from support.random_regions import Network, Value
from support.table import Table

from bench import machine, runners, timing

LENGTH = 16
GRID = np.float32(0.05), np.uint8(0)


@dataclass(frozen=True)
class Layer:
    channels: int
    size: int
    side: int
    is_depthwise: bool = False

    @property
    def groups(self) -> int:
        return self.channels if self.is_depthwise else 1

    def weights(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each link of the chain, its int8 weight and their scales."""
        rng = np.random.default_rng(0)
        shape = (self.channels, self.channels // self.groups, self.size, self.size)
        scales = (rng.uniform(0.04, 0.05, self.channels) / np.prod(shape[1:]) ** 0.5).astype(np.float32)
        return [(rng.normal(0, 20, shape).clip(-64, 64).astype(np.int8), scales) for _ in range(LENGTH)]


LAYERS = {
    "3×3, 16 channels, 104×104": Layer(16, 3, 104),
    "3×3, 64 channels, 56×56": Layer(64, 3, 56),
    "3×3, 512 channels, 7×7": Layer(512, 3, 7),
    "1×1, 64 channels, 56×56": Layer(64, 1, 56),
    "1×1, 512 channels, 14×14": Layer(512, 1, 14),
    "depthwise 3×3, 144 channels, 56×56": Layer(144, 3, 56, is_depthwise=True),
    "depthwise 3×3, 576 channels, 14×14": Layer(576, 3, 14, is_depthwise=True),
}


def for_kiln(layer: Layer) -> onnx.ModelProto:
    net, pads = Network(0, rank=2), [layer.size // 2] * 2 + [0]
    x = net.g.QuantizeLinear(net.input(layer.channels).name, *GRID)
    fields = {"mode": "int8", "rank": 2, "groups": layer.groups, "pads_before": pads, "pads_after": pads}
    for weight, scales in layer.weights():
        x = net.fused(
            "QuantConv", (x, *GRID, weight, scales, *GRID), strides=[1, 1, 0], dilations=[1, 1, 0], **fields
        )
    return net.model(Value(net.g.DequantizeLinear(x, *GRID), layer.channels, None))


def for_openvino(layer: Layer) -> onnx.ModelProto:
    g, shape = Graph(), [1, layer.channels, layer.side, layer.side]
    x = g.DequantizeLinear(g.QuantizeLinear(g.input("x", shape), *GRID), *GRID)
    for weight, scales in layer.weights():
        real = g.DequantizeLinear(weight, scales, np.zeros(layer.channels, np.int8), axis=0)
        x = g.Conv(x, real, group=layer.groups, pads=[layer.size // 2] * 4)
        x = g.DequantizeLinear(g.QuantizeLinear(x, *GRID), *GRID)
    g.output(x, shape)
    return g.model()


def for_litert(layer: Layer) -> bytes:
    graph = tflite.SubGraphT(tensors=[], operators=[])
    model = tflite.ModelT(version=3, subgraphs=[graph], buffers=[tflite.BufferT()])
    kind = tflite.BuiltinOperator.DEPTHWISE_CONV_2D if layer.is_depthwise else tflite.BuiltinOperator.CONV_2D
    model.operatorCodes = [tflite.OperatorCodeT(deprecatedBuiltinCode=kind, builtinCode=kind, version=3)]

    def tensor(shape: tuple[int, ...], scales: np.ndarray, values: np.ndarray | None = None) -> int:
        grid = tflite.QuantizationParametersT(scale=scales, zeroPoint=[-128 * (values is None)] * len(scales))
        grid.quantizedDimension = 3 * (layer.is_depthwise and values is not None and values.ndim > 1)
        made = tflite.TensorT(shape=shape, type=tflite.TensorType.INT8, quantization=grid)
        if values is not None:
            made.type = tflite.TensorType.INT32 if values.ndim == 1 else made.type
            made.buffer = len(model.buffers)
            model.buffers.append(tflite.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        graph.tensors.append(made)
        return len(graph.tensors) - 1

    image = (1, layer.side, layer.side, layer.channels), np.array(GRID[:1])
    graph.inputs = graph.outputs = [tensor(*image)]
    for weight, scales in layer.weights():
        turned = weight.transpose((1, 2, 3, 0) if layer.is_depthwise else (0, 2, 3, 1))
        bias = tensor((layer.channels,), scales * GRID[0], np.zeros(layer.channels, np.int32))
        op = tflite.OperatorT(inputs=[*graph.outputs, tensor(turned.shape, scales, turned), bias])
        if layer.is_depthwise:
            op.builtinOptionsType = tflite.BuiltinOptions.DepthwiseConv2DOptions
            op.builtinOptions = tflite.DepthwiseConv2DOptionsT(strideW=1, strideH=1, depthMultiplier=1)
        else:
            op.builtinOptionsType = tflite.BuiltinOptions.Conv2DOptions
            op.builtinOptions = tflite.Conv2DOptionsT(strideW=1, strideH=1)
        op.outputs = graph.outputs = [tensor(*image)]
        graph.operators.append(op)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def xnnpack(layer: Layer) -> runners.Runner:
    interpreter = Interpreter(model_content=for_litert(layer), num_threads=1)
    interpreter.allocate_tensors()
    if interpreter._get_ops_details()[-1]["op_name"] != "DELEGATE":
        raise RuntimeError("LiteRT did not hand the layers to XNNPACK")

    def run(_: runners.Feed) -> list[np.ndarray]:
        interpreter.invoke()
        return []

    return runners.Runner(run)


def from_onnx(
    load: Callable[[Path, int], runners.Runner], model: onnx.ModelProto, path: Path
) -> runners.Runner:
    onnx.save(model, path)
    return load(path, 1)


def measure(layer: Layer, rounds: int, folder: Path) -> list[str]:
    feed = {"x": np.random.default_rng(0).random((1, layer.channels, layer.side, layer.side), np.float32)}
    onednn = from_onnx(runners.openvino_fixed, for_openvino(layer), folder / "qdq.onnx")
    if not (onednn.layers_in_int8 and all(onednn.layers_in_int8(feed))):
        raise RuntimeError("OpenVINO does not run the layers in int8")
    kiln = from_onnx(runners.provider, for_kiln(layer), folder / "fused.onnx")
    times_ms = timing.interleave({"kiln": kiln, "oneDNN": onednn, "XNNPACK": xnnpack(layer)}, feed, rounds)
    own_ms = times_ms.pop("kiln")
    multiply_adds = LENGTH * layer.weights()[0][0].size * layer.side**2
    speeds = (timing.speed_ratio(each_ms, own_ms) for each_ms in times_ms.values())
    return [f"{multiply_adds / np.median(own_ms) / 1e6:.0f}", *speeds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=25)
    rounds = parser.parse_args().rounds
    print(machine.describe(), flush=True)
    table = Table({"layer": 34, "10⁹ multiply-adds a second": 0, "over oneDNN": 16, "over XNNPACK": 16})
    with tempfile.TemporaryDirectory() as folder:
        for name, layer in LAYERS.items():
            table.row(name, *measure(layer, rounds, Path(folder)))


if __name__ == "__main__":
    main()
