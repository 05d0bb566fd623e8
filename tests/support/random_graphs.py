"""Seeded random graphs, made of the patterns that the passes rewrite and of their near misses."""

import numpy as np
from support.graphs import Graph

WIDTH = 16
SHAPE = ["batch", "length", WIDTH]


class _Maker:
    """Each block takes a value of SHAPE to another. Any of them may be read again later."""

    def __init__(self, g, values, depth=0):
        self.g, self.rng, self.values, self.depth = g, g.rng, list(values), depth

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def either_way(self, op, a, b):
        return self.g.op(op, *self.pick((a, b), (b, a)))

    def keep(self, x):
        """Lets a value inside a pattern be read from outside it."""
        self.values.append(x)
        return x

    def with_axes(self, op, x, axes, since):
        return self.g.op(op, x, axes) if self.g.opset >= since else self.g.op(op, x, axes=axes)

    def reshape(self, x, like, tail):
        """To the first two dimensions of `like`, and then `tail`."""
        g = self.g
        if self.pick(True, False):
            return g.Reshape(x, [0, 0, *tail])
        sizes = [self.with_axes("Unsqueeze", g.Gather(g.Shape(like), i), [0], 13) for i in (0, 1)]
        return g.Reshape(x, g.Concat(*sizes, tail, axis=0))

    def weight(self, *shape):
        g, w = self.g, self.g.weight(*shape)
        return self.pick(
            lambda: w, lambda: g.Identity(w), lambda: g.Cast(g.Cast(w, to=11), to=1), lambda: g.Neg(w)
        )()

    def linear(self, x):
        w = self.weight(WIDTH, WIDTH)
        y = self.keep(self.g.MatMul(x, self.pick(w, self.g.Transpose(w))))
        return self.either_way("Add", y, self.weight(WIDTH)) if self.pick(True, True, False) else y

    def gemm(self, x):
        g = self.g
        options = self.pick({}, {"transB": 1}, {"alpha": 0.5, "beta": 2.0})
        y = g.Gemm(g.Reshape(x, [-1, WIDTH]), self.weight(WIDTH, WIDTH), self.weight(WIDTH), **options)
        return g.Reshape(self.pick(y, g.Mul(y, self.weight(WIDTH))), g.Shape(x))

    def conv(self, x):
        g, groups = self.g, self.pick(1, 2, WIDTH)
        kernel = g.weight(WIDTH, WIDTH // groups, 3)
        y = g.op(
            self.pick("Conv", "ConvTranspose"),
            g.Transpose(x, perm=[0, 2, 1]),
            kernel,
            group=groups,
            pads=[1, 1],
        )
        variance = self.rng.uniform(0.5, 2, WIDTH).astype(np.float32)
        y = self.pick(y, g.BatchNormalization(y, *(self.weight(WIDTH) for _ in range(3)), variance))
        return g.Transpose(
            self.either_way(self.pick("Add", "Sub", "Mul"), y, g.weight(WIDTH, 1)), perm=[0, 2, 1]
        )

    def activation(self, x):
        g = self.g
        return self.pick(g.Relu, g.Tanh, g.Dropout, lambda v: self.either_way("Mul", v, g.Sigmoid(v)))(x)

    def gelu(self, x):
        g = self.g
        gate = self.either_way("Add", self.keep(g.Erf(g.Div(x, self.pick(2**0.5, 2**0.5, 2.0)))), 1.0)
        a, b, c = self.pick((x, gate, 0.5), (x, 0.5, gate), (gate, 0.5, x), (x, gate, 0.6))
        return self.either_way("Mul", self.either_way("Mul", a, b), c)

    def norm(self, x):
        g = self.g

        def mean(v):
            return self.with_axes("ReduceMean", v, [self.pick(-1, -1, 2, 1)], 18)

        d = self.keep(self.pick(x, g.Sub(x, mean(x))))
        y = self.keep(g.Div(d, g.Sqrt(g.Add(mean(self.pick(g.Pow(d, 2.0), g.Mul(d, d))), 0.01))))
        for op in self.pick([], ["Mul"], ["Mul", "Add"], ["Add", "Mul"]):
            y = self.either_way(op, y, self.weight(*self.pick([WIDTH], [1], [1, 1, WIDTH])))
        return y

    def combine(self, x):
        return self.either_way(self.pick("Add", "Add", "Sub"), x, self.pick(*self.values))

    def attention(self, x):
        g, heads, memory = self.g, self.pick(1, 2, 4), self.pick(x, x, *self.values)

        def project(source, order):
            split = self.reshape(self.linear(source), x, [self.pick(heads, -1), WIDTH // heads])
            return g.Transpose(split, perm=order)

        scores = g.MatMul(project(x, [0, 2, 1, 3]), project(memory, [0, 2, 3, 1]))
        for _ in range(self.rng.integers(4)):
            mask = self.with_axes("Unsqueeze", "mask", self.pick([1, 2], [1, 3]), 13)
            scores = self.pick(
                self.either_way("Mul", scores, 0.4),
                self.either_way("Add", scores, mask),
                g.Where(g.Greater(mask, 0.0), *self.pick((scores, -5.0), (-5.0, scores))),
            )
        weights = g.Softmax(scores, axis=self.pick(3, 3, -1, 2))
        mixed = g.Transpose(
            g.MatMul(weights, project(memory, [0, 2, 1, 3])),
            perm=self.pick(*[[0, 2, 1, 3]] * 3, [0, 2, 3, 1]),
        )
        return self.reshape(mixed, x, [self.pick(WIDTH, -1)])

    def branch(self, x):
        if self.depth:
            return x
        sides = {}
        for side in ("then_branch", "else_branch"):
            inner = self.g.subgraph()
            inner.output(inner.Identity(_Maker(inner, self.values, 1).chain(x, 2)), SHAPE)
            sides[side] = inner.graph()
        return self.g.If("flag", **sides)

    def chain(self, x, count):
        blocks = (
            self.linear,
            self.gemm,
            self.conv,
            self.activation,
            self.gelu,
            self.norm,
            self.combine,
            self.attention,
            self.branch,
        )
        for _ in range(count):
            x = self.keep(self.pick(*blocks)(x))
        return x


def random_graph(seed):
    g = Graph(seed, opset=(11, 13, 17, 18, 21)[seed % 5])
    g.input("mask", SHAPE[:2])
    g.input("flag", [], bool)
    maker = _Maker(g, [g.input("x", SHAPE)])
    last = maker.chain(maker.linear("x"), 6)
    for output in dict.fromkeys([last, maker.pick(*maker.values[1:])]):
        g.output(output, SHAPE)
    return g.model()


def random_graph_feeds(seed, sizes=((2, 5), (1, 1), (3, 16), (4, 4))):
    rng = np.random.default_rng(seed)
    return [
        {
            "x": rng.standard_normal((*size, WIDTH), np.float32),
            "mask": rng.standard_normal(size, np.float32),
            "flag": np.array(i % 2 == 0),
        }
        for i, size in enumerate(sizes)
    ]
