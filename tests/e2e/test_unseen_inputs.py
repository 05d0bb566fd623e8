"""Results stay right on inputs that are unlike their samples."""

import numpy as np
from support import kiln
from support.graphs import Graph, random_feeds

INT8 = ("--goal", "size", "--max-error", 0.05, "--threads", 1)


def test_an_item_of_a_batch_leaves_the_others_alone(tmp_path):
    g = Graph()
    x = g.input("x", ["batch", 64, 20])
    y = g.ConvTranspose(x, g.weight(64, 32, 4), g.weight(32, scale=1e-4), strides=[2], pads=[1, 1])
    g.output(y, ["batch", 32, 40], name="y")
    model = g.model()
    done = kiln.convert(tmp_path, model, random_feeds(model, 32, batch=1), *INT8)
    assert done.report["ops"] == {"IntConv": 1}
    x = random_feeds(model, 1, seed=7, batch=3)[0]["x"] * np.float32([1e-3, 1, 1])[:, None, None]
    x[2, 0, 0] = np.nan
    want = kiln.stock_session(model).run(None, {"x": x})[0]
    for session in (kiln.stock_session(done.output), kiln.provider_session(done.output)):
        got = session.run(None, {"x": x})[0]
        assert np.array_equal(got[0], session.run(None, {"x": x[:1]})[0][0])
        assert kiln.relative_l2(got[0], want[0]) < 0.03 and kiln.relative_l2(got[1], want[1]) < 0.03
        assert np.isnan(got[2]).all()


def test_angles_of_late_positions_survive_fp16(tmp_path):
    g = Graph()
    x = g.input("x", ["length", 32])
    steps = g.Cast(g.Range(0, g.Gather(g.Shape(x), 0), 1), to=1)
    angles = g.MatMul(g.Unsqueeze(steps, [1]), 1e4 ** -np.linspace(0, 1, 32, dtype="f4")[None], name="angles")
    g.output(g.linear(g.Mul(x, g.Sin(angles)), 32, 32, name="last"), ["length", 32], name="y")
    model = g.model()
    done = kiln.convert(tmp_path, model, random_feeds(model, 32, length=16), "--precision", "fp16")
    assert {layer["name"]: layer["precision"] for layer in done.report["layers"]} == {
        "angles": "fp32",
        "last": "fp16",
    }
    long = random_feeds(model, 1, length=4096)
    assert kiln.session_error(kiln.stock_session(done.output), kiln.stock_session(model), long) < 0.005


def test_a_trained_range_narrowed_by_a_clip_is_kept_exactly(tmp_path):
    g = Graph()

    def rounded(x, scale, limit):
        affine = np.float32(scale), np.int8(0)
        clipped = g.Clip(g.QuantizeLinear(x, *affine), np.int8(-limit), np.int8(limit))
        return g.DequantizeLinear(clipped, *affine)

    y = g.MatMul(rounded(g.input("x", ["batch", 64]), 0.1, 7), rounded(g.weight(64, 64), 0.01, 15))
    g.output(y, ["batch", 64], name="y")
    done = kiln.convert(tmp_path, g.model(), random_feeds(g.model(), 32), *INT8)
    assert done.report["ops"] == {"QuantLinear": 1}
    assert done.error < 1e-5


def test_a_static_range_leaves_room_for_a_larger_input(tmp_path):
    g = Graph()
    g.output(g.linear(g.input("x", ["batch", 64]), 64, 64), ["batch", 64], name="y")
    model = g.model()
    gains = np.exp(np.random.default_rng(0).standard_normal(32)).astype("f4")
    feeds = [{"x": feed["x"] * gain} for feed, gain in zip(random_feeds(model, 32), gains, strict=True)]
    options = ("--max-error", 0.3, "--calibration", "minmax", "--smooth", "off")
    done = kiln.convert(tmp_path, model, feeds, "--goal", "size", *options)
    assert done.report["ops"] == {"QuantLinear": 1}
    larger = [{"x": feed["x"] * 2 * gains.max()} for feed in random_feeds(model, 8, seed=3)]
    assert kiln.session_error(kiln.stock_session(done.output), kiln.stock_session(model), larger) < 0.03
