"""Converts one model with another tool. Each imports only what it needs, since its memory is measured.

usage: python -m bench.peers PEER MODEL SAMPLES OUTPUT
"""

import sys
from importlib.metadata import version
from pathlib import Path

from support.graphs import load_feeds

from bench import machine
from bench.workloads import BY_LABEL, Model

# Raise it with any change to a recipe below, so that cached conversions are made again.
REVISION = 1

ORT_WEIGHTS = {"per_channel": True, "reduce_range": machine.saturates()}
PER_CHANNEL_OPSET = 13


def ort_dynamic(model, feeds, output):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(model.path, output, op_types_to_quantize=["MatMul"], **ORT_WEIGHTS)


def ort_best_for_transformer(model, output):
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    fused = output.with_name("fused.onnx")
    optimised = optimize_model(str(model.path), model.transformer, model.heads, model.width)
    optimised.save_model_to_file(str(fused))
    print("fused:", {op: count for op, count in optimised.get_fused_operator_statistics().items() if count})
    del optimised
    quantize_dynamic(
        fused,
        output,
        op_types_to_quantize=["MatMul", "Attention"],
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
        **ORT_WEIGHTS,
    )
    fused.unlink()


def _quantize_static(source, feeds, output, **options):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        remaining = iter(feeds)

        def get_next(self):
            return next(self.remaining, None)

    quantization.quantize_static(source, output, Reader(), **options)


def ort_default(model, feeds, output):
    """With no options: dynamic for a transformer and otherwise static, as its manual advises."""
    from onnxruntime.quantization import quantize_dynamic

    if model.transformer:
        quantize_dynamic(model.path, output)
    else:
        _quantize_static(model.path, feeds, output)


def ort_best_for_convolutions(model, feeds, output):
    import onnx
    from onnxruntime import quantization

    prepared = output.with_name("prepared.onnx")
    quantization.quant_pre_process(model.path, prepared, skip_symbolic_shape=True)
    loaded = onnx.load(prepared)
    if any(not each.domain and each.version < PER_CHANNEL_OPSET for each in loaded.opset_import):
        onnx.save(onnx.version_converter.convert_version(loaded, PER_CHANNEL_OPSET), prepared)
    _quantize_static(
        prepared,
        feeds,
        output,
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=model.static_ops,
        **ORT_WEIGHTS,
    )
    prepared.unlink()


def ort_best(model, feeds, output):
    if model.transformer:
        ort_best_for_transformer(model, output)
    else:
        ort_best_for_convolutions(model, feeds, output)


def openvino_nncf(model, feeds, output):
    import nncf
    import openvino

    quantised = nncf.quantize(
        openvino.Core().read_model(model.path),
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        model_type=nncf.ModelType.TRANSFORMER if model.transformer else None,
    )
    openvino.save_model(quantised, output, compress_to_fp16=False)


PEERS = {
    "ort-default": ort_default,
    "ort-dynamic": ort_dynamic,
    "ort-best": ort_best,
    "openvino": openvino_nncf,
}


def settings(peer: str, model: Model) -> tuple[object, ...]:
    """All that a conversion depends on, beside its model and samples."""
    if peer == "openvino":
        return REVISION, version("openvino"), version("nncf")
    return REVISION, version("onnxruntime"), ORT_WEIGHTS, model.static_ops


if __name__ == "__main__":
    peer, name, samples, output = sys.argv[1:]
    PEERS[peer](BY_LABEL[name], load_feeds(samples), Path(output))
