"""ONNX's backend test suite through the fp32 passes, with and without the provider.

Every model that stock ONNX Runtime runs correctly must still give the expected outputs.
"""

import argparse
import collections
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper
from support.fusion import Fuser, FusionError
from support.kiln import convert, provider_session, stock_session

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"


def find_cases(pattern=""):
    return [
        path.parent for path in sorted(DATA.glob("*/*/model.onnx")) if re.search(pattern, path.parent.name)
    ]


def _load(path, value_type):
    message, convert = {
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    }.get(value_type.WhichOneof("value"), (onnx.TensorProto, numpy_helper.to_array))
    return convert(message.FromString(path.read_bytes()))


def _expect_equal(got, want):
    if isinstance(want, list):
        for a, b in zip(got, want, strict=True):
            _expect_equal(a, b)
    elif want is None or want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want)
    else:  # The suite's own relative tolerance. The absolute one allows for sums in another order.
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-6, strict=True)


def _find_fault(open_session, model, original, case):
    """What goes wrong with the case's data, or None."""
    constants = {tensor.name for tensor in original.graph.initializer}
    inputs = [value for value in original.graph.input if value.name not in constants]
    try:
        session = open_session(model)
        for data in sorted(case.glob("test_data_set_*")):
            feed = {value.name: _load(data / f"input_{i}.pb", value.type) for i, value in enumerate(inputs)}
            want = [
                _load(data / f"output_{i}.pb", value.type) for i, value in enumerate(original.graph.output)
            ]
            _expect_equal(session.run(None, feed), want)
    except Exception as problem:  # The runtime's errors share no narrower base.
        return " ".join(str(problem).split())[:300] or type(problem).__name__
    return None


def convert_as_a_user(path):
    """The whole of `kiln convert --precision fp32`, with the case's data for samples."""
    with tempfile.TemporaryDirectory() as folder:
        options = ("--precision", "fp32", "--threads", 1, "--quiet", "--allow-unproven")
        has_inputs = any(path.parent.glob("*/input_0.pb"))
        result = convert(folder, path, path.parent if has_inputs else None, *options)
        if "it holds NaN" in result.stderr:  # No sample may, so the inputs are generated.
            result = convert(folder, path, None, *options)
        if result.status:
            raise FusionError(result.stderr.strip() or result.report["reason"])
        return onnx.load(result.output)


def check(case, fuser):
    """Returns "passed", "out of scope" if the runtime fails the original, or else the fault."""
    original = onnx.load(case / "model.onnx")
    if _find_fault(stock_session, original, original, case):
        return "out of scope"
    try:
        fused = fuser(case / "model.onnx")
        onnx.checker.check_model(fused)
    except (FusionError, onnx.checker.ValidationError) as problem:
        return str(problem)
    for open_session in (stock_session, provider_session):
        if fault := _find_fault(open_session, fused, original, case):
            return f"{open_session.__name__}: {fault}"
    return "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take one case in N")
    parser.add_argument("--convert", action="store_true", help="run `kiln convert`, not its passes alone")
    options = parser.parse_args()
    ort.set_default_logger_severity(4)
    totals = collections.Counter()
    with Fuser() as fuser:
        for case in find_cases(options.pattern)[:: options.every]:
            outcome = check(case, convert_as_a_user if options.convert else fuser)
            if outcome not in ("passed", "out of scope"):
                print(f"{case.name}: {outcome}", flush=True)
                outcome = "failed"
            totals[outcome] += 1
    print(", ".join(f"{totals[key]} {key}" for key in ("passed", "failed", "out of scope")))
    return 1 if totals["failed"] or not totals["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())
