"""The C library and the Python package, as their users get them, against a real worker."""

import os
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
    monkeypatch.chdir(BUILD)
    monkeypatch.setenv("KILN_PROVIDER_DIR", "lib")
    model = save_model(mlp(), tmp_path / "net/model.onnx", external_data=True)
    feeds = random_feeds(mlp(), 32)
    stacked = {name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]}
    for index, samples in enumerate((feeds, stacked, *stacked.values())):
        options = {"name": f"net{index}", "goal": "size", "max_error": 0.05}
        session = cluster.client.convert(model, samples, tmp_path / "out.onnx", **options)
        assert cluster.client.job(f"net{index}").report()["verdict"] == "verified"
    assert "Kiln" in session.get_providers()[0]
    assert 0 < session_error(session, stock_session(model), random_feeds(mlp(), 8, seed=9)) < 0.05


def test_the_installed_example_builds_and_converts(cluster, tmp_path):
    prefix = tmp_path / "prefix"
    subprocess.run(
        [TOOLS / "cmake", "--install", BUILD, "--component", "client", "--prefix", prefix], check=True
    )
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = subprocess.check_output(
        [TOOLS / "pkg-config", "--cflags", "--libs", "kiln"], env=environment, text=True
    )
    source, program = prefix / "share/doc/kiln/examples/convert.c", tmp_path / "convert"
    subprocess.run(["cc", source, *flags.split(), f"-Wl,-rpath,{prefix}/lib", "-o", program], check=True)

    model = save_model(mlp(), tmp_path / "net/model.onnx")
    samples, out = save_feeds(random_feeds(mlp(), 32), tmp_path / "samples"), tmp_path / "out.onnx"
    assert subprocess.run([program, cluster.endpoint, model, samples, out]).returncode == 0
    assert 0 < session_error(stock_session(out), stock_session(model), random_feeds(mlp(), 8)) < 0.05
    assert subprocess.run([program, cluster.endpoint, model, tmp_path / "none", out]).returncode == 2
    assert subprocess.run([program, cluster.endpoint, model, samples, model]).returncode == 2
