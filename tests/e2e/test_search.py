"""The search: what it promotes, what it tries first, and what it says when nothing will do."""

import numpy as np
import onnx
import pytest
from support import kiln
from support.graphs import Graph, mlp, random_feeds

WIDTH = 128


def precisions(done):
    return {layer["name"]: layer["precision"] for layer in done.report["layers"]}


def fresh_error(done, model):
    feeds = random_feeds(model, seed=99)
    return kiln.session_error(kiln.provider_session(done.output), kiln.stock_session(model), feeds)


def with_a_fragile_layer(gated=False):
    """Six parallel layers. One's result is the small difference of two large ones, which the layer's
    own statistics cannot show."""
    g = Graph()
    x = g.input("x", ["batch", WIDTH])
    parts = [g.MatMul(x, g.weight(WIDTH, WIDTH), name=f"sturdy{i}") for i in range(5)]
    common, own = (g.rng.standard_normal((WIDTH, WIDTH), np.float32) / 11 for _ in range(2))
    both = g.MatMul(x, np.hstack([40 * common + own, 40 * common]), name="fragile")
    difference = g.Sub(*g.Split(both, axis=1, outputs=2))
    parts.insert(2, g.Mul(difference, g.input("gate", ["batch", 1])) if gated else difference)
    g.output(g.Sum(*parts), ["batch", WIDTH], name="y")
    return g.model()


def test_only_the_layer_that_costs_the_most_is_promoted(tmp_path):
    model = with_a_fragile_layer()
    done = kiln.convert(tmp_path, model, random_feeds(model), "--goal", "size", "--max-error", "0.03")
    assert done.verdict == "verified", done.stderr
    assert precisions(done).pop("fragile") != "int8"
    assert [precisions(done)[f"sturdy{i}"] for i in range(5)] == ["int8"] * 5
    assert max(done.report["layers"], key=lambda layer: layer["error"])["name"] == "fragile"
    assert fresh_error(done, model) < 0.03
    assert any("--max-error" in line for line in done.report["advice"])


def test_outlier_channels_are_smoothed_rather_than_left_in_fp32(tmp_path):
    g = Graph()
    loudness = np.ones(WIDTH, np.float32)
    loudness[[5, 60]] = 200
    weight = g.rng.standard_normal((WIDTH, WIDTH), np.float32) / loudness[:, None]
    g.output(g.MatMul(g.Mul(g.input("x", ["batch", WIDTH]), loudness), weight), ["batch", WIDTH], name="y")
    model, options = g.model(), ("--goal", "size", "--max-error", "0.03")

    done = kiln.convert(tmp_path, model, random_feeds(model), *options)
    assert done.report["lowered"]["macs"] == 1
    assert fresh_error(done, model) < 0.03
    options += ("--smooth", "off", "--rotate", "off")
    plain = kiln.convert(tmp_path, model, random_feeds(model), *options, name="plain")
    assert plain.report["lowered"]["macs"] == 0


def test_a_few_rows_are_not_smoothed_by_their_extremes(tmp_path):
    g = Graph()
    x = g.input("x", ["batch", 512])
    g.output(g.MatMul(g.Mul(g.Mul(x, x), x), g.weight(512, 64)), ["batch", 64], name="y")
    model = g.model()
    done = kiln.convert(tmp_path, model, random_feeds(model, 16, batch=1), "--goal", "size")
    assert done.report["layers"][0]["method"] == "row, bias corrected"
    assert fresh_error(done, model) < 1.3 * done.report["plans"][0]["error"]


def test_rows_that_are_each_loud_in_another_channel_are_rotated(tmp_path):
    """No scale for each channel can help here: all channels are alike."""
    g = Graph()
    x = g.input("x", ["batch", 1024])
    spikes = g.Mul(g.Hardmax(x), 64.0)
    weight = g.rng.standard_normal((1024, 64), np.float32)
    g.output(g.MatMul(g.Add(x, spikes), weight), ["batch", 64], name="y")
    model, options = g.model(), ("--goal", "size", "--max-error", "0.03")

    done = kiln.convert(tmp_path, model, random_feeds(model), *options)
    assert "rotated" in done.report["layers"][0]["method"]
    assert fresh_error(done, model) < 0.03
    plain = kiln.convert(tmp_path, model, random_feeds(model), *options, "--rotate", "off", name="plain")
    assert plain.report["lowered"]["macs"] == 0


