"""Times the CPU provider's kernels beside their bodies on awkward shapes, and shows which it declines."""

import functools
import os
from collections.abc import Iterator

import numpy as np
from onnx import TensorProto, helper
from support import kiln
from support.fused import Fused, kernel_calls, onnx_type
from support.table import Table

from bench import timing
from bench.runners import Runner

ROUNDS = 25
RNG = np.random.default_rng(0)

LINEARS = [(20000, 2, 2), (20000, 8, 16), (5000, 256, 1), (1, 4096, 4096), (3, 2048, 2048), (32, 40000, 64)]
NORMS = [(20000, 2), (20000, 8), (20000, 12), (10000, 32)]
ATTENTIONS = [(1, queries, 2000, 64) for queries in (1, 3, 8, 12)] + [(20, 1, 500, 8), (300, 8, 8, 64)]


def normal(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32)


def cases() -> Iterator[tuple[str, Fused]]:
    for rows, depth, columns in LINEARS:
        weight = RNG.integers(-64, 64, (depth, columns), np.int8)
        inputs = {"x": normal(rows, depth), "weight": weight, "weight_scale": normal(columns)}
        linear = functools.partial(Fused, "QuantLinear", weight_dtype=TensorProto.INT8, min=-128, max=127)
        yield f"row, {rows} x {depth} x {columns}", linear(inputs, scaling="row")
        inputs = inputs | {"x_scale": np.array(0.02, np.float32)}
        yield f"static, {rows} x {depth} x {columns}", linear(inputs, scaling="static")
    for rows, width in NORMS:
        yield (
            f"{rows} x {width}",
            Fused("Norm", {"x": normal(rows, width), "gain": normal(width)}, epsilon=1e-5),
        )
    layouts = {f"{name}_layout": "heads" for name in "qkvy"}
    for batch, queries, keys, size in ATTENTIONS:
        inputs = {name: normal(batch, 8, queries if name == "q" else keys, size) for name in "qkv"}
        sizes = {"heads": 8, "kv_heads": 8, "head_size": size, "value_size": size}
        label = f"{batch} x {queries} queries, {keys} keys of {size}"
        yield label, Fused("Attention", inputs, scale=0.2, **sizes, **layouts)


def main() -> None:
    table = Table({"op": 11, "shape": 34, "the kernel's speed over the body's": 0, "by default": 0})
    for label, op in cases():
        model = op.model()
        for value, array in zip(model.graph.input, op.feed.values(), strict=True):
            value.type.CopyFrom(helper.make_tensor_type_proto(onnx_type(array.dtype), array.shape))
        os.environ["KILN_CPU_DECLINE"] = "auto"
        before = kernel_calls()
        kiln.provider_session(model).run(None, op.feed)
        choice = "taken" if kernel_calls() > before else "declined"
        os.environ["KILN_CPU_DECLINE"] = "never"
        sessions = {"body": kiln.stock_session(model), "kernel": kiln.provider_session(model)}
        runners = {name: Runner(functools.partial(each.run, None)) for name, each in sessions.items()}
        times_ms = timing.interleave(runners, op.feed, ROUNDS, turn_s=0.002)
        table.row(op.family, label, timing.speed_ratio(times_ms["body"], times_ms["kernel"]), choice)


if __name__ == "__main__":
    main()
