"""`--target`: a result is written for its runtime, verified there, and runs there."""

import csv
import json
import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import kiln, runtimes
from support.cluster import Cluster, until
from support.graphs import Graph, encoder, random_feeds, save_model
from support.verify import verify

BUDGET = 0.08
OPTIONS = ("--goal", "size", "--max-error", BUDGET, "--threads", 1)


def network():
    """A residual block, an upsampling and a classifier."""
    g = Graph()

    def conv(x, inputs, outputs):
        weight = g.weight(outputs, inputs, 3, 3, scale=(9 * inputs) ** -0.5)
        return g.Conv(x, weight, g.weight(outputs, scale=0.1), pads=[1] * 4)

    x = g.Relu(conv(g.input("x", ["batch", 3, 8, 8]), 3, 16))
    x = g.Relu(g.Add(conv(g.Relu(conv(x, 16, 16)), 16, 16), x))
    x = g.ConvTranspose(x, g.weight(16, 4, 2, 2), strides=[2, 2])
    x = g.Flatten(g.MaxPool(x, kernel_shape=[4, 4], strides=[4, 4]))
    g.output(g.linear(g.gelu(g.linear(x, 64, 64)), 64, 32), ["batch", 32], name="y")
    return g.model()


def check_elsewhere(runtime, result, source):
    feeds = random_feeds(source, 4, seed=2)
    got, about = runtimes.run(runtime, result, feeds)
    reference = kiln.stock_session(source)
    assert kiln.relative_l2(got, [reference.run(None, feed)[0] for feed in feeds]) <= BUDGET
    return about


@pytest.mark.parametrize("target", ["kiln", "onnxruntime"])
def test_the_oldest_and_the_newest_onnx_runtime_run_it(target, tmp_path):
    source = encoder(layers=2)
    done = kiln.convert(tmp_path, source, random_feeds(source), "--target", target, *OPTIONS)
    assert done.verdict == "verified", done.stderr
    about = done.report["target"]
    assert (about["name"], about["version"], about["ran"]) == (
        target,
        done.report["versions"]["onnxruntime"],
        True,
    )
    assert any(run["name"] == "fused" for run in done.report["runs"]) == (target == "kiln")
    model = onnx.load(done.output)
    assert bool(model.functions) == (target == "kiln")
    assert [node.op_type for node in model.graph.node].count("QAttention") == 2 * (target == "onnxruntime")
    assert check_elsewhere("onnxruntime-oldest", done.output, source).startswith("1.18.")
    assert check_elsewhere("onnxruntime-newest", done.output, source) > about["version"]


def test_openvino_verifies_it_and_runs_it_in_int8(tmp_path, monkeypatch):
    monkeypatch.delenv("KILN_OPENVINO", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(runtimes.home("openvino")))  # Where pip put it is enough.
    recipe, page = tmp_path / "recipe.json", tmp_path / "page.html"
    options = ("--target", "openvino", "--save-recipe", recipe, "--html", page, *OPTIONS)
    done = kiln.convert(tmp_path, network(), random_feeds(network()), *options)
    assert done.verdict == "verified", done.stderr
    about = done.report["target"]
    assert about["name"] == "openvino" and about["ran"]
    assert [run["name"] for run in done.report["runs"]] == ["openvino"]
    assert all(f"OpenVINO {about['version']}" in shown for shown in (done.stdout, page.read_text()))
    (version,) = json.loads(kiln.run("models", "--json", "--store", tmp_path / "store").stdout)
    assert version["target"] == json.loads(recipe.read_text())["target"] == "openvino"

    layers = check_elsewhere("openvino", done.output, network())
    assert [dtype for kind, dtype in layers if kind in ("Convolution", "FullyConnected")] == ["u8"] * 5

    refused = kiln.convert(tmp_path, network(), None, "--recipe", recipe, "--target", "kiln", name="other")
    assert refused.status == 2 and "whose target is openvino" in refused.stderr


