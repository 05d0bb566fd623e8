"""--custom-ops: the user's own library, on the machine that runs the model."""

import json

import pytest
from support import kiln
from support.cluster import Cluster
from support.graphs import Graph, random_feeds, save_feeds, save_model

LIBRARY = kiln.BUILD / "tests" / "libcustom_ops.so"


@pytest.fixture
def files(tmp_path):
    g = Graph()
    x = g.Cube(g.Tanh(g.linear(g.input("x", ["n", 64]), 64, 64)), domain="test")
    x = g.Relu(g.linear(g.Tanh(x), 64, 64))
    g.output(g.linear(x, 64, 64), ["n", 64], name="embedding")
    return save_model(g.model(), tmp_path / "model.onnx"), save_feeds(random_feeds(g.model()), tmp_path / "s")


def test_the_layers_around_a_custom_op_are_lowered(tmp_path, files):
    model, samples = files
    done = kiln.convert(tmp_path, model, samples, "--goal", "size", "--custom-ops", LIBRARY)
    assert done.verdict == "verified" and done.report["ops"] == {"QuantLinear": 3}
    assert "The work of Cube is not known" in done.stdout

    again = kiln.convert(tmp_path, model, samples, "--goal", "size", name="without")
    assert again.status == 2 and "--custom-ops" in again.stderr
    assert (
        kiln.run("verify", model, done.output, "--samples", samples, "--custom-ops", LIBRARY).returncode == 0
    )
    facts = json.loads(kiln.run("inspect", model, "--json", "--custom-ops", LIBRARY).stdout)
    assert facts["after_fusion"]["layers"] == {"linear": 3}


def test_a_worker_has_the_library_and_a_job_never_brings_one(tmp_path, files):
    model, samples = files
    with Cluster(tmp_path / "cluster") as cluster:
        cluster.start_broker()
        cluster.start("worker", "--custom-ops", LIBRARY, stderr=cluster.log)
        command = ["convert", model, "--samples", samples, "--goal", "size", "--broker", cluster.endpoint]
        assert kiln.run(*command, "-o", tmp_path / "out.onnx").returncode == 0
        refused = kiln.run(*command, "-o", tmp_path / "other.onnx", "--custom-ops", LIBRARY)
    assert refused.returncode == 2 and "never sent" in refused.stderr


@pytest.mark.parametrize(
    ("library", "cause"),
    [("absent.so", "cannot find"), (__file__, "cannot load"), (kiln.CPU_PROVIDER, "RegisterCustomOps")],
)
def test_what_is_no_such_library_is_refused(files, library, cause):
    done = kiln.run("inspect", files[0], "--custom-ops", library)
    assert done.returncode == 2 and cause in done.stderr
