"""Small whole models through the CUDA provider, on the emulated GPU."""

import json
import os

import numpy as np
import onnx
import pytest
from support import graphs, kiln

WIDTH, HEADS, LENGTH = 32, 2, 6
TOKENS = [{"ids": np.random.default_rng(i).integers(0, 50, (2, LENGTH))} for i in range(16)]


def feed_forward(g, x, activation):
    return g.linear(activation(g.linear(x, WIDTH, 2 * WIDTH)), 2 * WIDTH, WIDTH)


def attention(g, q, k, v, adjust_scores):
    """With its shapes computed at run time, as PyTorch exports them."""
    leading = g.Slice(g.Shape(q), [0], [2])

    def split(x, order):
        return g.Transpose(g.Reshape(x, g.Concat(leading, [HEADS, WIDTH // HEADS], axis=0)), perm=order)

    scores = g.Div(g.MatMul(split(q, [0, 2, 1, 3]), split(k, [0, 2, 3, 1])), (WIDTH // HEADS) ** 0.5)
    mixed = g.MatMul(g.Softmax(adjust_scores(scores), axis=-1), split(v, [0, 2, 1, 3]))
    merged = g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), g.Concat(leading, [WIDTH], axis=0))
    return g.linear(merged, WIDTH, WIDTH)


def embed(g):
    ids = g.input("ids", ["batch", "length"], np.int64)
    length = g.Slice(g.Shape(ids), [1], [2])
    positions = g.Slice(g.weight(16, WIDTH), [0], length, [0])
    return ids, length, g.Add(g.Gather(g.weight(50, WIDTH, scale=1), ids), positions)


def bert(layers=1):
    g = graphs.Graph()
    ids, _, x = embed(g)
    mask = g.Mul(g.Cast(g.Unsqueeze(g.Equal(ids, 0), [1, 2]), to=1), -10000.0)
    x = g.layer_norm(x, WIDTH)
    for _ in range(layers):
        mixed = attention(g, *(g.linear(x, WIDTH, WIDTH) for _ in "qkv"), lambda scores: g.Add(scores, mask))
        x = g.layer_norm(g.Add(mixed, x), WIDTH)
        x = g.layer_norm(g.Add(feed_forward(g, x, g.gelu), x), WIDTH)
    g.output(g.Tanh(g.linear(g.Gather(x, 0, axis=1), WIDTH, WIDTH)), ["batch", WIDTH], name="y")
    return g.model(), TOKENS


def bert_with_every_row():
    """A job for the CPU leaves out the rows that nothing reads, by ops that a GPU lacks."""
    model, feeds = bert()
    (hidden,) = (node.input[0] for node in model.graph.node[-8:] if node.op_type == "Gather")
    model.graph.output.append(onnx.helper.make_tensor_value_info(hidden, 1, ["batch", "length", WIDTH]))
    return model, feeds


def test_a_file_that_skips_rows_is_right_on_the_device_too(gpu, tmp_path):
    model, feeds = bert()
    done = kiln.convert(tmp_path, model, feeds, "--device", "cpu", "--goal", "size", "--max-error", "0.5")
    assert "PackedAttention" in done.report["ops"]
    got, want = (
        each.run(None, feeds[0]) for each in (gpu.session(done.output), kiln.stock_session(done.output))
    )
    assert kiln.relative_l2(got, want) < 5e-3


def gpt2():
    def gelu(x):
        inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), (2 / np.pi) ** 0.5)
        return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1.0))

    g = graphs.Graph()
    _, length, x = embed(g)
    causal = g.Slice(np.tril(np.ones((16, 16), bool)), [0, 0], g.Concat(length, length, axis=0))
    qkv = g.Split(g.linear(g.layer_norm(x, WIDTH), WIDTH, 3 * WIDTH), [WIDTH] * 3, axis=2, outputs=3)
    x = g.Add(attention(g, *qkv, lambda scores: g.Where(causal, scores, -10000.0)), x)
    x = g.Add(feed_forward(g, g.layer_norm(x, WIDTH), gelu), x)
    g.output(g.MatMul(g.layer_norm(x, WIDTH), g.weight(WIDTH, 50)), ["batch", "length", 50], name="y")
    return g.model(), TOKENS


