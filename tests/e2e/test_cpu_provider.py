"""libkiln_cpu.so inside ONNX Runtime: what it takes, what it leaves and what it refuses."""

import ctypes
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import kiln
from support.fused import Error, Fused, kernel_calls
from support.graphs import mlp, random_feeds

RNG = np.random.default_rng(3)
INPUTS = {
    "x": RNG.standard_normal((5, 40), np.float32),
    "weight": RNG.integers(-64, 65, (40, 24), np.int8),
    "weight_scale": np.full(24, 0.01, np.float32),
    "bias": RNG.standard_normal(24, np.float32),
}


def linear(**changed):
    return Fused("QuantLinear", INPUTS | changed, weight_dtype=TensorProto.INT8, scaling="row")


def run_counting(model, feed, options=None):
    """The first output, and how many kernels ran. It must be what stock ONNX Runtime gives."""
    session = kiln.provider_session(model, options)
    before = kernel_calls()
    y = session.run(None, feed)[0]
    calls = kernel_calls() - before
    np.testing.assert_allclose(y, kiln.stock_session(model).run(None, feed)[0], atol=1e-5)
    return y, calls


def test_it_links_only_the_c_library():
    dynamic = subprocess.check_output(["readelf", "-d", kiln.CPU_PROVIDER], text=True)
    for name in re.findall(r"NEEDED.*\[(.*)\]", dynamic):
        assert re.match(r"(libc|libm|libpthread)\.so|ld-linux", name)
    assert "libc.so" in dynamic and "PATH" not in dynamic


def test_it_describes_and_checks_itself(monkeypatch):
    library, text, error = ctypes.CDLL(str(kiln.CPU_PROVIDER)), ctypes.create_string_buffer(256), Error()
    assert library.kiln_provider_self_check(0, text, ctypes.byref(error)) == 0, error.message
    assert library.kiln_provider_probe(1, text, ctypes.byref(error)) != 0
    monkeypatch.setenv("KILN_CPU_ISA", "portable")
    assert library.kiln_provider_probe(0, text, ctypes.byref(error)) == 0
    assert text.value.endswith(b"(portable)")
    monkeypatch.setenv("KILN_CPU_ISA", "mmx")
    assert library.kiln_provider_probe(0, text, ctypes.byref(error)) != 0
    assert re.match(rb"KILN_CPU_ISA: 'mmx' is no instruction set.* portable$", error.message)


@pytest.mark.parametrize("name, value", [("KILN_CPU_ISA", "portable"), ("KILN_CPU_DECLINE", "int8")])
def test_a_cpu_without_faster_kernels_leaves_the_work_to_the_runtime(monkeypatch, tmp_path, name, value):
    monkeypatch.delenv("KILN_CPU_DECLINE")
    monkeypatch.setenv(name, value)
    assert run_counting(linear().model(), linear().feed)[1] == 0
    done = kiln.convert(tmp_path, mlp(), random_feeds(mlp()), "--goal", "size")
    assert done.verdict == "verified", done.stderr
    assert done.report["runs"][-1]["expected_kernel_calls"] == 0


@pytest.mark.parametrize("width, calls", [(2, 0), (32, 1)])
def test_it_declines_a_shape_at_which_the_runtime_is_faster(monkeypatch, width, calls):
    monkeypatch.delenv("KILN_CPU_DECLINE")
    op = Fused("Norm", {"x": np.eye(width, dtype=np.float32), "gain": np.ones(width, np.float32)})
    assert run_counting(op.model(), op.feed)[1] == calls


def test_it_packs_at_the_first_run_if_it_may_not_before():
    options = kiln.session_options()
    options.add_session_config_entry("session.disable_prepacking", "1")
    assert run_counting(linear().model(), linear().feed, options)[1] == 1


def test_concurrent_runs_do_not_disturb_one_another():
    session = kiln.provider_session(linear().model(), kiln.session_options(threads=2))
    feeds = [{"x": RNG.standard_normal((1 + 131 * i % 900, 40), np.float32)} for i in range(64)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed)[0], feeds))
    stock = kiln.stock_session(linear().model())
    for feed, got in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(got, stock.run(None, feed)[0])


def test_a_branch_runs_the_kernel_on_an_outer_weight_that_others_share():
    model = linear().model()
    inner = onnx.NodeProto.FromString(model.graph.node[0].SerializeToString())
    inner.output[0], model.graph.node[0].output[0] = "inner", "outer"
    branch = helper.make_graph([inner], "branch", [], [helper.make_tensor_value_info("inner", 1, None)])
    model.graph.input.append(helper.make_tensor_value_info("flag", TensorProto.BOOL, []))
    model.graph.node.append(helper.make_node("If", ["flag"], ["z"], then_branch=branch, else_branch=branch))
    model.graph.node.append(helper.make_node("Add", ["outer", "z"], ["y"]))
    assert run_counting(model, linear().feed | {"flag": np.array(True)})[1] == 2


