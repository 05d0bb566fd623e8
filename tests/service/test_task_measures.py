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


def test_a_cosine_near_1_does_not_excuse_other_neighbours(tmp_path):
    spread, noise = RNG.standard_normal((2, 64, 1, 32))
    noise *= 0.04
    result = judge(tmp_path, spread, spread + noise, "pooled-mean", 0.005)
    assert 0 < result.output["lost_neighbours_bound"] < result.output["lost_neighbours_budget"] == 0.1
    assert result.verdict != "rejected"

    want = 1 + 0.2 * spread
    result = judge(tmp_path, want, want + 2 * noise, "pooled-mean", 0.005)
    a, b = (
        each[:, 0] / np.linalg.norm(each[:, 0], axis=1, keepdims=True) for each in (want, want + 2 * noise)
    )
    before, after = (np.argsort(2 * np.eye(64) - each @ a.T)[:, :10] for each in (a, b))
    lost = np.mean([len(set(x) - set(y)) / 10 for x, y in zip(before, after, strict=True)])
    assert result.output["error"] < 0.005 and result.output["lost_neighbours"] == pytest.approx(lost)
    assert result.verdict == "rejected" and "nearest neighbours" in result.report["reason"]


def test_labels_give_both_accuracies_beside_the_verdict(tmp_path):
    want = RNG.standard_normal((48, 1, 5)).astype(np.float32)
    got, labels = want.copy(), want.argmax(2)
    got[:6] *= -1
    labels[-12:] = want[-12:].argmin(2)
    feeds = [{"want": a, "got": b, "labels": c} for a, b, c in zip(want, got, labels, strict=True)]
    result = verify(tmp_path, *pair(), feeds, "--metric", "top1", "--max-error", 0.5)
    assert (result.output["fp32_accuracy"], result.output["accuracy"]) == (36 / 48, 30 / 48)
    assert "accuracy 62.5%, and 75.0% in fp32" in result.stdout

    feeds[-1]["labels"] = np.array([1, 2])
    result = verify(tmp_path, *pair(), feeds, "--metric", "top1", "--max-error", 0.5)
    assert result.verdict == "verified" and "accuracy" not in result.output


def test_pooling_needs_a_width(tmp_path):
    flat = RNG.standard_normal((16, 32))
    result = judge(tmp_path, flat, flat, "pooled-mean", 0.01)
    assert result.status == 2 and "[batch, tokens, width] or [batch, width]" in result.stderr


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
