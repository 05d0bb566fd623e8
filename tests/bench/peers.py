"""Converts one model with another tool. Each imports only what it needs, since its memory is measured.

usage: python -m bench.peers PEER MODEL SAMPLES OUTPUT
"""

import sys
from pathlib import Path

from support.graphs import load_feeds

from bench.workloads import MODELS

# Without a reduced range, the products saturate on a CPU that lacks VNNI.
ORT_WEIGHTS = {"per_channel": True, "reduce_range": True}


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


def ort_best_for_convolutions(model, feeds, output):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        remaining = iter(feeds)

        def get_next(self):
            return next(self.remaining, None)

    prepared = output.with_name("prepared.onnx")
    quantization.quant_pre_process(model.path, prepared, skip_symbolic_shape=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(prepared, output, Reader(), activation_type=unsigned, **ORT_WEIGHTS)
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


PEERS = {"ort-dynamic": ort_dynamic, "ort-best": ort_best, "openvino": openvino_nncf}

if __name__ == "__main__":
    peer, name, samples, output = sys.argv[1:]
    PEERS[peer](MODELS[name], load_feeds(samples), Path(output))
