"""A model that is right on its samples, and wrong on one other kind of input, is not verified."""

import re

import numpy as np
import pytest
from onnx import TensorProto
from support import kiln
from support.graphs import Graph
from support.verify import verify

WIDTH = 64


def draw(count=16, **makers):
    """A maker is a shape of Gaussian floats, or a function of a generator."""
    rng = np.random.default_rng(0)
    return [
        {n: m(rng) if callable(m) else rng.standard_normal(m, np.float32) for n, m in makers.items()}
        for _ in range(count)
    ]


def pair(inputs, is_faulty=None, body=lambda g: g.Tanh("x")):
    """An original, and a copy whose output is doubled wherever `is_faulty` gives a true scalar."""
    models = []
    for faulty in (False, True):
        g = Graph()
        for name, form in inputs.items():
            g.input(name, *(form if isinstance(form, tuple) else (form,)))
        y = body(g)
        if faulty and is_faulty:
            y = g.Mul(y, g.Where(is_faulty(g), 2.0, 1.0))
        g.output(y, None, name="y")
        models.append(g.model())
    return models


def size(g, axis, name="x"):
    return g.Gather(g.Shape(name), axis)


def run(folder, models, samples, *options):
    return verify(folder, *models, samples, "--max-error", 0.05, *options)


def names(result, passed=True):
    return [probe["name"] for probe in result.report["probes"] if probe["passed"] == passed]


def mask_at(g, index):
    return g.Equal(g.ReduceMin(g.Gather("mask", index, axis=1), keepdims=0), 0)


ROWS, STEPS, IMAGE = {"x": ["n", WIDTH]}, {"x": ["n", "t", WIDTH]}, {"x": ["n", 3, "h", "w"]}
MASKED = STEPS | {"mask": (["n", "t"], np.int64)}
FIXED_MASKED = {"x": [1, 12, WIDTH], "mask": ([1, 12], np.int64)}
FLAGGED = ROWS | {"flag": ([], bool)}
ONES = draw(x=(1, 12, WIDTH), mask=lambda rng: np.ones((1, 12), np.int64))
SIZE_FAULTS = {
    "batch of 4": (ROWS, draw(x=(1, WIDTH)), lambda g: g.Greater(size(g, 0), 1), "x:[1,64]"),
    "one sample alone": (ROWS, draw(x=(4, WIDTH)), lambda g: g.Less(size(g, 0), 2), "x:[4..16,64]"),
    "shortest length, 1": (STEPS, draw(x=(1, 12, WIDTH)), lambda g: g.Less(size(g, 1), 2), "x:[1..4,12.."),
    "longer length": (STEPS, draw(x=(1, 12, WIDTH)), lambda g: g.Greater(size(g, 1), 47), "x:[1..4,1..12,"),
    "smaller images, 8x8": (IMAGE, draw(x=(1, 3, 32, 32)), lambda g: g.Less(size(g, 2), 9), "3,17..96,17.."),
    "larger images": (IMAGE, draw(x=(1, 3, 32, 32)), lambda g: g.Greater(size(g, 3), 32), "3,8..32,8..32]"),
}
VALUE_FAULTS = {
    "padding on the right": (MASKED, ONES, lambda g: mask_at(g, -1)),
    "padding on the left": (FIXED_MASKED, ONES, lambda g: mask_at(g, 0)),
    "the other value of the flag 'flag'": (
        FLAGGED,
        draw(x=(1, WIDTH), flag=lambda rng: np.array(True)),
        lambda g: g.Not("flag"),
    ),
    "louder 'x'": (
        {"x": [1, 4096]},
        draw(x=(1, 4096)),
        lambda g: g.Greater(g.ReduceMean(g.Mul("x", "x"), keepdims=0), 1.3),
    ),
    "partly silent 'x'": (
        STEPS,
        draw(x=(1, 12, WIDTH)),
        lambda g: g.Equal(g.ReduceMin(g.Abs("x"), keepdims=0), 0.0),
    ),
}


@pytest.mark.parametrize("probe", SIZE_FAULTS)
def test_a_fault_at_another_size_is_found_and_the_flag_that_it_names_rules_it_out(tmp_path, probe):
    inputs, samples, fault, sizes = SIZE_FAULTS[probe]
    result = run(tmp_path, pair(inputs, fault), samples)
    assert result.verdict == "unproven" and result.report["error"] == 0
    (failed,) = (row for row in result.report["probes"] if not row["passed"])
    assert failed["name"].startswith(probe) and failed["error"] == pytest.approx(1, abs=0.3)
    assert result.report["covers"] is None and "Add samples" in result.reason

    shapes = re.search(r"--input-shapes '(.*)'", result.reason)[1]
    narrowed = run(tmp_path, pair(inputs, fault), samples, "--input-shapes", shapes)
    assert sizes in shapes and narrowed.verdict == "verified" and shapes in narrowed.report["covers"]


