"""What a recipe keeps, what it refuses, and what it must not hold."""

import base64
import json

import numpy as np
import onnx
import pytest
from support import kiln
from support.graphs import Graph, mlp, random_feeds

MODEL = mlp((32, 64, 48))
FEEDS = random_feeds(MODEL, 32, batch=16)
QUICK = ("--goal", "size", "--threads", 1)


def make(folder, model=MODEL, feeds=FEEDS, options=()):
    done = kiln.convert(
        folder, model, feeds, *QUICK, *options, "--save-recipe", folder / "r.json", name="first"
    )
    assert done.status == 0, done.stderr
    return done, json.loads((folder / "r.json").read_text())


def replay(folder, recipe, *options, model=MODEL, feeds=FEEDS):
    (folder / "edited.json").write_text(json.dumps(recipe))
    return kiln.convert(folder, model, feeds, "--recipe", folder / "edited.json", "--threads", 1, *options)


def layers(done, field):
    return [layer[field] for layer in done.report["layers"]]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return make(tmp_path_factory.mktemp("made"), options=("--max-error", 0.04, "--smooth", "off"))


@pytest.fixture
def recipe(made):
    return json.loads(json.dumps(made[1]))


def test_its_statistics_give_the_same_bytes_on_other_samples(made, recipe, tmp_path):
    done = replay(tmp_path, recipe, feeds=random_feeds(MODEL, 32, seed=5, batch=16))
    assert (done.verdict, done.report["budget"]) == ("verified", 0.04)
    assert done.output.read_bytes() == made[0].output.read_bytes()


def test_it_keeps_its_measure(tmp_path):
    first, recipe = make(tmp_path, options=("--metric", "top1", "--max-error", 0.3))
    done = replay(tmp_path, recipe)
    assert recipe["metric"] == "top1"
    assert (done.report["outputs"][0]["measure"], done.report["budget"]) == ("top1", 0.3)
    assert done.report["error"] == first.report["error"]


def test_retrained_weights_keep_the_choices_and_are_calibrated_afresh(tmp_path):
    first, recipe = make(tmp_path, options=("--scaling", "static", "--max-error", 0.06))
    retrained = mlp((32, 64, 48), seed=1)
    feeds = [{"x": 50 * feed["x"]} for feed in FEEDS]
    done = replay(tmp_path, recipe, model=retrained, feeds=feeds)
    assert (done.verdict, done.report["budget"]) == ("verified", 0.06), done.stderr
    assert layers(done, "method") == layers(first, "method")
    assert done.report["hashes"]["graph"] == first.report["hashes"]["graph"]
    assert kiln.session_error(kiln.stock_session(done.output), kiln.stock_session(retrained), feeds) < 0.06


def test_another_graph_is_refused(recipe, tmp_path):
    other = onnx.load_from_string(MODEL.SerializeToString())
    next(node for node in other.graph.node if node.op_type == "Relu").op_type = "Tanh"
    done = replay(tmp_path, recipe, model=other)
    assert done.status == 2 and "another graph" in done.stderr


def test_kept_nodes_and_edited_choices_are_obeyed(recipe, tmp_path):
    recipe["kept"] = ["layer0"]
    recipe["layers"][1]["choice"] |= {"rotation": 32, "compensate": True}
    done = replay(tmp_path, recipe)
    assert layers(done, "precision") == ["fp32", "int8"]
    assert "rotated by 32" in layers(done, "method")[1] and "compensated" in layers(done, "method")[1]


def test_keep_nodes_is_obeyed_beside_a_layer_edited_to_fp16(recipe, tmp_path):
    recipe["layers"][0]["choice"]["precision"] = "fp16"
    done = replay(tmp_path, recipe, "--keep-nodes", "layer1")
    assert layers(done, "precision") == ["fp16", "fp32"]


@pytest.mark.parametrize(
    ("top", "choice", "options", "cause"),
    [
        ({}, {}, ("--scaling", "static"), "--scaling does not go with --recipe"),
        ({}, {}, ("--smooth", "off"), "--smooth does not go with --recipe"),
        ({}, {}, ("--metric", "top1"), "needs --max-error"),
        ({"kept": ["layer9"]}, {}, (), "kept node 'layer9', which the model lacks"),
        ({"precision": "fp16"}, {}, (), "is fp16, but its layers are int8"),
        ({"kept": "layer0"}, {}, (), "'kept' must be a list"),
        ({"max_error": "0.1"}, {}, (), "'max_error' must be a number"),
        ({}, {"smoothing": True}, (), "'smoothing' must be a number"),
        ({}, {"bounds": [-200, 100]}, (), "'bounds' holds -200"),
        ({}, {"rotation": 7}, (), "cannot have a 'rotation' of 7"),
        ({}, {"ties_away": True}, (), "'layer0' cannot have its 'ties_away'"),
        ({}, {"precision": "int31"}, (), "'layer0' cannot have its 'precision'"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(recipe, tmp_path, top, choice, options, cause):
    recipe["layers"][0]["choice"] |= choice
    done = replay(tmp_path, recipe | top, *options)
    assert done.status == 2 and cause in done.stderr, done.stderr


@pytest.mark.parametrize(("count", "smooth"), [(3, "off"), (32, "off"), (32, "on")])
def test_it_holds_no_sample(tmp_path, count, smooth):
    """Half of these are multiples of one positive row, so one of them holds every channel's maximum."""
    rng = np.random.default_rng(0)
    row = rng.uniform(1, 2, (1, 32))
    feeds = [
        {"x": (row * (4 + i) if i % 2 else rng.uniform(0, 1, (1, 32))).astype("f4")} for i in range(count)
    ]
    first, recipe = make(
        tmp_path, feeds=feeds, options=("--smooth", smooth, "--max-error", 0.5, "--allow-unproven")
    )
    held = [
        base64.b64decode(array)
        for tensor in recipe["tensors"]
        for array in tensor.get("channels", {}).values()
        if isinstance(array, str)
    ]
    assert not {feed["x"].tobytes() for feed in feeds} & set(held)
    assert bool(held) == (count == 32 and smooth == "off")
    again = replay(tmp_path, recipe, "--allow-unproven", feeds=feeds)
    assert again.output.read_bytes() == first.output.read_bytes()


def test_only_the_methods_that_took_effect_are_kept(tmp_path):
    g = Graph()
    x, shared = g.input("x", ["batch", 32]), g.weight(32, 32)
    hidden = g.MatMul(g.Tanh(g.MatMul(x, shared)), shared)
    g.output(g.MatMul(hidden, g.weight(32, 128)), ["batch", 128], name="y")
    options = ("--smooth", "on", "--compensate", "on", "--max-error", 0.05)
    done, recipe = make(tmp_path, g.model(), options=options)
    assert [layer["choice"]["compensate"] for layer in recipe["layers"]] == [False, False, True]
    assert ["smoothed" in method for method in layers(done, "method")] == [False, False, True]
