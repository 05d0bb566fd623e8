"""Small models that between them reach every pass of repair and fusion."""

import numpy as np
import onnx
from support.graphs import Graph, encoder
from support.random_graphs import random_graph

TEXTS = {
    "control-flow": (
        13,
        """g (float[n,4] x, bool c) => (float[n,4] y) <int64 trips = {2}> {
            a = If (c) <then_branch = t () => (float[n,4] r) { r = Relu (x) },
                        else_branch = e () => (float[n,4] r) { k = Constant <value_float = 2.0> ()
                                                               r = Mul (x, k) }>
            y = Loop (trips, c, a) <body = b (int64 i, bool go, float[n,4] v) => (bool on, float[n,4] w) {
                on = Identity (go)  w = Add (v, x) }> }""",
    ),
    "function": (
        17,
        """g (float[n,4] x) => (float[n,4] y) { a = local.Twice <slope = 0.5> (x)  y = Dropout (a) }
        <domain: "local", opset_import: ["": 17]>
        Twice <slope> (a) => (b) { c = Add (a, a)  b = LeakyRelu <alpha: float = @slope> (c) }""",
    ),
    "shape-arithmetic": (
        21,
        """g (float[n,m,4] x) => (float[n,k] y, float[n,m,4] z, float[n,m,2] u)
            <int64 i = {0}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] rest = {-1},
             int64[1] four = {4}, int64[1] two = {2}, int64[2] halves = {2, 2}, int64 step = {1}> {
            s = Shape (x)  n = Gather (s, i)  ns = Unsqueeze (n, zero)  m = Slice (s, one, two, zero, one)
            k = Mul (m, four)  t = Concat <axis = 0> (ns, k)  y = Reshape (x, t)
            c = ConstantOfShape <value = float[1] {1}> (s)  e = Expand (x, s)
            q = Equal (s, rest)  w = Where (q, one, s)  f = Cast <to = 7> (w)  r = Reshape (e, f)
            z = Add (c, r)  a, b = Split <axis = -1> (x, halves)  ms = Squeeze (m, zero)
            p = Range (i, ms, step)  d = Div (four, two)  g = Gather <axis = 1> (a, p)
            h = Slice (x, zero, d, rest)  l = Add (g, h)  u = Add (l, b) }""",
    ),
    "old-opset": (
        9,
        """g (float[1,2,4,4] x) => (float[1,128] y) <float[4] s = {1, 1, 2, 2}> {
            u = Upsample (x, s)  c = Clip <min = 0.0, max = 6.0> (u)  p = Pad <pads = [0,0,0,0,0,0,0,0]> (c)
            q = Squeeze <axes = [0]> (p)  r = Unsqueeze <axes = [0]> (q)  m = Softmax <axis = 1> (r)
            f = Flatten (m)  y = Slice <starts = [0], ends = [1], axes = [0]> (f) }""",
    ),
    "norms": (
        17,
        """g (float[n,2] x) => (float[n,2] y) <float two = {2}, float eps = {0.01}, float[2] g = {1, 2}> {
            m = ReduceMean <axes = [-1]> (x)  d = Sub (x, m)  p = Pow (d, two)
            v = ReduceMean <axes = [-1]> (p)  e = Add (v, eps)  s = Sqrt (e)  n = Div (d, s)
            a = Mul (n, g)  b = Add (a, g)  c = Add (b, x)  q = Mul (c, c)  w = ReduceMean <axes = [1]> (q)
            f = Add (w, eps)  t = Sqrt (f)  r = Reciprocal (t)  o = Mul (c, r)  y = Mul (g, o) }""",
    ),
    "tanh-gelu": (
        17,
        """g (float[n] x) => (float[n] y) <float one = {1}, float three = {3}, float half = {0.5},
                                           float slope = {0.79788456}, float bend = {0.044715}> {
            c = Pow (x, three)  b = Mul (c, bend)  a = Add (x, b)  s = Mul (a, slope)  t = Tanh (s)
            p = Add (t, one)  h = Mul (x, half)  y = Mul (h, p) }""",
    ),
    "masked-attention": (
        21,
        """g (float[b,2,s,4] q, float[b,2,s,4] k, float[b,2,s,4] v, float[b,1,1,s] bias, bool[s,s] keep)
            => (float[b,2,s,4] y) <float scale = {0.5}, float low = {-3e38}> {
            t = Transpose <perm = [0,1,3,2]> (k)  a = Mul (q, scale)  p = MatMul (a, t)  c = Add (p, bias)
            w = Where (keep, c, low)  m = Softmax <axis = -1> (w)  y = MatMul (m, v) }""",
    ),
    "attention-op": (
        23,
        """g (float[b,s,8] x, bool[s,s] keep) => (float[b,s,8] y) <float[8] g = {1,1,1,1,1,1,1,1}> {
            n = RMSNormalization <axis = -1> (x, g)
            y = Attention <q_num_heads = 2, kv_num_heads = 2, is_causal = 0> (n, n, x, keep) }""",
    ),
}


