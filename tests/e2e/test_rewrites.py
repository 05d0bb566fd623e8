"""Repair and fusion are exact for every input that the original accepts."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import kiln
from support.fusion import Fuser, FusionError, count_ops
from support.graphs import Graph, mlp, random_feeds
from support.random_suite import literal_session


@pytest.fixture(scope="module")
def fuse():
    with Fuser() as fuser:
        yield fuser


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def parse(text, opset=17, ir_version=9):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}, "m": 1]> {text}')


def expect_same(fused, model, *feeds):
    onnx.checker.check_model(fused)
    reference = literal_session(model)
    for session in (literal_session(fused), kiln.stock_session(fused), kiln.provider_session(fused)):
        for feed in feeds:
            for got, want in zip(session.run(None, feed), reference.run(None, feed), strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def test_a_function_has_its_defaults_unless_a_call_passes_a_value_on(fuse):
    model = parse("""g (float[n] x) => (float[n] a, float[n] b, float[n] c) {
          a = m.Outer (x)  b = m.Outer <outer = 0.25> (x)  c = m.Inner (x) }
        <domain: "m", opset_import: ["": 17, "m": 1]>
        Outer <outer> (p) => (q) { q = m.Inner <slope: float = @outer> (p) }
        <domain: "m", opset_import: ["": 17]>
        Inner <slope: float = 0.5> (p) => (q) { q = LeakyRelu <alpha: float = @slope> (p) }""")
    outputs = kiln.stock_session(fuse(model)).run(None, {"x": np.float32([-8])})
    assert [y.item() for y in outputs] == [-4, -2, -4]


def test_a_function_is_read_at_the_models_opset_as_the_runtime_reads_it(fuse):
    model = parse("""g (float[n,3,4] x) => (float[n,3,4] y) { y = m.F (x) }
        <domain: "m", opset_import: ["": 11]> F (p) => (q) { q = Softmax <axis = 1> (p) }""")
    expect_same(fuse(model), model, {"x": draw(2, 3, 4)})


@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1",
        "kernel_shape = [3, 2], strides = [3, 1], pads = [1, 0, 1, 1], ceil_mode = 1",
        "kernel_shape = [3, 1], pads = [1, 0, 1, 0]",
        'kernel_shape = [2, 3], auto_pad = "SAME_LOWER"',
    ],
)
def test_an_old_average_pool_counts_the_same_zeros(fuse, window):
    pool = f"y = AveragePool <count_include_pad = 1, {window}> (x)"
    model = parse(f"g (float[n,2,h,w] x) => (float[n,2,a,b] y) {{ {pool} }}")
    fused = fuse(model)
    assert fused.opset_import[0].version == 21
    expect_same(fused, model, *({"x": draw(1, 2, side, side + 1)} for side in (4, 5, 6)))


def test_an_old_softmax_takes_an_empty_tensor(fuse):
    model = parse("g (float[a,b,c] x) => (float[a,b,c] y) { y = Softmax (x) }", opset=11)
    expect_same(fuse(model), model, {"x": draw(2, 3, 0)}, {"x": draw(2, 3, 4)})


def test_an_old_clip_takes_fp16(fuse):
    model = parse("g (float16[n] x) => (float16[n] y) { y = Clip <min = 0.0, max = 6.0> (x) }", opset=10)
    expect_same(fuse(model), model, {"x": np.float16([-1, 3, 7])})


def test_a_loop_may_outgrow_the_sizes_that_its_body_declares(fuse):
    model = parse("""g (float[1] x, int64 n) => (float[m] y, int64[n,1] sizes) {
        y, sizes = Loop (n, , x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[k] u, int64[1] s) {
          d = Identity (c)  t = Shape (v)  s = Abs (t)  u = Concat <axis = 0> (v, v) }> }""")
    _, sizes = literal_session(fuse(model)).run(None, {"x": draw(1), "n": np.array(3)})
    assert sizes.tolist() == [[1], [2], [4]]


def test_a_reshape_between_axes_of_one_name_is_kept(fuse):
    model = parse("""g (float[n,t] x, float[n,t] like) => (float[a,b] y) {
        s = Shape (like)  r = Reshape (x, s)  y = Neg (r) }""")
    expect_same(fuse(model), model, {"x": draw(2, 3), "like": draw(3, 2)})


def test_a_gain_may_stretch_a_last_axis_of_one(fuse):
    g = Graph(opset=18)
    x = g.input("x", ["n", "width"])
    unit = g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [-1]), 0.1)))
    g.output(g.Mul(unit, g.weight(4)), ["n", 4])
    expect_same(fuse(g.model()), g.model(), {"x": draw(3, 1)}, {"x": draw(3, 4)})


@pytest.mark.parametrize("tail", [[-1, 4, 8], [None, -1, 8]])
def test_attention_fuses_whole_when_its_sizes_come_from_another_input(fuse, tail):
    """PyTorch's dynamo exporter reads each named size off whichever input it likes."""
    g = Graph(opset=18)
    x, other = g.input("x", ["batch", "length", 32]), g.input("other", ["batch", "length"])
    batch, length = g.Shape(other, end=1), g.Shape(other, start=1)
    target = g.Concat(batch, *(length if size is None else [size] for size in tail), axis=0)
    orders = ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    q, k, v = (g.Transpose(g.Reshape(g.linear(x, 32, 32), target), perm=order) for order in orders)
    mixed = g.Transpose(g.MatMul(g.Softmax(g.MatMul(q, k)), v), perm=[0, 2, 1, 3])
    g.output(g.linear(g.Reshape(mixed, g.Concat(batch, length, [-1], axis=0)), 32, 32), [None, None, 32])
    fused = fuse(g.model())
    ops = count_ops(fused)
    assert (ops["Attention"], ops["Linear"], ops["Transpose"]) == (1, 2, 0)
    expect_same(fused, g.model(), *({"x": draw(2, 6, 32), "other": draw(*s)} for s in ((2, 6), (3, 4))))


