"""The C library and the Python package, as their users get them, against a real worker."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.cluster import BUILD, Cluster
from support.graphs import mlp, random_feeds, save_feeds, save_model
from support.kiln import session_error, stock_session

TOOLS = Path(sys.executable).parent


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as each:
        each.serve()
        each.start_worker(runner=None)
        yield each


def test_python_goes_from_arrays_to_a_session(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_PROVIDER_DIR", str(BUILD / "lib"))
    model = save_model(mlp(), tmp_path / "net/model.onnx", external_data=True)
    feeds = random_feeds(mlp(), 32)
    stacked = {name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]}
    for samples in (feeds, stacked):
        job = cluster.client.submit(model, samples, goal="size", max_error=0.05)
        session = job.session(tmp_path / "out.onnx")
        assert job.report()["verdict"] == "verified"
    assert "Kiln" in session.get_providers()[0]
    assert 0 < session_error(session, stock_session(model), random_feeds(mlp(), 8, seed=9)) < 0.05


def test_the_installed_example_builds_and_converts(cluster, tmp_path):
    prefix = tmp_path / "prefix"
    subprocess.run([TOOLS / "cmake", "--install", BUILD, "--component", "client", "--prefix", prefix], check=True)
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = subprocess.check_output([TOOLS / "pkg-config", "--cflags", "--libs", "kiln"], env=environment, text=True)
    source, program = prefix / "share/doc/kiln/examples/convert.c", tmp_path / "convert"
    subprocess.run(["cc", source, *flags.split(), f"-Wl,-rpath,{prefix}/lib", "-o", program], check=True)

    model = save_model(mlp(), tmp_path / "net/model.onnx")
    samples, out = save_feeds(random_feeds(mlp(), 32), tmp_path / "samples"), tmp_path / "out.onnx"
    assert subprocess.run([program, cluster.endpoint, model, samples, out]).returncode == 0
    assert 0 < session_error(stock_session(out), stock_session(model), random_feeds(mlp(), 8)) < 0.05
    assert subprocess.run([program, cluster.endpoint, model, tmp_path / "none", out]).returncode == 2


PADDLE_EXPORT = """
import numpy as np, paddle
paddle.seed(0)
nn = paddle.nn
net = nn.Sequential(nn.Conv2D(3, 8, 3), nn.BatchNorm2D(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 32))
net.eval()
x = np.random.default_rng(0).normal(size=(64, 3, 8, 8)).astype("float32")
np.savez("samples.npz", x=x[:48])
np.savez("truth.npz", x=x[48:], y=net(paddle.to_tensor(x[48:])).numpy())
paddle.jit.save(net, "net/inference", [paddle.static.InputSpec([None, 3, 8, 8], "float32", "x")])
"""


@pytest.mark.skipif(not shutil.which("paddle2onnx"), reason="paddle2onnx is not installed")
@pytest.mark.parametrize(("precision", "budget"), [("fp32", 1e-4), ("int8", 0.05)])
def test_a_paddle_model_gives_paddles_outputs(cluster, tmp_path, precision, budget):
    python = Path(shutil.which("paddle2onnx")).with_name("python")
    (tmp_path / "export.py").write_text(PADDLE_EXPORT)
    subprocess.run([python, "export.py"], cwd=tmp_path, check=True)
    cluster.kiln("convert", "net", "--samples", "samples.npz", "--precision", precision, "--goal", "size")
    truth = np.load(tmp_path / "truth.npz")
    (got,) = stock_session(tmp_path / f"net.{precision}.onnx").run(None, {"x": truth["x"]})
    assert np.linalg.norm(got - truth["y"]) < budget * np.linalg.norm(truth["y"])