def test_the_report_marks_the_safer_plan_if_that_is_the_one_handed_out(tmp_path):
    """The fragile layer counts only on one sample, which some seed holds out."""
    model = with_a_fragile_layer(gated=True)
    feeds = random_feeds(model)
    for i, feed in enumerate(feeds):
        feed["gate"] = np.full_like(feed["gate"], 1 if i == 0 else 1e-3)
    options = ("--goal", "size", "--max-error", "0.03", "--seed")
    runs = (kiln.convert(tmp_path, model, feeds, *options, seed, name=f"s{seed}") for seed in range(20))
    report = next(done.report for done in runs if done.report.get("attempt", {}).get("number", 1) > 1)
    (chosen,) = (plan for plan in report["plans"] if plan["chosen"])
    assert chosen["label"].startswith("safer plan")
    assert chosen["lowered_macs"] == report["lowered"]["macs"]
    assert chosen["error"] == report["error"]


def test_a_budget_that_nothing_meets_is_rejected_with_one_that_would_do(tmp_path):
    model = mlp()
    done = kiln.convert(tmp_path, model, random_feeds(model), "--goal", "size", "--max-error", "1e-5")
    assert (done.status, done.verdict) == (1, "rejected")
    assert not done.output.exists()
    budget = done.report["advice"][0].split()[1]
    again = kiln.convert(
        tmp_path, model, random_feeds(model), "--goal", "size", "--max-error", budget, name="b"
    )
    assert again.verdict == "verified"


@pytest.mark.parametrize("option", [("--keep-nodes", "^layer0$"), ("--keep-ops", "Gemm")])
def test_kept_layers_stay_in_fp32(tmp_path, option):
    g = Graph()
    hidden = g.Gemm(g.input("x", ["batch", 64]), g.weight(64, 64), name="layer0")
    g.output(g.MatMul(hidden, g.weight(64, 64), name="layer1"), ["batch", 64], name="y")
    done = kiln.convert(tmp_path, g.model(), random_feeds(g.model()), "--goal", "size", *option)
    assert precisions(done) == {"layer0": "fp32", "layer1": "int8"}
    assert done.report["lowered"]["macs"] == pytest.approx(0.5)


def test_static_scales_take_the_rounding_and_bounds_asked_for(tmp_path):
    model = mlp()
    options = ("--goal", "size", "--scaling", "static", "--rounding", "away", "--quant-bounds", "-127,127")
    done = kiln.convert(tmp_path, model, random_feeds(model), *options)
    assert done.verdict == "verified", done.stderr
    assert fresh_error(done, model) < 0.03  # Smoothing by the extremes of so few rows gives 0.04.
    nodes = [node for node in onnx.load(done.output).graph.node if node.domain == "ai.kiln"]
    assert len(nodes) == 2
    for node in nodes:
        spec = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        assert [spec[key] for key in ("scaling", "ties_away", "min", "max")] == [b"static", 1, -127, 127]


@pytest.mark.parametrize(("budget", "expected"), [("0.05", "int8"), ("0.002", "fp16")])
def test_auto_takes_the_narrowest_weights_that_the_budget_allows(tmp_path, budget, expected):
    model = mlp()
    options = ("--precision", "auto", "--goal", "size", "--max-error", budget)
    done = kiln.convert(tmp_path, model, random_feeds(model), *options)
    assert done.verdict == "verified", done.stderr
    assert set(precisions(done).values()) == {expected}


def test_a_search_out_of_time_still_gives_a_plan_within_budget(tmp_path):
    model = with_a_fragile_layer()
    options = ("--goal", "size", "--max-error", "0.03", "--time-limit", "0.001")
    done = kiln.convert(tmp_path, model, random_feeds(model), *options)
    assert done.verdict == "verified", done.stderr
    assert fresh_error(done, model) < 0.03