@pytest.mark.parametrize(
    "name, value",
    [("from_the_future", 1), ("activation", "swish"), ("activation", 1), ("wide", 2), ("zero", 2**40)],
)
def test_an_attribute_that_it_does_not_understand_leaves_the_node_to_its_body(name, value):
    model = linear().model()
    model.graph.node[0].attribute.append(helper.make_attribute(name, value))
    if name not in model.functions[0].attribute:
        model.functions[0].attribute.append(name)
    assert run_counting(model, linear().feed)[1] == 0


def test_a_weight_that_a_caller_may_replace_is_left_to_the_body():
    model = linear().model()
    model.graph.input.append(helper.make_tensor_value_info("weight", TensorProto.INT8, [40, 24]))
    assert run_counting(model, linear().feed | {"weight": -INPUTS["weight"]})[1] == 0


@pytest.mark.parametrize("number, calls", [(128, 1), (129, 0)])
def test_variants_past_the_last_registered_name_run_as_bodies(number, calls):
    model = linear().model()
    model.graph.node[0].op_type = model.functions[0].name = f"QuantLinear_{number}"
    assert run_counting(model, linear().feed)[1] == calls


def test_an_edited_body_is_obeyed(tmp_path):
    model = linear().model()
    onnx.save(model, tmp_path / "whole.onnx")
    y, calls = run_counting(tmp_path / "whole.onnx", linear().feed)
    assert calls == 1

    next(node for node in model.functions[0].node if node.output == ["y"]).op_type = "Neg"
    onnx.save(model, tmp_path / "edited.onnx")
    edited, calls = run_counting(tmp_path / "edited.onnx", linear().feed)
    assert calls == 0
    np.testing.assert_array_equal(edited, -y)


@pytest.mark.parametrize("head_size, dtype", [(256, np.float32), (257, np.float32), (8, np.float16)])
def test_it_takes_exactly_what_the_op_table_promises(head_size, dtype):
    inputs = {name: RNG.standard_normal((1, 9, head_size)).astype(dtype) for name in "qkv"}
    sizes = {"heads": 1, "kv_heads": 1, "head_size": head_size, "value_size": head_size}
    op = Fused(
        "Attention", inputs, scale=0.1, dtype=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), **sizes
    )
    assert run_counting(op.model(), op.feed)[1] == op.cpu_runs == (head_size == 256)


@pytest.mark.parametrize(
    "changed, message",
    [
        ({"x": np.zeros((5, 41), np.float32)}, r"'x' has the shape \[5, 41\].*\[40, 24\]"),
        ({"x": np.zeros((), np.float32)}, r"'x' has the shape \[\]"),
        ({"residual": np.zeros((4, 24), np.float32)}, r"'residual' has the shape \[4, 24\]"),
        ({"smooth": np.ones(39, np.float32)}, r"'smooth' has the shape \[39\]"),
        ({"bias": np.zeros(23, np.float32)}, r"'bias' has the shape \[23\]"),
        ({"weight_scale": np.ones(3, np.float32)}, r"'weight_scale' has the shape \[3\]"),
        ({"weight": np.zeros((2, 40, 24), np.int8)}, "'weight'.*a matrix"),
    ],
)
def test_inputs_that_do_not_fit_are_named(changed, message):
    with pytest.raises(Exception, match=message):
        linear(**changed).on_provider()


def test_an_input_of_another_type_is_named():
    """The runtime's own type inference stops such a model first, so this asks the shared check."""
    with pytest.raises(ValueError, match="'weight' is uint8, and must be int8"):
        linear(weight=np.zeros((40, 24), np.uint8)).on_reference()


@pytest.mark.parametrize(
    "name, shape",
    [("q", (2, 3, 7)), ("k", (3, 4, 8)), ("v", (2, 5, 8)), ("mask", (3, 5)), ("mask", (2, 2, 2, 3, 4))],
)
def test_attention_inputs_that_do_not_fit_are_named(name, shape):
    shapes = {"q": (2, 3, 8), "k": (2, 4, 8), "v": (2, 4, 8), name: shape}
    inputs = {key: np.zeros(value, np.float32) for key, value in shapes.items()}
    op = Fused("Attention", inputs, heads=2, kv_heads=2, head_size=4, value_size=4, scale=1.0)
    with pytest.raises(Exception, match=f"Attention's input '{name}' has the shape"):
        op.on_provider()
