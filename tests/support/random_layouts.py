"""Seeded random graphs that move data about by shapes which they compute as they run.

Nothing keeps one valid at every size, so a check must pass over the feeds that it does not run on.
"""

import numpy as np
from support.graphs import Graph

END = np.iinfo(np.int64).max


class _Maker:
    """Each step replaces `x`, and keeps `rank` true."""

    def __init__(self, g):
        self.g, self.rng = g, g.rng
        self.x, self.rank = g.input("x", ["batch", "length", 4]), 3
        self.earlier = [(self.x, 3), (g.input("other", ["batch", "width"]), 2)]

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def axis(self):
        return int(self.rng.integers(-self.rank, self.rank))

    def dim(self, axis, of=None):
        return self.g.Gather(self.g.Shape(of or self.x), [axis])

    def size(self):
        g, (value, rank) = self.g, self.pick(*self.earlier)
        size, number = self.dim(int(self.rng.integers(rank)), value), [self.pick(1, 2, 3)]
        if op := self.pick(None, None, None, "Add", "Sub", "Mul", "Div", "Min"):
            return g.op(op, size, number if op == "Div" else self.pick(number, self.dim(self.axis())))
        return size

    def dims(self):
        return [self.dim(axis) for axis in range(self.rank)]

    def slice(self):
        start, end, step = self.pick(
            ([-1], [-END], -1),
            ([END], [-END], self.pick(-1, -2)),
            ([0], [END], self.pick(1, 2)),
            ([0], self.size(), 1),
            (self.g.Neg(self.size()), [END], 1),
            (
                self.pick([1], [-2], self.size()),
                self.pick([-1], [4], [END], self.size()),
                self.pick(1, 1, -1),
            ),
        )
        self.x = self.g.Slice(self.x, start, end, [self.axis()], [step])

    def pad(self):
        """As PyTorch exports it: pairs from the last axis back, turned into ONNX's order."""
        g = self.g
        pairs = g.Concat(self.pick([0], [1], [-1]), self.pick([1], self.size()), [0, 0] * self.rank, axis=0)
        pairs = g.Reshape(g.Slice(pairs, [0], [2 * self.rank]), [-1, 2])
        self.x = g.Pad(self.x, g.Reshape(g.Transpose(g.Slice(pairs, [-1], [-END], [0], [-1])), [-1]))

    def transpose(self):
        self.x = self.g.Transpose(self.x, perm=self.rng.permutation(self.rank).tolist())

    def reshape(self):
        g, dims = self.g, self.dims()
        if self.rank > 1 and self.pick(True, False):
            at = self.rng.integers(self.rank - 1)
            dims[at : at + 2] = [g.Mul(*dims[at : at + 2])]
        elif self.pick(True, False):
            dims = [dims[i] for i in self.rng.permutation(self.rank)]
        else:
            dims.insert(self.rng.integers(self.rank + 1), [1])
        if self.pick(True, False):
            dims[self.rng.integers(len(dims))] = [-1]
        self.x, self.rank = g.Reshape(self.x, g.Concat(*dims, axis=0)), len(dims)

    def expand(self):
        g = self.g
        target = g.Concat(self.pick([1], [2], self.size()), *[[1]] * self.rank, axis=0)
        self.x, self.rank = g.Expand(self.pick(self.x, g.Unsqueeze(self.x, [0])), target), self.rank + 1

    def concat(self):
        self.x = self.g.Concat(self.x, self.g.Neg(self.x), axis=self.axis())

    def split(self):
        self.x = self.pick(*self.g.Split(self.x, axis=self.axis(), num_outputs=2, outputs=2))

    def gather(self):
        g, axis = self.g, self.axis()
        count = g.Squeeze(self.pick(self.dim(axis), g.Min(self.size(), self.dim(axis))))
        self.x = g.Gather(self.x, g.Range(self.pick(0, 0, 1), count, self.pick(1, 1, 2)), axis=axis)

    def reduce(self):
        keep = self.rank == 1 or self.pick(True, False)
        self.x = self.g.ReduceSum(self.x, [self.axis()], keepdims=keep)
        self.rank -= not keep

    def flatten(self):
        self.x, self.rank = self.g.Flatten(self.x, axis=self.axis()), 2

    def add(self):
        g, (value, rank) = self.g, self.pick(*self.earlier)
        if self.pick(True, False):
            self.x = g.Add(self.x, g.Cast(self.size(), to=1))
        else:
            self.x, self.rank = g.Add(self.x, g.ReduceSum(value, [0])), max(rank, self.rank)

    def step(self):
        shrinking = (self.slice, self.slice, self.gather, self.split, self.reduce, self.flatten)
        self.pick(*shrinking, self.pad, self.transpose, self.reshape, self.expand, self.concat, self.add)()
        self.earlier.append((self.x, self.rank))


def random_layout(seed):
    """Its last output is the size of its smallest tensor."""
    g = Graph(seed, opset=18)
    maker = _Maker(g)
    for _ in range(5):
        maker.step()
    g.output(g.Neg(maker.x), [None] * maker.rank)
    g.output(g.Abs(g.Shape(maker.x)), [maker.rank], np.int64)
    g.output(g.Min(*(g.Size(value) for value, _ in maker.earlier)), [], np.int64)
    return g.model()


def random_layout_feeds(seed, sizes=((2, 5, 3), (1, 1, 1), (3, 4, 4), (4, 2, 1))):
    rng = np.random.default_rng(seed)
    return [
        {
            "x": rng.standard_normal((batch, length, 4), np.float32),
            "other": rng.standard_normal((batch, width), np.float32),
        }
        for batch, length, width in sizes
    ]
