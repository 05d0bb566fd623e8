"""A verdict is an upper confidence bound: what it proves, what it cannot, and what it asks for."""

import re

import numpy as np
import pytest
from support import kiln
from support.graphs import Graph, mlp, random_feeds
from support.verify import judge, pair, verify

LABEL = pair(lambda g, y: g.ArgMax(y, axis=1), np.int64)


def scores(count, noise, seed=0, width=10):
    """Gaussian scores, and the same with noise."""
    rng = np.random.default_rng(seed)
    want = rng.standard_normal((count, width), np.float32)
    return want, want + np.float32(noise) * rng.standard_normal((count, width), np.float32)


def share_changed(noise):
    want, got = scores(200_000, noise, seed=99)
    return np.mean(want.argmax(1) != got.argmax(1))


def asked_for(result):
    return int(re.search(r"(\d+) (samples in all|or more)", result.reason)[1])


def test_an_error_just_within_the_budget_is_not_proved_by_few_samples(tmp_path):
    want, got = scores(16, 0.02)
    error = kiln.relative_l2(got, want)
    result = judge(tmp_path, want, got, budget=1.05 * error)
    assert result.verdict == "unproven" and asked_for(result) > 16
    assert 1.05 * error < result.output["bound"] < 1.3 * error


@pytest.mark.parametrize(("options", "models"), [(("--metric", "top1"), None), ((), LABEL)])
def test_no_changed_answer_among_few_samples_proves_nothing(tmp_path, options, models):
    want, got = scores(24, 0.03)
    assert (want.argmax(1) == got.argmax(1)).all() and share_changed(0.03) > 0.02
    result = judge(tmp_path, want, got, *options, budget=0.01, models=models)
    assert result.verdict == "unproven" and result.output["bound"] > share_changed(0.03)


@pytest.mark.parametrize(("options", "models"), [(("--metric", "top1"), None), ((), LABEL)])
def test_margins_prove_what_counts_could_not(tmp_path, options, models):
    result = judge(tmp_path, *scores(64, 0.003), *options, budget=0.01, models=models)
    assert result.verdict == "verified"
    assert share_changed(0.003) < result.output["bound"] < 4 * share_changed(0.003)


def test_the_samples_that_are_asked_for_settle_it(tmp_path):
    options = ("--metric", "top1")
    few = judge(tmp_path, *scores(32, 0.012, seed=1), *options, budget=0.016)
    assert few.verdict == "unproven" and share_changed(0.012) < 0.011
    more = judge(tmp_path, *scores(asked_for(few), 0.012, seed=1), *options, budget=0.016)
    assert more.verdict == "verified", (few.reason, more.reason)


def test_errors_that_grow_where_margins_are_small_are_not_averaged_with_the_rest(tmp_path):
    def draw(count):
        rng = np.random.default_rng(1)
        margin = rng.uniform(-5, 5, count)
        shift = rng.standard_normal(count) * np.where(abs(margin) < 0.5, 0.1, 0.001)
        return (np.float32(np.column_stack([each, 0 * each])) for each in (margin, margin + shift))

    truth = np.mean(np.not_equal(*(each.argmax(1) for each in draw(200_000))))
    assert judge(tmp_path, *draw(256), "--metric", "top1").output["bound"] > truth


def test_counted_changes_overrule_the_margins(tmp_path):
    want, got = scores(256, 1e-4)
    want[:12, :2] = got[:12, :2] = 9  # Exact ties have no margin.
    got[:12, 1] += 1e-3
    result = judge(tmp_path, want, got, "--metric", "top1", budget=0.02)
    assert result.verdict == "unproven" and result.output["bound"] > 12 / 256


def test_probabilities_are_bounded_through_their_logits(tmp_path):
    """The samples that are judged are all confident ones, but others will not be."""
    want, got = (6 * each for each in scores(20_000, 0.03, width=2))
    models = pair(lambda g, y: g.Softmax(y))
    truth = kiln.relative_l2(*(np.exp(z) / np.exp(z).sum(1, keepdims=True) for z in (got, want)))
    confident = np.flatnonzero(abs(want[:, 0] - want[:, 1]) > 4)[:24]
    result = judge(tmp_path, want[confident], got[confident], budget=0.01, models=models)
    assert result.output["error"] < 0.003 and truth > 0.02
    assert result.verdict == "unproven"


def test_what_can_only_be_counted_takes_three_samples_over_the_budget(tmp_path):
    models = pair(lambda g, y: g.NonZero(g.Relu(y)), np.int64)
    few = judge(tmp_path, *scores(50, 0), models=models)
    assert few.verdict == "unproven" and asked_for(few) == 60
    enough = judge(tmp_path, *scores(60, 0), models=models)
    assert enough.verdict == "verified"
    assert enough.output["bound"] == pytest.approx(1 - 0.05 ** (1 / 60), rel=0.01)


def test_integers_that_no_weight_reaches_need_no_more_samples(tmp_path):
    g = Graph()
    x = g.input("x", ["batch", 10])
    g.output(g.Relu(x), None, name="y")
    g.output(g.Mul(g.Shape(g.Relu(x)), 2), None, np.int64, name="lengths")
    assert verify(tmp_path, g.model(), g.model(), {"x": scores(16, 0)[0]}).verdict == "verified"


def test_a_job_that_cannot_be_proved_says_so_before_it_searches(tmp_path):
    g = Graph()
    found = g.NonZero(g.Relu(g.linear(g.input("x", ["batch", 64]), 64, 64)))
    g.output(found, [2, "found"], np.int64, name="y")
    result = kiln.convert(tmp_path, g.model(), random_feeds(g.model(), 32), "--goal", "size")
    assert result.verdict == "unproven" and not result.report["plans"]
    assert "give 200 or more" in result.report["reason"]


def test_a_job_holds_out_all_that_tuning_does_not_need_and_so_does_its_recipe(tmp_path):
    model, recipe = mlp(), tmp_path / "recipe.json"
    feeds = random_feeds(model, 96)
    first = kiln.convert(tmp_path, model, feeds, "--goal", "size", "--save-recipe", recipe)
    again = kiln.convert(tmp_path, model, feeds, "--recipe", recipe, name="again")
    for result in (first, again):
        assert result.verdict == "verified" and result.report["samples"]["held_out"] == 48
    assert again.error == first.error
    assert again.report["outputs"][0]["bound"] < first.report["outputs"][0]["bound"]  # One attempt.
