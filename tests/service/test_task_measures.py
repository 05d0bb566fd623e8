"""The measures of embeddings and of rankings, against figures worked out with NumPy."""

import numpy as np
import pytest
from support.graphs import Graph
from support.verify import pair, verify

RNG = np.random.default_rng(0)
POOLINGS = {
    "mean": lambda x: x.mean(1),
    "cls": lambda x: x[:, 0],
    "last": lambda x: x[:, -1],
    "max": lambda x: x.max(1),
}


def judge(folder, want, got, metric, budget):
    feeds = [
        {"want": a.astype(np.float32), "got": b.astype(np.float32)} for a, b in zip(want, got, strict=True)
    ]
    return verify(folder, *pair(), feeds, "--metric", metric, "--max-error", budget)


@pytest.mark.parametrize("kind", POOLINGS)
def test_cosine_is_taken_after_pooling(tmp_path, kind):
    want = RNG.standard_normal((16, 2, 5, 32))
    got = want + 0.1 * RNG.standard_normal(want.shape) * np.arange(1, 6)[:, None]
    a, b = (POOLINGS[kind](each.reshape(32, 5, 32)) for each in (want, got))
    expected = 1 - np.mean((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))
    result = judge(tmp_path, want, got, f"pooled-{kind}", expected / 2)
    assert result.verdict == "rejected" and result.output["error"] == pytest.approx(expected, rel=1e-4)


def test_pooling_needs_tokens(tmp_path):
    flat = RNG.standard_normal((16, 1, 32))
    result = judge(tmp_path, flat, flat, "pooled-mean", 0.01)
    assert result.status == 2 and "[batch, tokens, width]" in result.stderr


def test_order_counts_the_pairs_that_swap_within_a_sample(tmp_path):
    want, noise = RNG.standard_normal((2, 48, 4, 1))
    got = want + 0.5 * noise
    signs = [np.sign(each - each.swapaxes(1, 2)) for each in (want, got)]
    result = judge(tmp_path, want, got, "order", 0.03)
    assert result.verdict == "rejected"
    assert result.output["error"] == pytest.approx((signs[0] != signs[1]).sum() / (48 * 12))
    assert judge(tmp_path, want, want + 0.002 * noise, "order", 0.03).verdict == "verified"


def test_one_score_a_sample_proves_no_order(tmp_path):
    want = RNG.standard_normal((48, 1, 1))
    assert judge(tmp_path, want, -want, "order", 0.03).verdict != "verified"


@pytest.mark.parametrize(("longest", "verdict"), [(12, "unproven"), (10**6, "verified")])
def test_a_ranker_that_is_wrong_only_on_long_inputs_fails_a_probe(tmp_path, longest, verdict):
    def ranker(limit):
        g = Graph()
        x = g.input("x", ["batch", "length"])
        length = g.ReduceMean(g.Cast(g.Shape(x, start=1), to=1))
        fault = g.Mul(g.Cast(g.Greater(length, np.float32(limit)), to=1), np.float32(50))
        score = g.ReduceMax(g.Mul(x, g.Sub(np.float32(1), fault)), axes=[1])
        g.output(g.Identity(score), ["batch", 1], name="y")
        return g.model()

    feeds = [{"x": RNG.standard_normal((4, 6 + i % 5)).astype(np.float32)} for i in range(48)]
    flags = ("--metric", "order", "--max-error", 0.03)
    assert verify(tmp_path, ranker(10**7), ranker(longest), feeds, *flags).verdict == verdict