@pytest.mark.parametrize("probe", VALUE_FAULTS)
def test_a_fault_on_other_values_is_found(tmp_path, probe):
    inputs, samples, fault = VALUE_FAULTS[probe]
    result = run(tmp_path, pair(inputs, fault), samples)
    (failed,) = names(result, passed=False)
    assert result.verdict == "unproven" and failed.startswith(probe) and failed in result.reason
    assert "Add samples" in result.reason and "--input-shapes" not in result.reason


def test_a_large_item_does_not_hide_what_it_does_to_a_small_one(tmp_path):
    original, _ = pair(ROWS, body=lambda g: g.Identity("x"))
    step = lambda g: g.Div(g.ReduceMax(g.Abs("x")), 127.0)  # noqa: E731
    _, per_tensor = pair(ROWS, body=lambda g: g.Mul(g.Round(g.Div("x", step(g))), step(g)))
    samples = draw(x=lambda rng: (rng.standard_normal((1, WIDTH)) * 10 ** rng.uniform(-2, 0)).astype("f"))
    assert names(run(tmp_path, (original, per_tensor), samples), False) == ["batch of 4 unlike samples"]


@pytest.mark.parametrize(("state", "next_state"), [("h_in", "h_out"), ("input_2", "Identity_1")])
def test_an_error_that_builds_up_in_a_stream_is_found(tmp_path, state, next_state):
    def model(decay):
        g = Graph()
        frame = g.MatMul(g.input("x", [1, 16]), g.weight(16, WIDTH))
        updated = g.Add(g.Mul(g.input(state, [1, WIDTH]), decay), frame)
        g.output(g.Neg(updated), None, name="y")
        g.output(updated, None, name=next_state)
        return g.model()

    samples = draw(x=(1, 16), **{state: (1, WIDTH)})
    result = run(tmp_path, (model(0.998), model(0.99)), samples)
    assert names(result, passed=False) == [f"a stream of 1000 steps, with '{state}' fed back"]
    assert result.verdict == "unproven" and result.report["error"] < 0.01
    assert "a stream of 1000 steps" in run(tmp_path, [model(0.998)] * 2, samples).report["covers"]


def test_an_output_shaped_like_an_input_is_not_always_a_state(tmp_path):
    models = pair(ROWS | {"skip": ["n", WIDTH]}, body=lambda g: g.Add("x", "skip"))
    result = run(tmp_path, models, draw(x=(1, WIDTH), skip=(1, WIDTH)))
    assert result.verdict == "verified" and not any("stream" in name for name in names(result))


def test_text_stays_valid_and_within_its_table_of_positions(tmp_path):
    """The copy goes wrong unless text has its delimiters, and positions and lengths follow it."""

    def embed(g):
        return g.Add(g.Gather(g.weight(50, WIDTH), "ids"), g.Gather(g.weight(100, WIDTH), "position_ids"))

    def is_invalid(g):
        first, last = (g.ReduceMin(g.Gather("ids", i, axis=1), keepdims=0) for i in (0, -1))
        length = size(g, 1, "ids")
        counted = g.Add(g.ReduceMax("position_ids", keepdims=0), 1)
        checks = [g.Equal(first, 48), g.Equal(last, 49), g.Equal(g.ReduceMin("lengths", keepdims=0), length)]
        return g.Not(g.And(g.And(checks[0], checks[1]), g.And(checks[2], g.Equal(counted, length))))

    rng, samples = np.random.default_rng(0), []
    for length in rng.integers(8, 20, 16):
        ids = np.array([[48, *rng.integers(0, 48, length - 2), 49]])
        samples.append({"ids": ids, "position_ids": np.arange(length)[None], "lengths": np.array([length])})
    inputs = dict.fromkeys(("ids", "position_ids"), (["n", "t"], np.int64)) | {"lengths": (["n"], np.int64)}
    result = run(tmp_path, pair(inputs, is_invalid, embed), samples)
    assert result.verdict == "verified"
    assert names(result) == [
        "batch of 4 unlike samples",
        "shortest length, 3 in 'ids'",
        "longer length, 64 in 'ids'",
    ]
    assert result.report["covers"] == "Inputs like the samples, of shape ids:[1..4,3..64]."
    assert "probes   3 of 3 passed" in result.stdout and "covers   Inputs like" in result.stdout