def test_what_openvino_cannot_run_is_rejected_before_the_search(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_OPENVINO", str(runtimes.home("openvino")))
    g = Graph()
    g.output(g.Det(g.Reshape(g.linear(g.input("x", ["batch", 64]), 64, 64), [0, 16, 2, 2])), ["batch", 16])
    done = kiln.convert(tmp_path, g.model(), random_feeds(g.model()), "--target", "openvino")
    assert done.verdict == "rejected" and not done.report["plans"]
    assert "OpenVINO cannot run this model, even in fp32" in done.report["reason"]
    assert "Det" in done.report["reason"] and ".cpp" not in done.report["reason"]
    judged = verify(tmp_path, g.model(), g.model(), random_feeds(g.model()), "--target", "openvino")
    assert judged.verdict == "rejected" and "does not run on OpenVINO" in judged.reason


def test_a_missing_runtime_comes_with_its_command(tmp_path):
    model = save_model(network(), tmp_path / "model.onnx")
    without = os.environ | {"KILN_OPENVINO": str(tmp_path)}
    for command in (("convert", model), ("verify", model, model)):
        done = kiln.run(*command, "--allow-unproven", "--target", "openvino", env=without, cwd=tmp_path)
        assert done.returncode == 3 and "pip install openvino" in done.stderr


def test_a_job_waits_for_a_worker_that_has_its_runtime(tmp_path):
    with Cluster(tmp_path) as cluster:
        client = cluster.serve()
        cluster.start_worker(env={"KILN_OPENVINO": str(tmp_path)})
        assert until(lambda: client.status()["workers"])[0]["runtimes"] == ["onnxruntime"]
        arguments = ("--samples", cluster.script("succeed"), "--target", "openvino")
        assert "for OpenVINO" in cluster.kiln("submit", cluster.model, *arguments)
        job = cluster.submit("succeed", target="openvino")
        cluster.submit("succeed", target="tensorrt").wait()
        assert [job.status()[key] for key in ("state", "target", "workers")] == ["queued", "openvino", 0]
        cluster.start_worker(env={"KILN_OPENVINO": str(runtimes.home("openvino"))})
        assert job.wait()["verdict"] == "verified"

        entry = {"model": "relu.onnx", "samples": str(cluster.script("succeed"))}
        models = [entry, entry | {"target": "onnxruntime"}]
        (tmp_path / "batch.json").write_text(json.dumps({"version": 1, "models": models}))
        cluster.kiln("batch", "batch.json", "-o", "out")
        with open(tmp_path / "out" / "index.csv") as index:
            rows = [(row["target"], row["model"]) for row in csv.DictReader(index)]
        assert rows == [("kiln", "relu.int8.onnx"), ("onnxruntime", "relu.int8.onnxruntime.onnx")]


def test_qdq_is_tensorrts_form_and_the_report_says_that_it_did_not_run(tmp_path):
    done = kiln.convert(tmp_path, network(), random_feeds(network()), "--format", "qdq", *OPTIONS)
    assert done.verdict == "verified", done.stderr
    about, converted = done.report["target"], done.output
    assert (about["name"], about["version"], about["ran"]) == ("tensorrt", None, False)
    assert "TensorRT, which did not run it" in done.stdout

    onnx.checker.check_model(converted, full_check=True)
    model = onnx.load(converted)
    assert not model.functions
    assert {node.domain for node in model.graph.node} == {""}

    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    producers = {node.output[0]: node for node in model.graph.node}
    products = [node for node in model.graph.node if node.op_type in ("Conv", "ConvTranspose", "MatMul")]
    assert len(products) == 6
    for product in products:
        x, weight = (producers[name] for name in product.input[:2])
        assert np.abs(constants[weight.input[0]].astype(int)).max() == 64
        for dequantise in (x, weight):
            assert dequantise.op_type == "DequantizeLinear"
            scale, zero = (constants[name] for name in dequantise.input[1:])
            assert (scale > 0).all() and zero.dtype == np.int8 and not zero.any()


def test_verify_holds_any_file_to_tensorrts_rules(tmp_path):
    folder = kiln.ROOT / "tests" / "fixtures" / "ops-1"
    files = (folder / "mlp.onnx", folder / "mlp-static.onnx", folder / "mlp.npz")
    judged = verify(tmp_path, *files, "--target", "tensorrt")
    assert judged.verdict == "rejected" and "breaks a rule of TensorRT's" in judged.reason