def small_network():
    g = Graph(opset=21)
    x = g.Relu(g.Conv(g.input("x", ["n", 2, 4, 4]), g.weight(16, 2, 3, 3), g.weight(16), pads=[1] * 4))
    x = g.Reshape(g.Add(g.Conv(x, g.weight(16, 16, 1, 1)), x), [0, 16, 16])
    g.output(g.linear(g.gelu(g.linear(g.layer_norm(x, 16), 16, 16)), 16, 256), ["n", 16, 256])
    return g.model()


def channel_maps():
    g = Graph()

    def normalise(x):
        return g.BatchNormalization(x, *(np.ones(2, np.float32) for _ in range(4)), epsilon=0.1)

    x = normalise(g.Conv(g.input("x", ["n", 2, 3, 3]), g.weight(2, 1, 1, 1), group=2, strides=[1, 1]))
    x = g.Add(g.Mul(g.ConvTranspose(x, g.weight(2, 2, 1, 1), g.weight(2)), g.weight(2, 1, 1)), 1.0)
    x = g.Gemm(g.Flatten(x), g.weight(2, 18), g.weight(2), transB=1, alpha=2.0, beta=1.0)
    g.output(g.MatMul(normalise(x), g.Transpose(g.weight(3, 2), perm=[1, 0])), ["n", 3])
    return g.model()


def stored_elsewhere(location):
    """The target keeps 1 KiB named `weights` beside the model."""
    g = Graph()
    g.output(g.Add(g.MatMul(g.input("x", ["n", 2]), g.weight(2, 2)), "sparse"), ["n", 2])
    model = g.model()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 64, 16)
    model.graph.initializer[0].ClearField("raw_data")
    values = onnx.numpy_helper.from_array(np.ones(1, np.float32), "sparse")
    indices = onnx.numpy_helper.from_array(np.ones(1, np.int64))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2]))
    return model


def calling(last, count, calls):
    """F0 calls F1 so many times, F1 calls F2, and so on. The last calls `last`."""
    imports = 'opset_import: ["": 17, "local": 1]'
    text = f"<ir_version: 10, {imports}> g (float[2] x) => (float[2] y) {{ y = local.F0 (x) }}"
    for i in range(count):
        op = f"local.F{i + 1}" if i + 1 < count else last
        body = " ".join(f"v{k + 1} = {op} (v{k})" for k in range(calls))
        text += f'<domain: "local", {imports}> F{i} (v0) => (v{calls}) {{ {body} }}'
    return onnx.parser.parse_model(text).SerializeToString()


def models():
    good = {
        "encoder": encoder(width=4, heads=2),
        "channel-maps": channel_maps(),
        "external": stored_elsewhere("weights"),
    }
    for name, (opset, text) in TEXTS.items():
        good[name] = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>{text}'
        )
    good |= {f"random-{seed}": random_graph(seed) for seed in range(3)}
    for name, model in good.items():
        yield f"good-{name}", model.SerializeToString()
    yield "good-calls", calling("Relu", 3, 2)
    yield "bad-recursion", calling("local.F0", 2, 1)
    yield "bad-doubling-calls", calling("Relu", 40, 2)
    yield "bad-deep-calls", calling("Relu", 101, 1)
    lame = "g (float[2,2] x) => (float[2,2] y) { m = Softmax (x)  y = MatMul (m) }"
    for opset in (0, 21, 2**63 - 1):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {lame}')
        yield f"bad-operand-in-opset-{opset}", model.SerializeToString()
    yield "bad-outside", stored_elsewhere("../weights").SerializeToString()
    yield "bad-cut", good["encoder"].SerializeToString()[:500]
