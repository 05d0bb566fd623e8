"""Runs `kiln verify` on models and samples that a test has in memory."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from support import kiln
from support.graphs import Graph, save_feeds, save_model


@dataclass
class Verification:
    status: int
    stdout: str
    stderr: str
    report: dict | None
    accepted: tuple  # The verdicts that exit with 0.

    @property
    def verdict(self):
        assert self.report, self.stderr
        assert self.status == (self.report["verdict"] not in self.accepted), self.stderr
        return self.report["verdict"]

    @property
    def reason(self):
        return self.report["reason"]

    @property
    def output(self):
        return self.report["outputs"][0]


def verify(folder, original, converted, samples=None, *options, **run_options):
    """Models are paths or ModelProtos; `samples` a path, a list of feeds, or arrays for one .npz."""
    folder = Path(folder)
    models = [
        save_model(model, folder / name) if isinstance(model, onnx.ModelProto) else model
        for model, name in ((original, "original.onnx"), (converted, "candidate.onnx"))
    ]
    if isinstance(samples, list):
        samples = save_feeds(samples, folder / "feeds")
    elif isinstance(samples, dict):
        np.savez(folder / "samples.npz", **samples)
        samples = folder / "samples.npz"
    options += ("--allow-unproven",) if samples is None else ("--samples", samples)
    accepted = ("verified", "unproven") if "--allow-unproven" in options else ("verified",)
    report = folder / "verification.json"
    report.unlink(missing_ok=True)
    done = kiln.run("verify", *models, *options, "--threads", "1", "--report", report, **run_options)
    parsed = json.loads(report.read_text()) if report.exists() else None
    return Verification(done.returncode, done.stdout, done.stderr, parsed, accepted)


def pair(finish=lambda g, y: y, dtype=np.float32, shape=None):
    """y = finish(want) and y = finish(got), so that the samples dictate both models' outputs."""
    models = []
    for side in ("want", "got"):
        g = Graph()
        for name in ("want", "got"):
            g.input(name, shape)
        g.output(g.Identity(finish(g, side)), None, dtype, name="y")
        models.append(g.model())
    return models


def judge(folder, want, got, *options, budget=0.05, models=None, **extras):
    samples = {"want": want, "got": got} | extras
    return verify(folder, *(models or pair()), samples, "--max-error", budget, *options)
