"""A bad model, bad samples or a bad option end with exit status 2, the cause, and no model."""

import re

import numpy as np
import pytest
from support import graphs, kiln

MODEL = graphs.mlp()
BYTES = MODEL.SerializeToString()
ROWS = np.random.default_rng(0).standard_normal((48, 64), np.float32)


def assert_refused(result, cause):
    assert result.status == 2, result.stdout + result.stderr
    assert re.search(cause, result.stderr), result.stderr
    assert not result.output.exists()


def test_a_missing_model(tmp_path):
    assert_refused(kiln.convert(tmp_path, tmp_path / "absent.onnx"), "absent.onnx.*No such file")


@pytest.mark.parametrize(
    "content",
    [b"", b"Not a model at all.\n", b"PK\3\4" + bytes(60), BYTES[: len(BYTES) // 2]],
    ids=["empty", "text", "archive", "cut"],
)
def test_a_file_that_is_no_whole_model(tmp_path, content):
    (tmp_path / "broken.onnx").write_bytes(content)
    assert_refused(kiln.convert(tmp_path, tmp_path / "broken.onnx"), "broken.onnx.*(ONNX|empty)")


def test_a_node_that_reads_what_nothing_makes(tmp_path):
    g = graphs.Graph()
    g.output(g.Add(g.linear(g.input("x", ["batch", 64]), 64, 64), "phantom"), ["batch", 64])
    assert_refused(kiln.convert(tmp_path, g.model()), "phantom")


def test_an_op_that_the_reference_cannot_run(tmp_path):
    g = graphs.Graph()
    g.output(g.Conjure(g.linear(g.input("x", ["batch", 64]), 64, 64), domain="org.example"), ["batch", 64])
    assert_refused(kiln.convert(tmp_path, g.model()), "Conjure")


@pytest.mark.parametrize(
    "damage", [lambda data: data.unlink(), lambda data: data.write_bytes(bytes(100))], ids=["missing", "cut"]
)
def test_damaged_external_data(tmp_path, damage):
    source = graphs.save_model(MODEL, tmp_path / "model.onnx", external_data=True)
    damage(tmp_path / "model.onnx.data")
    assert_refused(kiln.convert(tmp_path, source), "model.onnx.data")


@pytest.mark.parametrize(
    "arrays, cause",
    [
        pytest.param({"features": ROWS}, "'x'", id="name"),
        pytest.param({"x": ROWS[:, :63]}, "63", id="width"),
        pytest.param({"x": ROWS.reshape(48, 2, 2, 16)}, "'x'", id="rank"),
        pytest.param({"x": ROWS.astype(str)}, "float32", id="type"),
        pytest.param({"x": ROWS[:0]}, "no samples|empty", id="none"),
    ],
)
def test_samples_that_do_not_fit(tmp_path, arrays, cause):
    np.savez(tmp_path / "samples.npz", **arrays)
    assert_refused(kiln.convert(tmp_path, MODEL, tmp_path / "samples.npz"), cause)


def test_missing_samples(tmp_path):
    assert_refused(kiln.convert(tmp_path, MODEL, tmp_path / "absent.npz"), "absent.npz.*No such file")


def test_samples_that_the_model_cannot_run(tmp_path):
    g = graphs.Graph()
    embedded = g.Gather(g.weight(10, 64), g.input("ids", ["batch"], np.int64), name="lookup")
    g.output(g.linear(embedded, 64, 64), ["batch", 64])
    assert_refused(kiln.convert(tmp_path, g.model(), [{"ids": np.array([i])} for i in range(48)]), "lookup")


@pytest.mark.parametrize(
    "flag, value",
    [("--precision", "int9"), ("--max-error", "nan"), ("--keep-nodes", "("), ("--no-such-flag", "1")],
)
def test_a_bad_option(tmp_path, flag, value):
    assert_refused(kiln.convert(tmp_path, MODEL, None, flag, value), flag.removeprefix("--"))


def test_the_output_never_replaces_the_input(tmp_path):
    source = graphs.save_model(MODEL, tmp_path / "converted.onnx")
    result = kiln.convert(tmp_path, source, graphs.random_feeds(MODEL), "--goal", "size")
    assert result.status == 2
    assert source.read_bytes() == BYTES