def test_what_the_original_refuses_or_never_meets_is_not_probed(tmp_path):
    one_item = pair(ROWS, body=lambda g: g.Log(g.Abs(g.Reshape("x", [1, WIDTH]))))
    assert names(run(tmp_path, one_item, draw(x=(1, WIDTH)))) == ["louder 'x'", "partly silent 'x'"]
    undefined_at_zero = pair({"x": [1, WIDTH]}, body=lambda g: g.Div("x", g.Abs("x")))
    assert names(run(tmp_path, undefined_at_zero, draw(x=(1, WIDTH)))) == ["louder 'x'"]
    pixels = draw(x=lambda rng: rng.random((1, 3, 16, 16), np.float32))
    assert names(run(tmp_path, pair({"x": [1, 3, 16, 16]}), pixels)) == []


def test_no_probe_makes_the_runtime_divide_by_zero(tmp_path):
    def scale_by_window(g):
        windows = g.Div(size(g, 1), 4)
        return g.Mul("x", g.Cast(g.Div(size(g, 1), windows), to=TensorProto.FLOAT))

    result = run(tmp_path, pair(STEPS, body=scale_by_window), draw(x=(1, 12, WIDTH)))
    assert result.verdict == "verified" and "x:[1..4,12..4096,64]" in result.report["covers"]


def test_a_model_that_does_not_run_on_a_probe_fails_it(tmp_path):
    original, _ = pair(ROWS)
    _, frozen = pair(ROWS, body=lambda g: g.Tanh(g.Reshape("x", [1, WIDTH])))
    result = run(tmp_path, (original, frozen), draw(x=(1, WIDTH)), "--html", tmp_path / "page.html")
    assert result.verdict == "unproven" and "does not run" in result.reason
    assert result.report["probes"][0]["error"] is None
    assert "batch of 4 unlike samples" in (tmp_path / "page.html").read_text().split("id=probes")[1]


def test_a_stated_range_is_probed_to_its_end(tmp_path):
    models = pair(STEPS, lambda g: g.Greater(size(g, 1), 5000))
    samples = draw(x=(1, 12, WIDTH))
    assert run(tmp_path, models, samples).verdict == "verified"
    wider = run(tmp_path, models, samples, "--input-shapes", "x:1x12..5001x64")
    assert names(wider, passed=False) == ["longer length, 5001 in 'x'"]
    backwards = run(tmp_path, models, samples, "--input-shapes", "x:1x16..12x64")
    assert backwards.status == 2 and "1..8" in backwards.stderr


def test_a_job_finds_a_plan_that_passes_its_probes(tmp_path):
    """No sample takes the branch whose values overflow fp16."""
    g, branches = Graph(), {}
    hidden = g.linear(g.input("x", ["n", 128]), 128, 128)
    for side, gain in (("then_branch", 1.0), ("else_branch", 1e6)):
        inner = g.subgraph()
        inner.output(inner.Mul(hidden, gain), ["n", 128])
        branches[side] = inner.graph()
    chosen = g.If(g.Cast(g.input("flag", [], np.int64), to=TensorProto.BOOL), **branches)
    g.output(g.linear(chosen, 128, 128), ["n", 128], name="y")
    samples = draw(32, x=(4, 128), flag=lambda rng: np.array(1))
    done = kiln.convert(tmp_path, g.model(), samples, "--precision", "fp16")
    assert done.verdict == "verified" and "either value of 'flag'" in done.report["covers"]
    other = [feed | {"flag": np.array(0)} for feed in samples]
    assert verify(tmp_path, g.model(), done.output, other, "--max-error", 0.01).verdict == "verified"


@pytest.mark.parametrize(("noise", "verdict"), [(0.01, "verified"), (3.0, "unproven")])
def test_scores_that_move_far_fail_a_probe_whose_few_answers_stay(tmp_path, noise, verdict):
    def classifier(on_long_inputs):
        g = Graph()
        scores = g.ReduceMax(g.input("x", [1, "t", 8]), axes=[1], keepdims=0)
        spread = g.Where(g.Greater(size(g, 1), 40), 1.0 + on_long_inputs, 1.0)
        g.output(g.Mul(scores, spread), None, name="y")
        return g.model()

    models, samples = (classifier(0.0), classifier(noise)), draw(128, x=(1, 12, 8))
    result = verify(tmp_path, *models, samples, "--metric", "top1", "--max-error", 0.02)
    assert result.verdict == verdict, result.reason
    assert [name[:13] for name in names(result, passed=False)] == ["longer length"] * (noise > 1)
