"""A mobile network through PatchConv: the provider against the bodies, and both against fp32."""

import numpy as np
import pytest
from support import kiln
from support.graphs import Graph, random_feeds


def mobile_network():
    g = Graph()

    def conv(x, inputs, outputs, size, **attributes):
        weight = g.weight(outputs, inputs, size, size, scale=1.4 / size / inputs**0.5)
        return g.Conv(x, weight, g.weight(outputs, scale=0.1), pads=[size // 2] * 4, **attributes)

    def hard_swish(x):
        return g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, 6.0)), 6.0)

    stem = hard_swish(conv(g.input("x", ["batch", 3, "height", "width"]), 3, 32, 3, strides=[2, 2]))
    wide = g.Add(g.Mul(hard_swish(conv(stem, 32, 272, 1)), 0.8), 0.1)
    wide = g.Relu(conv(wide, 1, 272, 5, group=272))
    gate = g.HardSigmoid(conv(g.GlobalAveragePool(wide), 272, 272, 1))
    block = g.Relu(g.Add(conv(g.Mul(wide, gate), 272, 32, 1), stem))
    g.output(conv(block, 32, 20, 3), ["batch", 20, "rows", "columns"], name="y")
    return g.model()


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    model = mobile_network()
    feeds = random_feeds(model, 16, batch=1, height=16, width=12)
    options = ("--goal", "size", "--scaling", "row", "--rotate", "on", "--compensate", "on")
    return model, kiln.convert(tmp_path_factory.mktemp("mobile"), model, feeds, *options)


def test_every_convolution_is_a_patch_conv(converted):
    done = converted[1]
    assert done.verdict == "verified", done.stderr
    assert done.report["ops"] == {"PatchConv": 6}


# The last has several blocks of rows, and the second several of columns.
@pytest.mark.parametrize(("batch", "height", "width"), [(1, 1, 1), (3, 9, 7), (2, 50, 41)])
def test_other_sizes_and_threads_agree(converted, batch, height, width):
    model, done = converted
    feeds = random_feeds(model, 2, seed=7, batch=batch, height=height, width=width)
    one, two = (kiln.provider_session(done.output, kiln.session_options(threads)) for threads in (1, 2))
    assert kiln.session_error(one, kiln.stock_session(model), feeds) < 0.05
    # A difference in the last place moves a few quantised values by one.
    assert kiln.session_error(one, kiln.stock_session(done.output), feeds) < 0.005
    assert kiln.session_error(one, two, feeds) < 0.005


@pytest.mark.parametrize("open_session", [kiln.provider_session, kiln.stock_session])
def test_a_nan_spoils_its_own_image_alone(converted, open_session):
    model, done = converted
    feed = random_feeds(model, 1, batch=2, height=8, width=8)[0]
    feed["x"][0, 1, 2, 3] = np.nan
    session = open_session(done.output)
    spoiled, clean = session.run(None, feed)[0]
    assert np.isnan(spoiled).all()
    assert kiln.relative_l2(clean, session.run(None, {"x": feed["x"][1:]})[0][0]) < 0.005


def test_uint8_chains_give_way_to_patches_where_they_lose_too_much(tmp_path):
    """Images differ in magnitude a thousandfold, which no static scale can follow."""
    g = Graph()
    x = g.input("x", ["batch", 64, 12, 12])
    for _ in range(3):
        x = g.Relu(g.Conv(x, g.weight(64, 64, 3, 3, scale=0.06), pads=[1] * 4))
    g.output(g.Div(x, g.ReduceMax(x)), ["batch", 64, 12, 12], name="y")
    model = g.model()
    feeds = [{"x": feed["x"] * 10 ** (i % 4)} for i, feed in enumerate(random_feeds(model, batch=1))]
    done = kiln.convert(tmp_path, model, feeds, "--goal", "size")
    assert not done.report["plans"][0]["chosen"]
    assert done.report["ops"] == {"PatchConv": 3}
    quieter = [{"x": feed["x"] / 100} for feed in random_feeds(model, 4, seed=9, batch=1)]
    assert kiln.session_error(kiln.stock_session(done.output), kiln.stock_session(model), quieter) < 0.05
