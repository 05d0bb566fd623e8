"""A sound int8 result stops being verified when its file or its provider is broken."""

import os

import onnx
import pytest
from onnx import helper, numpy_helper
from support import kiln
from support.graphs import mlp, random_feeds
from support.verify import verify


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    feeds = random_feeds(mlp(), 32)
    done = kiln.convert(tmp_path_factory.mktemp("job"), mlp(), feeds, "--goal", "size")
    assert done.verdict == "verified", done.stderr
    return onnx.load(done.output), feeds


def with_provider(fault):
    return {"env": os.environ | {"KILN_PROVIDER_DIR": str(kiln.BUILD / "tests" / f"{fault}_provider")}}


def test_the_fused_run_counts_its_kernels(tmp_path, converted):
    result = verify(tmp_path, mlp(), *converted)
    assert result.verdict == "verified" and result.report["ops"] == {"QuantLinear": 2}
    assert result.report["runs"][-1]["kernel_calls"] == 2 * 32
    fallen_back = verify(tmp_path, mlp(), *converted, **with_provider("absent"))
    assert fallen_back.status == 3 and "0 kernels where 64" in fallen_back.stderr
    assert fallen_back.report is None


def test_a_provider_may_decline_a_node_by_its_shape(tmp_path, converted):
    result = verify(tmp_path, mlp(), *converted, **with_provider("choosy"))
    assert result.verdict == "verified"
    assert result.report["runs"][-1]["kernel_calls"] == 32


def test_a_corrupted_scale_is_rejected(tmp_path, converted):
    model = onnx.load_from_string(converted[0].SerializeToString())
    name = [node for node in model.graph.node if node.op_type.startswith("QuantLinear")][-1].input[2]
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    scales = numpy_helper.to_array(tensor).copy()
    scales[5] *= 2
    tensor.CopyFrom(numpy_helper.from_array(scales, name))
    assert verify(tmp_path, mlp(), model, converted[1]).verdict == "rejected"


def test_a_broken_kernel_is_rejected(tmp_path, converted):
    result = verify(tmp_path, mlp(), *converted, **with_provider("wrong"))
    assert result.verdict == "rejected" and "through Kiln's provider" in result.reason
    assert {run["name"]: run["passed"] for run in result.report["runs"]} == {"portable": True, "fused": False}


def test_an_edited_body_is_judged_as_written(tmp_path, converted):
    model = onnx.load_from_string(converted[0].SerializeToString())
    for function in model.functions:
        function.node[-1].output[0] = "edited"
        function.node.append(helper.make_node("Neg", ["edited"], function.output))
    result = verify(tmp_path, mlp(), model, converted[1])
    assert result.verdict == "rejected" and result.report["ops"] == {}
