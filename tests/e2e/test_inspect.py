"""kiln inspect."""

import json

import numpy as np
from support import kiln
from support.graphs import Graph, encoder, save_model


def test_it_shows_the_interface_the_sizes_and_what_would_fuse(tmp_path):
    model = encoder(layers=2)
    path = save_model(model, tmp_path / "model.onnx", external_data=True)
    facts = json.loads(kiln.run("inspect", path, "--json").stdout)
    assert facts["inputs"] == [{"name": "x", "type": "float32", "shape": ["batch", "length", 64]}]
    assert [output["name"] for output in facts["outputs"]] == ["y"]
    assert (facts["opset"], facts["ops"]["MatMul"]) == (17, 16)
    assert sum(facts["weight_bytes"].values()) == sum(len(t.raw_data) for t in model.graph.initializer)
    assert facts["after_fusion"]["fused"] == {"Linear": 8, "Attention": 2, "Norm": 4}
    text = kiln.run("inspect", path).stdout
    assert all(part in text for part in ("[batch, length, 64]", "16 MatMul", "0.4 MB float32", "2 Attention"))


def test_it_says_why_a_near_match_was_declined_and_escapes_names(tmp_path):
    g = Graph()
    q, k, v = (g.input(name, [1, 2, 4, 8]) for name in ("q", "k", "v\x1b[2J"))
    scores = g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))
    g.output(g.MatMul(g.Softmax(g.Mul(scores, np.float32(0.3)), axis=2), v), [1, 2, 4, 8])
    done = kiln.run("inspect", save_model(g.model(), tmp_path / "model.onnx"))
    assert done.returncode == 0
    assert "not over the keys" in done.stdout.split("Declined")[1]
    assert "\x1b" not in done.stdout


def test_a_graph_that_crashes_shape_inference_is_still_described(tmp_path):
    g = Graph()
    g.output(g.Conv(g.input("x", [1, 1, 4, 4]), g.weight(1, 1, 1, 1), strides=[0, 0]), None)
    done = kiln.run("inspect", save_model(g.model(), tmp_path / "model.onnx"))
    assert done.returncode == 0
    assert "1 Conv" in done.stdout.split("After repair")[0]


def test_a_file_that_is_no_model_is_bad_input(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a model.")
    for name in ("notes.txt", "absent.onnx"):
        done = kiln.run("inspect", tmp_path / name)
        assert (done.returncode, done.stdout) == (2, "")
        assert name in done.stderr