def test_a_branch_that_no_sample_reaches_is_not_lowered(tmp_path):
    g = Graph()
    x, flag = g.input("x", ["batch", 64]), g.input("flag", [], np.bool_)
    branches = {}
    for side in ("then", "else"):
        inner = g.subgraph()
        inner.output(inner.MatMul(x, inner.weight(64, 64), name=side), ["batch", 64])
        branches[f"{side}_branch"] = inner.graph()
    g.output(g.If(flag, **branches), ["batch", 64], name="y")
    rng = np.random.default_rng(0)
    feeds = [{"x": rng.standard_normal((4, 64), np.float32), "flag": np.array(True)} for _ in range(32)]
    done = kiln.convert(tmp_path, g.model(), feeds, "--goal", "size")
    assert precisions(done) == {"then": "int8", "else": "fp32"}
    assert any(note["node"] == "else" and "no sample" in note["reason"] for note in done.report["declined"])


def test_more_variants_than_a_provider_registers_still_verify(tmp_path):
    g = Graph()
    x = g.input("x", ["batch", 8])
    norms = [g.LayerNormalization(x, np.ones(8, np.float32), epsilon=1e-3 * (i + 1)) for i in range(130)]
    g.output(g.Sum(*norms), ["batch", 8], name="y")
    done = kiln.convert(tmp_path, g.model(), random_feeds(g.model(), 16), "--precision", "fp32")
    assert (done.verdict, done.report["ops"]["Norm"]) == ("verified", 130), done.stderr


@pytest.mark.parametrize("rows", [1, 64])
def test_the_bound_on_changed_answers_holds_on_fresh_inputs(tmp_path, rows):
    model = mlp()
    options = ("--goal", "size", "--metric", "top1", "--max-error", "0.1")
    done = kiln.convert(tmp_path, model, random_feeds(model, 32, batch=rows), *options)
    assert done.verdict == "verified"
    (fresh,) = random_feeds(model, 1, seed=99, batch=8000)
    want, got = (kiln.stock_session(each).run(None, fresh)[0].argmax(1) for each in (model, done.output))
    assert 0 < np.mean(want != got) < done.report["outputs"][0]["bound"] <= 0.1


