"""Runs the weekly retrain of docs/versions.md as it is written there, on real conversions."""

import json
import os
import re
import subprocess

import numpy as np
from onnx import numpy_helper
from support import kiln
from support.cluster import Cluster
from support.graphs import mlp, save_model


def retrain(model, path, change):
    for weight in model.graph.initializer:
        weight.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(weight)), weight.name))
    save_model(model, path)


def test_the_alias_moves_only_to_a_verified_retraining(tmp_path):
    (script,) = re.findall(r"```sh\n(set -e\n.*?)```", (kiln.ROOT / "docs/versions.md").read_text(), re.S)
    model, random = mlp((64, 128, 32)), np.random.default_rng(0)
    save_model(model, tmp_path / "first.onnx")
    samples = random.standard_normal((128, 64), np.float32)
    np.savez(tmp_path / "samples.npz", x=samples)

    with Cluster(tmp_path) as cluster:
        client = cluster.serve()
        cluster.start_worker(runner=None)
        environment = os.environ | {"KILN_BROKER": cluster.endpoint, "TMPDIR": str(tmp_path)}
        environment["PATH"] = f"{kiln.KILN.parent}:{environment['PATH']}"

        def week():
            done = subprocess.run(["sh", "-c", script], cwd=tmp_path, env=environment, timeout=300)
            return done.returncode, {row["alias"]: row["version"] for row in client.aliases("reranker")}

        first = ("first.onnx", "--samples", "samples.npz", "--name", "reranker", "--goal", "size")
        assert "reranker@1" in cluster.kiln("convert", *first)
        cluster.kiln("alias", "reranker@production", 1)
        retrain(
            model,
            tmp_path / "retrained.onnx",
            lambda w: w * random.uniform(0.9, 1.1, w.shape).astype(w.dtype),
        )
        assert week() == (0, {"production": 2})
        assert "reranker@2" in cluster.kiln("fetch", "reranker", "--report", "report.json")
        assert json.loads((tmp_path / "report.json").read_text())["verdict"] == "verified"

        # A training run that collapsed: every output is the same, which proves nothing.
        retrain(model, tmp_path / "retrained.onnx", lambda w: w * (w.ndim == 1))
        assert week() == (1, {"production": 2})
        assert "newer weights" in cluster.kiln("fetch", "reranker", status=2)
