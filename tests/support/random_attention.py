"""Seeded random attention between inputs whose axes share their names, but not their sizes.

Nothing keeps one valid at every size, so a check must pass over the feeds that it does not run on.
"""

import numpy as np
from support.graphs import Graph

WIDTH = 16
LOWEST = float(np.finfo(np.float32).min)


class _Maker:
    def __init__(self, g):
        self.g, self.rng = g, g.rng
        self.heads = self.pick(1, 2, 4)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def dim(self, axis, likely):
        """Exporters read a size off any input that has an axis of its name."""
        return self.g.Gather(self.g.Shape(self.pick(likely, likely, likely, "x", "memory")), [axis])

    def target(self, source, tail):
        batch, length = self.dim(0, source), self.dim(1, source)
        open_tail = [-1, *tail[1:]]
        forms = ([[0, 0], tail], [batch, length, tail], [batch, [-1], tail], [batch, length, open_tail])
        return self.g.Concat(*self.pick(*forms), axis=0)

    def project(self, source, target, order):
        return self.g.Transpose(self.g.Reshape(self.g.linear(source, WIDTH, WIDTH), target), perm=order)

    def mask(self, scores, memory):
        g = self.g
        lengths = g.Concat(self.dim(1, "x"), self.dim(1, memory), axis=0)
        past = g.Cast(g.Trilu(g.Expand(1.0, lengths), upper=0), to=9)
        return self.pick(
            lambda: g.Add(scores, "mask"),
            lambda: g.Where(g.Greater("mask", -1.0), scores, -4.0),
            lambda: g.Where(past, scores, self.pick(LOWEST, -4.0)),
            lambda: g.Add(scores, g.Where(past, 0.0, LOWEST)),
            lambda: g.Mul(scores, 0.5),
        )()

    def block(self, x):
        g, memory, tail = self.g, self.pick(x, "memory", "memory"), [self.heads, WIDTH // self.heads]
        own = self.target(x, tail)
        other = own if memory == x else self.target(memory, tail)
        scores = g.MatMul(self.project(x, own, [0, 2, 1, 3]), self.project(memory, other, [0, 2, 3, 1]))
        for _ in range(self.rng.integers(3)):
            scores = self.mask(scores, memory)
        mixed = g.MatMul(g.Softmax(scores, axis=-1), self.project(memory, other, [0, 2, 1, 3]))
        rows = g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), self.target(x, [WIDTH]))
        y = g.linear(rows, WIDTH, WIDTH)
        return self.pick(y, g.layer_norm(g.Add(y, x), WIDTH))


def random_attention(seed):
    g = Graph(seed, opset=(17, 18, 21)[seed % 3])
    x, maker = g.input("x", ["batch", "length", WIDTH]), _Maker(g)
    g.input("memory", ["batch", "length", WIDTH])
    g.input("mask", ["batch", "heads", "length", "length"])
    for _ in range(maker.pick(1, 2)):
        x = maker.block(x)
    g.output(x, ["batch", "length", WIDTH])
    return g.model()


def random_attention_feeds(seed):
    rng = np.random.default_rng(seed)
    sizes = [
        ((2, 5), (2, 5), (2, 1, 5, 5)),
        ((2, 3), (2, 6), (1, 1, 1, 1)),
        ((2, 6), (1, 3), (2, 1, 6, 3)),
        ((1, 1), (1, 4), (1, 1, 3, 4)),
        ((1, 4), (3, 4), (3, 1, 1, 4)),
        ((1, 2), (1, 2), (2, 2, 2, 1)),
    ]
    return [
        {
            "x": rng.standard_normal((*x, WIDTH), np.float32),
            "memory": rng.standard_normal((*memory, WIDTH), np.float32),
            "mask": rng.standard_normal(mask, np.float32),
        }
        for x, memory, mask in sizes
    ]