def with_an_offset_input(kind, biased, offset=30.0):
    """One layer whose input has a mean far above its spread, and whose weights cancel that mean."""
    g = Graph()
    shape = ["batch", WIDTH] if kind == "linear" else ["batch", WIDTH, 4, 4]
    x = g.Add(g.input("x", shape), offset)
    weight = g.rng.standard_normal((WIDTH, WIDTH if kind == "linear" else WIDTH // 2), np.float32)
    weight -= weight.mean(1, keepdims=True)
    bias = [g.weight(WIDTH)] if biased else []
    if kind == "linear":
        y = g.Gemm(x, weight, *bias, transB=1)
    else:
        y = g.Conv(x, weight[..., None, None], *bias, group=2)
    g.output(y, shape, name="y")
    return g.model()


@pytest.mark.parametrize("biased", [True, False])
@pytest.mark.parametrize(
    ("kind", "precision"),
    [("linear", "fp16"), ("linear", "int16"), ("conv", "fp16"), ("conv", "bf16"), ("conv", "fp8")],
)
def test_the_drift_that_rounded_weights_cause_is_corrected(tmp_path, kind, precision, biased):
    # A drift as large as the output's own spread is never accepted, so fp8 gets a smaller offset.
    model = with_an_offset_input(kind, biased, 10.0 if precision == "fp8" else 30.0)
    feeds, fresh = random_feeds(model), random_feeds(model, 64, seed=99)
    reference = kiln.stock_session(model)

    def convert(name, *options):
        options = (
            "--precision",
            precision,
            "--goal",
            "size",
            "--max-error",
            "1",
            "--allow-unproven",
            *options,
        )
        done = kiln.convert(tmp_path, model, feeds, *options, name=name)
        assert done.report["lowered"]["weight_bytes"] > 0.9, done.stderr
        session = kiln.stock_session(done.output)
        misses = np.concatenate([session.run(None, feed)[0] - reference.run(None, feed)[0] for feed in fresh])
        return done, np.linalg.norm(misses.reshape(len(misses), WIDTH, -1).mean((0, 2)))

    _, plain_drift = convert("plain", "--correct-bias", "off")
    corrected, drift = convert("corrected", "--correct-bias", "on", "--save-recipe", tmp_path / "r.json")
    assert drift < plain_drift / 5
    assert "bias corrected" in corrected.report["layers"][0]["method"]
    replayed, _ = convert("replayed", "--recipe", tmp_path / "r.json")
    assert replayed.output.read_bytes() == corrected.output.read_bytes()


def test_a_shared_weight_is_not_reported_as_corrected(tmp_path):
    g = Graph()
    x, shared = g.input("x", ["batch", WIDTH]), g.weight(WIDTH, WIDTH)
    hidden = g.MatMul(g.Tanh(g.MatMul(x, shared, name="first")), shared, name="second")
    g.output(g.MatMul(hidden, g.weight(WIDTH, WIDTH), name="own"), ["batch", WIDTH], name="y")
    options = ("--precision", "fp16", "--correct-bias", "on")
    done = kiln.convert(tmp_path, g.model(), random_feeds(g.model()), *options)
    assert set(precisions(done).values()) == {"fp16"}
    methods = {layer["name"]: layer["method"] for layer in done.report["layers"]}
    assert methods == {"first": None, "second": None, "own": "bias corrected"}


def test_drift_is_corrected_before_a_layer_is_given_up(tmp_path):
    model = with_an_offset_input("conv", biased=True)
    done = kiln.convert(tmp_path, model, random_feeds(model), "--precision", "fp8")
    assert done.report["plans"][0]["error"] > 0.1
    assert (done.verdict, *precisions(done).values()) == ("verified", "fp8")
    assert fresh_error(done, model) < 0.1


def with_a_small_fragile_layer(softmax):
    """The fragile layer has 3% of the weights, and causes most of an error that is within budget."""
    g = Graph()
    x = g.input("x", ["batch", WIDTH])
    hidden = g.MatMul(g.MatMul(x, g.weight(WIDTH, 1024), name="sturdy0"), g.weight(1024, 16), name="sturdy1")
    common, own = (g.rng.standard_normal((WIDTH, 16), np.float32) / 11 for _ in range(2))
    both = g.MatMul(x, np.hstack([8 * common + own, 8 * common]), name="fragile")
    y = g.Add(hidden, g.Sub(*g.Split(both, axis=1, outputs=2)))
    g.output(g.Softmax(y) if softmax else y, ["batch", 16], name="y")
    return g.model()


def test_class_probabilities_get_a_margin_where_it_is_cheap(tmp_path):
    options = ("--precision", "bf16", "--max-error", "0.04")
    logits, classes = (
        kiln.convert(tmp_path, model, random_feeds(model), *options, name=name)
        for name, model in (("l", with_a_small_fragile_layer(False)), ("c", with_a_small_fragile_layer(True)))
    )
    assert set(precisions(logits).values()) == {"bf16"}
    assert precisions(classes) == {"sturdy0": "bf16", "sturdy1": "bf16", "fragile": "fp32"}
    assert classes.report["plans"][0]["bound"] < 0.04
    assert classes.error < classes.report["plans"][0]["error"] / 2
    assert "margin" in " ".join(classes.report["advice"])


def test_an_error_that_few_samples_cause_is_pointed_out(tmp_path):
    model = with_a_fragile_layer(gated=True)
    options = ("--precision", "bf16", "--max-error", "0.1", "--keep-nodes", "sturdy")
    advice = {}
    for name, period in (("even", 1), ("rare", 4)):
        feeds = random_feeds(model, 64)
        for i, feed in enumerate(feeds):
            feed["gate"] = np.full_like(feed["gate"], 1e-2 if i % period else 1)
        done = kiln.convert(tmp_path, model, feeds, *options, name=name)
        assert (done.verdict, precisions(done)["fragile"]) == ("verified", "bf16")
        advice[name] = " ".join(done.report["advice"])
    assert "rare cases" in advice["rare"]
    assert "rare cases" not in advice["even"]