def convolve(g, x, ins, outs, size, stride=1):
    weight = g.weight(outs, ins, size, size, scale=(ins * size * size) ** -0.5)
    return g.Conv(x, weight, g.weight(outs, scale=0.1), strides=[stride] * 2, pads=[(size - 1) // 2] * 4)


def vit():
    g = graphs.Graph()
    image = g.input("image", ["batch", 3, 4, 4])
    patches = g.Transpose(g.Reshape(convolve(g, image, 3, WIDTH, 2, 2), [0, WIDTH, -1]), perm=[0, 2, 1])
    token = g.Expand(g.weight(1, 1, WIDTH), g.Concat(g.Slice(g.Shape(image), [0], [1]), [1, 1], axis=0))
    x = g.Add(g.Concat(token, patches, axis=1), g.weight(5, WIDTH))
    x = g.Add(g.self_attention(g.layer_norm(x, WIDTH), WIDTH, HEADS), x)
    x = g.Add(feed_forward(g, g.layer_norm(x, WIDTH), g.gelu), x)
    g.output(g.linear(g.Gather(x, 0, axis=1), WIDTH, 10), ["batch", 10], name="y")
    return g.model(), graphs.random_feeds(g.model(), 16, batch=2)


def resnet():
    g = graphs.Graph()
    x = g.Relu(convolve(g, g.input("image", ["batch", 3, 12, 12]), 3, 16, 3, 2))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    inner = g.Relu(convolve(g, g.Relu(convolve(g, x, 16, 16, 1)), 16, 16, 3))
    x = g.Relu(g.Add(convolve(g, inner, 16, 32, 1), convolve(g, x, 16, 32, 1)))
    y = g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.weight(10, 32), g.weight(10), transB=1)
    g.output(y, ["batch", 10], name="y")
    return g.model(), graphs.random_feeds(g.model(), 16, batch=2)


@pytest.mark.parametrize("build", [bert, gpt2, vit, resnet])
def test_unfused_model_stays_on_the_device(gpu, build):
    model, feeds = build()
    wanted = kiln.stock_session(model).run(None, feeds[0])
    assert kiln.relative_l2(gpu.run_on_device(model, feeds[0]), wanted) < 1e-5


# Against the same file on the stock runtime. That computes fp16 in fp32, and elsewhere a last bit can
# tip a code. The integer convolutions' bodies and kernels agree but for the float ops between them.
@pytest.mark.parametrize(
    ("build", "precision", "tolerance"),
    [
        (bert, "fp16", 3e-3),
        (bert_with_every_row, "int8", 5e-3),
        (gpt2, "bf16", 3e-2),
        (gpt2, "fp8", 2e-2),
        (vit, "fp32", 1e-5),
        (resnet, "int8", 5e-3),
        (resnet, "int_with_ll", 1e-5),
    ],
)
def test_converted_model_stays_on_the_device(gpu, tmp_path, build, precision, tolerance):
    model, feeds = build()
    options = ("--precision", precision, "--device", "cpu", "--goal", "size", "--max-error", "0.5")
    done = kiln.convert(tmp_path, model, feeds, *options)
    assert done.status == 0, done.stderr
    fused = sum(node.domain == "ai.kiln" for node in onnx.load(done.output).graph.node)
    calls = gpu.fused_calls()
    outputs = gpu.run_on_device(done.output, feeds[0])
    assert gpu.fused_calls() - calls == 3 * fused > 0
    assert kiln.relative_l2(outputs, kiln.stock_session(done.output).run(None, feeds[0])) < tolerance


def pre_norm(layers):
    g = graphs.Graph()
    _, _, x = embed(g)
    for _ in range(layers):
        x = g.Add(g.self_attention(g.layer_norm(x, WIDTH), WIDTH, HEADS), x)
        x = g.Add(feed_forward(g, g.layer_norm(x, WIDTH), g.gelu), x)
    g.output(g.layer_norm(x, WIDTH), ["batch", "length", WIDTH], name="y")
    return g.model(), TOKENS


# Each kernel is a pass over memory, and so is a GEMM that leaves 32-bit sums. Beside its four GEMMs, a
# layer has attention and two norms. fp16 adds GELU. fp8 quantises twice, with GELU on the way. int8 has
# one kernel after each GEMM, and one after attention; so has fp8 where the card cannot scale by rows.
@pytest.mark.parametrize(
    ("build", "flags", "architecture", "kernels", "wide_gemms", "tolerance"),
    [
        (bert, "--precision fp16", 90, 4, 0, 3e-3),
        (bert, "--precision fp8 --scaling row", 90, 5, 0, 5e-2),
        (bert, "--precision fp8 --scaling row", 89, 6, 4, 5e-2),
        (bert, "--precision int8 --scaling row", 90, 6, 4, 2e-2),
        (bert, "--precision int8 --scaling row-affine --rotate on --smooth on", 90, 6, 4, 2e-2),
        (pre_norm, "--precision int8 --scaling row", 90, 6, 4, 2e-2),
    ],
)
def test_a_transformer_layer_takes_ten_launches_at_most(
    gpu_as, tmp_path, build, flags, architecture, kernels, wide_gemms, tolerance
):
    options = (*flags.split(), "--activations", "fp16", "--device", "cpu", "--goal", "size")
    fields = ("launches", "gemms", "wide_gemms")

    def cost_of(layers):
        model, feeds = build(layers)
        done = kiln.convert(tmp_path, model, feeds, *options, "--max-error", "0.5", name=f"{layers}")
        assert done.verdict == "verified", done.stderr
        gpu = gpu_as(architecture)
        session = gpu.session(done.output)
        wanted = kiln.stock_session(done.output).run(None, feeds[0])
        assert kiln.relative_l2(session.run(None, feeds[0]), wanted) < tolerance
        before = np.array([getattr(gpu.state, field) for field in fields])
        session.run(None, feeds[0])
        assert len(gpu.last_run()["slow_paths"]) == (architecture != 90)
        return [getattr(gpu.state, field) for field in fields] - before

    assert list(cost_of(2) - cost_of(1)) == [kernels, 4, wide_gemms]


def test_a_profile_names_each_kernel_and_the_path_of_each_gemm(gpu, tmp_path):
    def profile(model, feed):
        gpu.session(model, profile=str(tmp_path / "profile.json")).run(None, feed)
        return {row["name"]: row for row in json.loads((tmp_path / "profile.json").read_text())}

    g = graphs.Graph()
    g.output(g.Softmax(g.MatMul(g.input("x", [3, 8]), g.weight(8, 5))), [3, 5])
    feed = {"x": np.ones((3, 8), np.float32)}
    rows = profile(g.model(), feed)
    assert list(rows) == ["GEMM float32>float32 1x3x5x8", "reduce"] and rows["reduce"]["calls"] == 1
    assert rows["GEMM float32>float32 1x3x5x8"]["path"].startswith("cuBLASLt algorithm 0")

    gpu.state.has_no_algorithms = 1
    try:
        rows = profile(g.model(), feed)
    finally:
        gpu.state.has_no_algorithms = 0
    assert rows["GEMM float32>float32 1x3x5x8"]["path"] == "refused by cuBLASLt" and "plain_gemm" in rows


def test_what_falls_back_is_listed(gpu):
    g = graphs.Graph()
    x = g.Tanh(g.input("x", [3, 4]))
    branches = [g.subgraph(), g.subgraph()]
    for branch, op_type in zip(branches, ("Exp", "Neg"), strict=True):
        branch.output(branch.op(op_type, x), [3, 4])
    chosen = g.If(
        g.input("which", [], bool), then_branch=branches[0].graph(), else_branch=branches[1].graph()
    )
    g.output(g.Sigmoid(g.CumSum(chosen, 1)), [3, 4])
    session, stock = gpu.session(g.model()), kiln.stock_session(g.model())
    for which in (True, False):
        feed = {"x": g.rng.standard_normal((3, 4), np.float32), "which": np.array(which)}
        assert kiln.session_error(session, stock, [feed]) < 1e-6
    assert gpu.last_run()["host_ops"] == {"If": 1, "CumSum": 1}
    assert gpu.last_run()["copies"]["to_device_bytes"] == 48


def test_tuning_is_stored_and_checked_again_before_use(gpu, tmp_path):
    model, path = graphs.mlp((8, 8)), tmp_path / "tuning.json"
    feed = graphs.random_feeds(model, 1)[0]

    def algorithm_used(**options):
        outputs = gpu.session(model, tuning=str(path), **options).run(None, feed)
        assert kiln.relative_l2(outputs, kiln.stock_session(model).run(None, feed)) < 1e-6
        return gpu.state.last_algorithm

    assert algorithm_used() == 0 and not path.exists()
    assert algorithm_used(autotune="3") == 2
    assert algorithm_used() == 2
    ((key, good),) = json.loads(path.read_text())["choices"].items()
    assert all(part in key for part in ("emulated GPU", "cublasLt 13", "float32", "4x8x8"))

    never_runs, narrow_sums = good[:16] + "01" + good[18:], good[:48] + "04" + good[50:]
    for bad in ("nonsense", "0" * 128, never_runs, narrow_sums):
        path.write_text(json.dumps({"version": 1, "choices": {key: bad, "another card": good}}))
        assert algorithm_used() == 0
        assert algorithm_used(autotune="1") == 2
        assert json.loads(path.read_text())["choices"] == {key: good, "another card": good}

    path.write_text('{"version": 2, "choices": {}}')
    with pytest.raises(Exception, match="not a tuning file of version 1"):
        algorithm_used()
    with pytest.raises(Exception, match="autotune is 'often'"):
        algorithm_used(autotune="often")


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("memory_bytes", 0, "out of memory"), ("launch_error", 700, "illegal memory")],
)
def test_a_device_failure_fails_one_run_with_its_cause(gpu, field, value, message):
    g = graphs.Graph()
    g.output(g.Exp(g.Expand(g.input("x", [1]), g.input("size", [1], np.int64))), [None])
    session, before = gpu.session(g.model()), getattr(gpu.state, field)
    feed = {"x": np.float32([0]), "size": np.int64([1])}
    session.run(None, feed)
    setattr(gpu.state, field, value)
    try:
        with pytest.raises(Exception, match=message):
            session.run(None, feed | {"size": np.int64([100_000])})
    finally:
        setattr(gpu.state, field, before)
    assert session.run(None, feed)[0] == [1]


def test_the_emulator_never_yields_a_report(gpu, tmp_path):
    (tmp_path / "libkiln_cuda.so").symlink_to(gpu.path)
    model, report = graphs.save_model(graphs.mlp(), tmp_path / "model.onnx"), tmp_path / "report.json"
    options = ("--allow-unproven", "--device", "cuda", "--report", report, "--store", tmp_path / "store")
    done = kiln.run("convert", model, *options, env=os.environ | {"KILN_PROVIDER_DIR": str(tmp_path)})
    assert done.returncode == 3 and "is not the provider" in done.stderr
    assert not report.exists()
