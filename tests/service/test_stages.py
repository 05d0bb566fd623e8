"""What a job's stages decide before and after the search, and how its report says so."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import kiln
from support.graphs import Graph, mlp, random_feeds
from support.verify import verify


def stages(done):
    return [stage["name"] for stage in done.report["stages"]]


def test_samples_that_can_prove_nothing_end_the_job_before_its_search(tmp_path):
    feeds = random_feeds(mlp(), 4)
    early = kiln.convert(tmp_path, mlp(), feeds, "--goal", "size", name="early")
    assert (early.status, early.verdict) == (1, "unproven") and "too few samples" in early.report["reason"]
    assert stages(early) == ["import", "reference"] and not early.output.exists()
    taken = kiln.convert(tmp_path, mlp(), feeds, "--goal", "size", "--allow-unproven")
    assert (taken.status, taken.verdict) == (0, "unproven") and taken.output.exists()


def test_a_random_op_is_named(tmp_path):
    g = Graph()
    y = g.linear(g.input("x", ["n", 64]), 64, 64)
    g.output(g.Add(y, g.RandomNormalLike(y)), ["n", 64], name="y")
    done = kiln.convert(tmp_path, g.model(), random_feeds(g.model(), 32))
    assert done.verdict == "unproven" and "random" in done.report["reason"]
    assert "random op, RandomNormalLike" in done.stdout and "--max-error" not in done.stdout


def test_the_figures_of_a_report_agree(tmp_path):
    feeds = random_feeds(mlp(), 32)
    report, other = (
        kiln.convert(tmp_path, mlp(seed=seed), feeds, "--goal", "size", name=f"m{seed}").report
        for seed in (0, 1)
    )
    latency = report["latency"]
    assert latency["fp32_ms"] / latency["converted_ms"] == pytest.approx(latency["speedup"])
    assert latency["fp32_ms"] / latency["stock_ms"] == pytest.approx(latency["stock_speedup"])
    assert [plan["ms"] for plan in report["plans"] if plan["chosen"]] == [latency["converted_ms"]]
    assert report["verifier"] == 2 and report["search_cut"] is False
    assert report["hashes"]["graph"] == other["hashes"]["graph"]
    assert report["hashes"]["source"] != other["hashes"]["source"]


def test_a_fault_that_the_checker_finds_in_the_source_too_is_only_advice(tmp_path):
    model = mlp()
    model.graph.output[0].type.tensor_type.ClearField("shape")
    done = kiln.convert(tmp_path, model, random_feeds(model, 32), "--goal", "size")
    assert done.verdict == "verified" and "ONNX's checker refuses the model, as it did" in done.stdout


def test_the_reference_is_not_bent_by_the_optimiser(tmp_path):
    """The optimiser takes a Pad into the MaxPool after it, where the padding no longer counts."""

    def model(pad):
        g = Graph()
        g.output(g.MaxPool(pad(g, g.input("x", [1, 4, 8])), kernel_shape=[2]), None, name="y")
        return g.model()

    zeros = np.zeros((1, 4, 1), np.float32)
    original = model(lambda g, x: g.Pad(x, [0, 0, 1, 0, 0, 1]))
    faithful = model(lambda g, x: g.Concat(zeros, x, zeros, axis=2))
    result = verify(tmp_path, original, faithful, random_feeds(original, 16))
    assert result.verdict == "verified" and result.report["error"] == 0


def test_a_model_that_the_optimiser_breaks_is_told_so(tmp_path):
    """The optimiser drops a Relu before a QuantizeLinear, though fp8 holds negative numbers."""
    g = Graph(opset=21)
    g.initializers.append(helper.make_tensor("zero", TensorProto.FLOAT8E4M3FN, [], [0.0]))
    rounded = g.QuantizeLinear(g.Relu(g.linear(g.input("x", [4, 64]), 64, 64)), 0.05, "zero")
    g.output(g.DequantizeLinear(rounded, 0.05, "zero"), [4, 64], name="y")
    done = kiln.convert(tmp_path, g.model(), random_feeds(g.model(), 32), "--goal", "size")
    assert done.verdict == "rejected" and "when it optimises it" in done.report["reason"]
    assert "--max-error" not in done.stdout
