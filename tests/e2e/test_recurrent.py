"""LSTM, GRU and RNN layers in int8, against ONNX Runtime's own in fp32."""

import json

import numpy as np
import onnx
import pytest
from support import kiln
from support.fusion import count_ops
from support.graphs import Graph

DEPTH = 48
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def layer(g, cell, x, units=72, lengths=None, has_state=False, **attributes):
    directions = 1 + (attributes.get("direction") == "bidirectional")
    columns = GATES[cell] * units
    operands = [x, *(g.weight(directions, columns, k, scale=0.7 * k**-0.5) for k in (DEPTH, units))]
    operands += [None if cell == "RNN" else g.weight(directions, 2 * columns, scale=0.2), lengths]
    states = 1 + (cell == "LSTM")
    for _ in range(states * has_state):
        row = g.weight(directions, 1, units, scale=0.5)
        operands.append(g.Expand(row, g.Concat([1], g.Shape(x, start=1, end=2), [1], axis=0)))
    y, *last = g.op(cell, *operands, hidden_size=units, outputs=1 + states, **attributes)
    g.output(y, ["t", directions, "n", units])
    for state in last:
        g.output(state, [directions, "n", units])


def draw(rng, steps=6, batch=2):
    lengths = rng.integers(1, steps + 1, batch, "i")
    return {"x": rng.standard_normal((steps, batch, DEPTH), "f"), "lengths": lengths}


def convert(tmp_path, build, *options):
    g = Graph()
    build(g, g.input("x", ["t", "n", DEPTH]), g.input("lengths", ["n"], np.int32))
    rng = np.random.default_rng(0)
    samples = [draw(rng) for _ in range(32)]
    done = kiln.convert(tmp_path, g.model(), samples, "--goal", "size", "--max-error", 0.1, *options)
    assert done.verdict == "verified", done.stdout + done.stderr
    return done, kiln.stock_session(g.model())


def assert_close(session, reference):
    rng = np.random.default_rng(1)
    for sizes in [(1, 1), (70, 1), (9, 11)]:
        assert kiln.session_error(session, reference, [draw(rng, *sizes)]) < 0.04


def every_cell(g, x, lengths):
    layer(g, "LSTM", x, direction="bidirectional", lengths=lengths, has_state=True)
    layer(g, "LSTM", x, units=448, activations=["Sigmoid", "Tanh", "Tanh"])
    layer(g, "GRU", x, direction="bidirectional", linear_before_reset=1)
    layer(g, "GRU", x, direction="reverse", lengths=lengths, has_state=True)
    layer(g, "RNN", x, has_state=True)


def test_every_cell_is_lowered_and_keeps_its_meaning(tmp_path):
    done, reference = convert(tmp_path, every_cell)
    assert done.report["ops"] == {"QuantRecurrent": 5} and done.report["lowered"]["macs"] == 1
    assert {row["kind"] for row in done.report["layers"]} == {"recurrent"}
    assert_close(kiln.stock_session(done.output), reference)
    assert_close(kiln.provider_session(done.output, kiln.session_options(2)), reference)
    with pytest.raises(Exception, match="length is 7"):
        feed = draw(np.random.default_rng(2)) | {"lengths": np.array([1, 7], "i")}
        kiln.provider_session(done.output).run(None, feed)


def test_the_runtime_gets_its_own_lstm_and_other_cells_are_stored_narrow(tmp_path):
    def build(g, x, lengths):
        layer(g, "LSTM", x, direction="bidirectional", lengths=lengths, has_state=True)
        layer(g, "LSTM", x, activations=["Sigmoid", "Relu", "Tanh"])
        layer(g, "GRU", x)

    done, reference = convert(tmp_path, build, "--target", "onnxruntime")
    ops = count_ops(onnx.load(done.output))
    assert (ops["DynamicQuantizeLSTM"], ops["LSTM"], ops["GRU"]) == (1, 1, 1)
    assert done.report["lowered"]["macs"] == pytest.approx(8 / 15)
    assert done.report["lowered"]["weight_bytes"] > 0.9
    assert_close(kiln.stock_session(done.output), reference)


def test_the_runtimes_lstm_takes_each_kind_of_scale(tmp_path):
    def build(g, x, lengths):
        layer(g, "LSTM", x, direction="bidirectional", lengths=lengths)

    path = tmp_path / "recipe.json"
    _, reference = convert(tmp_path, build, "--target", "onnxruntime", "--save-recipe", path)
    recipe = json.loads(path.read_text())
    recipe["layers"][0]["choice"] |= {"grain": "tensor", "wide": True}
    path.write_text(json.dumps(recipe))
    done, _ = convert(tmp_path, build, "--target", "onnxruntime", "--recipe", path)
    stored = {(t.data_type, len(t.dims)) for t in onnx.load(done.output).graph.initializer}
    assert stored >= {(onnx.TensorProto.UINT8, 3), (onnx.TensorProto.UINT8, 1)}
    assert_close(kiln.stock_session(done.output), reference)
