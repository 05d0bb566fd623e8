"""Broken models that are within the budget all the same. None may be verified, and a sound model
must be, on the same samples."""

import numpy as np
import pytest
from support.graphs import Graph
from support.verify import judge, pair, verify

RNG = np.random.default_rng(0)
X = RNG.standard_normal((32, 10)).astype(np.float32)


def check(folder, want, broken, words, *options, **more):
    result = judge(folder, want, broken, *options, **more)
    assert result.verdict == "unproven" and words in result.reason, result.reason
    sound = judge(folder, want, want + 1e-3 * np.sin(want), *options, **more)
    assert sound.verdict == "verified", sound.reason


@pytest.mark.parametrize("metric", ["l2", "psnr", "cosine"])
def test_an_offset_hides_a_model_that_ignores_its_input(tmp_path, metric):
    check(tmp_path, 100 + X, np.full_like(X, 100), "another sample's", "--metric", metric)


def test_samples_of_different_lengths_hide_it_no_better(tmp_path):
    wanted = [100 + X[None, i : 2 * i + 1] for i in range(12)]
    feeds = [{"want": want, "got": np.full_like(want, 100)} for want in wanted]
    result = verify(tmp_path, *pair(), feeds, "--max-error", 0.05)
    assert result.verdict == "unproven" and "another sample's" in result.reason


@pytest.mark.parametrize(
    ("models", "options"),
    [
        (pair(), ("--metric", "top1")),
        (pair(), ("--metric", "accuracy")),
        (pair(lambda g, y: g.ArgMax(y, axis=1), np.int64), ()),
        (pair(lambda g, y: g.Less(y, 15.0), np.bool_), ()),
    ],
)
def test_a_model_that_never_finds_the_rare_class(tmp_path, models, options):
    common = X.copy()
    common[:, 3] = 10
    want = common.copy()
    want[5, 7] = 20
    check(tmp_path, want, common, "another sample's", *options, models=models, labels=want.argmax(1))


def test_a_model_that_never_lists_the_rare_position(tmp_path):
    want = RNG.standard_normal((200, 10)).astype(np.float32)
    common = want.copy()
    want[5, 7] = 20
    models = pair(lambda g, y: g.NonZero(g.Greater(y, 15.0)), np.int64)
    check(tmp_path, want, common, "another sample's", models=models)


def test_samples_of_one_class_prove_nothing_of_top1(tmp_path):
    want = X.copy()
    want[:, 3] += 10
    result = judge(tmp_path, want, want, "--metric", "top1")
    assert result.verdict == "unproven" and "same answer" in result.reason


def test_outputs_that_differ_only_by_rounding_are_constant(tmp_path):
    want = 1 + 1e-7 * X
    result = judge(tmp_path, want, want)
    assert result.verdict == "unproven" and "constant" in result.reason


def test_one_loud_sample_drowns_the_rest(tmp_path):
    want, broken = X.copy(), 1.4 * X
    want[0] = broken[0] = 1000 * X[0]
    check(tmp_path, want, broken, "half of the samples")


@pytest.mark.parametrize(("empty", "verdict"), [(True, "unproven"), (False, "verified")])
def test_an_empty_output_is_untested_but_a_constant_one_is_no_harm(tmp_path, empty, verdict):
    def model(scale):
        g = Graph()
        x = g.input("x", ["batch", 10])
        g.output(g.Identity(x), None, name="features")
        g.output(g.Mul(g.constant(np.ones(0 if empty else 3, np.float32)), scale), None, name="boxes")
        return g.model()

    assert verify(tmp_path, model(1.0), model(1.001), {"x": X}, "--max-error", 0.05).verdict == verdict
