"""Loads a converted model on a runtime, and asks the runtime how much of it runs in int8."""

import json
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from support import kiln

Feed = dict[str, np.ndarray]

# The GEMMs and convolutions of each runtime, by the names in its own record of a run.
ORT_INT8 = re.compile(r"Q(Linear)?(Conv|MatMul|Gemm|Attention)|.*Integer.*|DynamicQuantizeMatMul")
ORT_FLOAT = re.compile(r"(Fused|NhwcFused)?(Conv|ConvTranspose|MatMul|Gemm)|Attention")
OPENVINO_LAYERS = ("FullyConnected", "MatMul", "Convolution", "Deconvolution")


@dataclass
class Runner:
    run: Callable[[Feed], list[np.ndarray]]
    # For each GEMM and convolution that runs on a feed, whether it is int8. None for Kiln's provider.
    layers_in_int8: Callable[[Feed], list[bool]] | None = None


def _options(threads: int) -> Any:
    options = kiln.session_options(threads)
    # An idle pool that kept spinning would take a core from the next in turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def stock(path: Path, threads: int) -> Runner:
    def layers_in_int8(feed: Feed) -> list[bool]:
        with tempfile.TemporaryDirectory() as folder:
            options = _options(threads)
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/run"
            profiled = kiln.stock_session(path, options)
            profiled.run(None, feed)
            events = json.loads(Path(profiled.end_profiling()).read_text())
        ops = [event["args"]["op_name"] for event in events if event["name"].endswith("_kernel_time")]
        return [
            bool(ORT_INT8.fullmatch(op)) for op in ops if ORT_INT8.fullmatch(op) or ORT_FLOAT.fullmatch(op)
        ]

    session = kiln.stock_session(path, _options(threads))
    return Runner(lambda feed: session.run(None, feed), layers_in_int8)


def provider(path: Path, threads: int) -> Runner:
    session = kiln.provider_session(path, _options(threads))
    return Runner(lambda feed: session.run(None, feed))


def openvino(path: Path, threads: int, fixes_shapes: bool = False) -> Runner:
    """With `fixes_shapes`, the model is compiled for each feed's own, which lets OpenVINO fuse more."""
    import openvino as ov

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": 1,
        "INFERENCE_PRECISION_HINT": "f32",  # Or what is not int8 becomes bf16 where the CPU has it.
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
    }
    core, requests = ov.Core(), {}

    def request_for(feed: Feed) -> Any:
        shapes = tuple((name, array.shape) for name, array in feed.items() if fixes_shapes)
        if shapes not in requests:
            model = core.read_model(path)
            if shapes:
                model.reshape({name: list(shape) for name, shape in shapes})
            requests.clear()
            requests[shapes] = core.compile_model(model, "CPU", settings).create_infer_request()
        return requests[shapes]

    def run(feed: Feed) -> list[np.ndarray]:
        return list(request_for(feed).infer(feed, share_inputs=True).to_tuple())

    def layers_in_int8(feed: Feed) -> list[bool]:
        run(feed)
        ops = [
            op.get_rt_info() for op in request_for(feed).get_compiled_model().get_runtime_model().get_ops()
        ]
        layers = [op for op in ops if op["layerType"].astype(str) in OPENVINO_LAYERS]
        return [op["runtimePrecision"].astype(str) in ("u8", "i8") for op in layers]

    return Runner(run, layers_in_int8)


def openvino_fixed(path: Path, threads: int) -> Runner:
    return openvino(path, threads, fixes_shapes=True)
