"""What `kiln convert` promises about verdicts, reports and the model that it hands out."""

import numpy as np
import onnx
import pytest
from onnx import helper
from support import graphs, kiln

SIZE = ("--goal", "size")  # So that no test depends on timing.


@pytest.fixture(scope="module")
def encoder():
    return graphs.encoder()


@pytest.fixture(scope="module")
def converted(encoder, tmp_path_factory):
    result = kiln.convert(tmp_path_factory.mktemp("encoder"), encoder, graphs.random_feeds(encoder), *SIZE)
    assert result.status == 0, result.stderr
    return result


def test_the_report_has_the_promised_fields(converted):
    report = converted.report
    assert (report["schema"], report["verdict"], report["precision"]) == (1, "verified", "int8")
    assert report["reason"]
    assert [output["name"] for output in report["outputs"]] == ["y"]
    assert 0.9 < report["lowered"]["macs"] <= 1
    assert 0.9 < report["lowered"]["weight_bytes"] <= 1
    assert (report["ops"]["Attention"], report["ops"]["QuantLinear"]) == (1, 4)
    latency = report["latency"]
    assert latency["device"]
    assert min(latency["fp32_ms"], latency["converted_ms"], latency["speedup"]) > 0


@pytest.mark.parametrize("open_session", [kiln.stock_session, kiln.provider_session])
def test_the_reported_error_holds_on_other_inputs_of_other_sizes(encoder, converted, open_session):
    feeds = graphs.random_feeds(encoder, 8, seed=2, batch=3, length=7)
    error = kiln.session_error(open_session(converted.output), kiln.stock_session(encoder), feeds)
    assert error == pytest.approx(converted.error, rel=0.3)


def test_the_model_is_valid_and_keeps_its_interface(encoder, converted):
    onnx.checker.check_model(converted.output, full_check=True)
    graph = onnx.load(converted.output).graph
    assert (graph.input, graph.output) == (encoder.graph.input, encoder.graph.output)
    assert converted.output.stat().st_size < 0.5 * encoder.ByteSize()


def test_an_impossible_budget_is_rejected_and_hands_out_nothing(tmp_path):
    model = graphs.mlp()
    result = kiln.convert(tmp_path, model, graphs.random_feeds(model), "--max-error", "1e-7", *SIZE)
    assert (result.status, result.verdict) == (1, "rejected")
    assert result.report["reason"]
    assert not result.output.exists()


def test_a_model_with_nothing_to_lower_is_rejected(tmp_path):
    g = graphs.Graph()
    g.output(g.Tanh(g.input("x", ["batch", 8])), ["batch", 8])
    result = kiln.convert(tmp_path, g.model(), graphs.random_feeds(g.model()), *SIZE)
    assert (result.status, result.verdict) == (1, "rejected")
    assert not result.output.exists()


@pytest.mark.parametrize(
    "choose",
    [
        pytest.param(lambda feeds: None, id="generated"),
        pytest.param(lambda feeds: feeds[:4], id="too few"),
        pytest.param(lambda feeds: feeds[:3] * 16, id="repeats of a few"),
    ],
)
def test_weak_evidence_is_only_unproven(tmp_path, choose):
    model = graphs.mlp()
    feeds = choose(graphs.random_feeds(model))
    if feeds:
        held_back = kiln.convert(tmp_path, model, feeds, *SIZE)
        assert (held_back.status, held_back.verdict, held_back.output.exists()) == (1, "unproven", False)
    result = kiln.convert(tmp_path, model, feeds, *SIZE, "--allow-unproven")
    assert (result.status, result.verdict) == (0, "unproven")
    assert "unproven" in (result.stdout + result.stderr).lower()
    assert result.output.exists()


@pytest.mark.parametrize("shape", [(48, 64), (48, 3, 64)], ids=["rows", "whole inputs"])
def test_samples_may_be_stacked_in_one_file(tmp_path, shape):
    np.savez(tmp_path / "samples.npz", x=np.random.default_rng(0).standard_normal(shape, np.float32))
    assert kiln.convert(tmp_path, graphs.mlp(), tmp_path / "samples.npz", *SIZE).verdict == "verified"


def test_external_data_gives_the_same_model(encoder, converted, tmp_path):
    source = graphs.save_model(encoder, tmp_path / "in" / "model.onnx", external_data=True)
    feeds = graphs.random_feeds(encoder)
    result = kiln.convert(tmp_path, source, feeds, *SIZE)
    assert result.verdict == "verified", result.stderr
    source.with_name("model.onnx.data").unlink()
    assert kiln.session_error(*map(kiln.stock_session, (result.output, converted.output)), feeds[:2]) == 0


def test_what_kiln_does_not_understand_survives(tmp_path):
    g = graphs.Graph()
    hidden = g.linear(g.input("x", ["batch", 64]), 64, 64)
    foreign = g.Scaler(hidden, offset=[0.5], scale=[2.0], domain="ai.onnx.ml", name="foreign")
    g.nodes[-1].doc_string = "A node's own words."
    g.output(g.linear(foreign, 64, 32), ["batch", 32], name="y")
    model = g.model()
    model.doc_string, model.domain, model.model_version = "Scores things.", "org.example", 7
    model.graph.doc_string, model.graph.input[0].doc_string = "The graph's words.", "Features."
    properties = {"labels": "café\nthé", "empty": ""}
    helper.set_model_props(model, properties)

    result = kiln.convert(tmp_path, model, graphs.random_feeds(model), *SIZE)
    assert result.verdict == "verified", result.stderr
    after = onnx.load(result.output)
    assert (after.doc_string, after.domain, after.model_version) == ("Scores things.", "org.example", 7)
    assert (after.graph.doc_string, after.graph.input) == (model.graph.doc_string, model.graph.input)
    assert properties.items() <= {entry.key: entry.value for entry in after.metadata_props}.items()
    (kept,) = (node for node in after.graph.node if node.domain == "ai.onnx.ml")
    assert (kept.name, kept.doc_string, kept.attribute) == (
        "foreign",
        g.nodes[2].doc_string,
        g.nodes[2].attribute,
    )


@pytest.mark.parametrize("precision", ["int8", "fp8", "fp16"])
def test_a_recipe_replays_to_the_same_bytes(encoder, tmp_path, precision):
    feeds, recipe = graphs.random_feeds(encoder), tmp_path / "recipe.json"
    options = ("--precision", precision, *SIZE)
    first = kiln.convert(
        tmp_path / "a", encoder, feeds, *options, "--keep-nodes", "MatMul_2$", "--save-recipe", recipe
    )
    assert first.status == 0, first.stderr
    replayed = kiln.convert(tmp_path / "b", encoder, feeds, *options, "--recipe", recipe)
    assert replayed.verdict == "verified", replayed.stderr
    assert replayed.output.read_bytes() == first.output.read_bytes()