@pytest.mark.parametrize("flat", [False, True])
def test_a_sparse_weight_is_a_weight(fuse, flat):
    model = mlp((8, 6))
    weight = model.graph.initializer.pop(0)
    dense = numpy_helper.to_array(weight)
    indices = np.flatnonzero(dense > 0) if flat else np.argwhere(dense > 0)
    parts = numpy_helper.from_array(dense[dense > 0], weight.name), numpy_helper.from_array(indices, "at")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, dense.shape))
    fused = fuse(model)
    assert count_ops(fused) == {"Linear": 1} and not fused.graph.sparse_initializer
    expect_same(fused, model, {"x": draw(3, 8)})

    model.graph.sparse_initializer[0].dims[0] = 2
    with pytest.raises(FusionError, match="indices of the sparse tensor"):
        fuse(model)


def with_temperature(list_weights):
    g = Graph()
    y = g.linear(g.input("x", ["batch", 64]), 64, 64)
    if list_weights:
        for weight in g.initializers:
            g.input(weight.name, list(weight.dims))
    g.input(g.constant([2.0], "temperature"), ["each"])
    g.output(g.Div(y, "temperature"), ["batch", 64], name="y")
    return g.model()


def test_an_input_with_a_default_can_still_be_fed(fuse):
    model = with_temperature(list_weights=False)
    fused = fuse(model)
    assert fused.graph.input == model.graph.input
    feeds = [{"temperature": 3 + draw(size) ** 2} for size in (1, 64)] + [{}]
    expect_same(fused, model, *(feed | {"x": draw(2, 64)} for feed in feeds))


def test_a_default_shape_is_not_taken_for_the_shape(fuse):
    model = parse("""g (float[6] x, int64[2] s = {2, 3}) => (int64[2] y) {
        r = Reshape (x, s)  t = Shape (r)  y = Abs (t) }""")
    expect_same(fuse(model), model, {"x": draw(6)}, {"x": draw(6), "s": np.array([3, 2])})


def test_listed_weights_are_lowered_and_what_samples_feed_stays_an_input(tmp_path):
    model = with_temperature(list_weights=True)
    feeds = random_feeds(model, 64)
    for i, feed in enumerate(feeds[::2]):
        feed["temperature"] = np.float32([0.5 + i / 10])
    done = kiln.convert(tmp_path, model, feeds, "--goal", "size", "--threads", 1, "--max-error", 0.05)
    assert done.verdict == "verified", done.stderr
    assert done.report["ops"] == {"QuantLinear": 1}
    assert [value.name for value in onnx.load(done.output).graph.input] == ["x", "temperature"]
    session = kiln.stock_session(done.output)
    for feed in feeds[:2]:
        assert kiln.session_error(session, literal_session(model), [feed]) < 0.05
    with pytest.raises(Exception, match="Invalid input name"):
        session.run(None, feeds[0] | {model.graph.input[1].name: draw(64, 64)})


def test_an_int8_layer_passes_a_nan_on_from_any_column(tmp_path):
    model = mlp((64, 64))
    done = kiln.convert(tmp_path, model, random_feeds(model, 64), "--goal", "size", "--threads", 1)
    assert done.report["ops"] == {"QuantLinear": 1}
    x = draw(65, 64)
    np.fill_diagonal(x[:64], np.nan)
    for session in (kiln.stock_session(done.output), kiln.provider_session(done.output)):
        (y,) = session.run(None, {"x": x})
        assert np.isnan(y[:64]).all() and np.isfinite(y[64]).all()
