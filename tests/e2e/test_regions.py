"""Runs of convolutions through the CPU provider, against their bodies on the stock runtime."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from support import kiln
from support.fused import kernel_calls, provider_declines
from support.random_regions import Network, Value, random_network

pytestmark = pytest.mark.skipif(provider_declines("QuantConv"), reason="this CPU leaves them to the runtime")


def bodies(model):
    """Unoptimised: the runtime's fusions round where the graph does not."""
    options = kiln.session_options()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return kiln.stock_session(model, options)


def expect_close(got, want):
    """A difference in the last place moves a few quantised values by one. A wrong index is far worse."""
    for a, b in zip(got, want, strict=True):
        assert a.shape == b.shape
        assert np.abs(a - b).max(initial=0) <= 0.03 * max(np.abs(b).max(initial=0), 3)
        assert a.size < 500 or kiln.relative_l2(a, b) < 0.01


@pytest.mark.parametrize("seed", range(150))
def test_a_random_network_computes_what_its_bodies_do(seed):
    model, make_feed, convolutions = random_network(seed)
    options = kiln.session_options(1 + seed % 2)
    options.add_session_config_entry("session.disable_double_qdq_remover", "1")  # It changes grids.
    ours, theirs = kiln.provider_session(model, options), bodies(model)
    for feed in (make_feed(), make_feed()):
        before = kernel_calls()
        got = ours.run(None, feed)
        assert kernel_calls() == before + convolutions
        expect_close(got, theirs.run(None, feed))


@pytest.mark.parametrize("seed", range(24))
def test_a_tensor_too_large_for_the_cache_is_made_by_its_readers(seed):
    net = Network(seed, rank=2)
    net.widths, net.forms = (144,), ("int8-by-pixel", "int8-by-image", "dense")
    x = net.input(3)
    wide = net.patch_conv(x) if seed % 2 else net.quant_conv(x, 144)
    net.widths, net.forms = (8,), ("depthwise", "dense")
    reader = net.pick(net.pool, net.patch_conv if seed % 2 else net.quant_conv)
    model = net.model(reader(net.pick(wide, net.elementwise(wide))))
    feed = {"x": net.rng.standard_normal((2, 3, 91, 45), np.float32)}
    session = kiln.provider_session(model, kiln.session_options(2))
    before = kernel_calls()
    expect_close(session.run(None, feed), bodies(model).run(None, feed))
    assert kernel_calls() == before + net.convolutions


def detector_block():
    net = Network(0, rank=2)
    net.window = lambda x, size: (
        {"rank": 2, "strides": [1, 1, 0], "dilations": [1, 1, 0]}
        | {"pads_before": [size // 2] * 2 + [0], "pads_after": [(size - 1) // 2] * 2 + [0]},
        x.level,
    )
    first = net.quant_conv(net.input(3), 256)
    left, right = (
        Value(name, 128, first.level) for name in net.g.Split(first.name, [128, 128], axis=1, outputs=2)
    )
    added = net.combine(net.quant_conv(net.plain_conv(right), 128), right)
    return net.model(net.mean(net.resize(net.pool(net.quant_conv(net.concat(left, right, added), 200)))))


def test_a_whole_run_is_one_node(tmp_path):
    options = kiln.session_options()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "run")
    session = kiln.provider_session(detector_block(), options)
    session.run(None, {"x": np.ones((1, 3, 8, 8), np.float32)})
    events = json.loads(Path(session.end_profiling()).read_text())
    providers = [event["args"]["provider"] for event in events if event["name"].endswith("_kernel_time")]
    assert providers == ["CPUExecutionProvider", "KilnCpuExecutionProvider"]  # The first quantises x.


def test_runs_of_other_sizes_at_once_do_not_disturb_each_other():
    model, rng = detector_block(), np.random.default_rng(0)
    session = kiln.provider_session(model, kiln.session_options(2))
    feeds = [{"x": rng.standard_normal((i % 3, 3, 4 + i, 9), np.float32)} for i in range(8)]
    alone = [session.run(None, feed) for feed in feeds]
    expect_close(alone[5], bodies(model).run(None, feeds[5]))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda feed: session.run(None, feed), feeds * 4))
    for got, want in zip(together, alone * 4, strict=True):
        np.testing.assert_array_equal(got[0], want[0])


@pytest.mark.parametrize(
    ("op", "message"), [("Concat", "cannot be concatenated"), ("Add", "do not broadcast")]
)
def test_images_that_do_not_fit_each_other_are_refused(op, message):
    net = Network(0, rank=1)
    x = net.quant_conv(net.input(4), 4)
    halved = net.g.MaxPool(x.name, kernel_shape=[2], strides=[2])
    y = net.g.op(op, x.name, halved, **({"axis": 1} if op == "Concat" else {}))
    session = kiln.provider_session(net.model(Value(y, 0, None)))
    with pytest.raises(Exception, match=message):
        session.run(None, {"x": np.ones((1, 4, 64), np.float32)})
