"""Seeded random chains of the ops whose meaning or spelling changed between opsets.

Nothing keeps one valid at every size, so a check must pass over the feeds that it does not run on.
"""

import numpy as np
from support.graphs import Graph

OPSETS = (7, 9, 10, 11, 12, 13, 17, 18, 19, 20, 21, 22)
CHANNELS = 4


class _Maker:
    """Each step takes [batch, CHANNELS, height, width] to another such shape."""

    def __init__(self, g):
        self.g, self.rng, self.opset = g, g.rng, g.opset

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, low, high, count=2):
        return self.rng.integers(low, high + 1, count).tolist()

    def maybe(self, since=1, **attributes):
        return {k: v for k, v in attributes.items() if self.opset >= since and self.pick(True, True, False)}

    def spelt(self, op, x, since, outputs=1, **arguments):
        """With the arguments as inputs from opset `since` on, and as attributes before."""
        if self.opset >= since:
            return self.g.op(op, x, *arguments.values(), outputs=outputs)
        return self.g.op(op, x, outputs=outputs, **{k: v for k, v in arguments.items() if v is not None})

    def window(self):
        kernel = self.ints(1, 3)
        pads = {"pads": [int(self.rng.integers(k)) for k in kernel * 2]}
        padding = self.pick({}, pads, pads, {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")})
        return {"kernel_shape": kernel} | padding | self.maybe(strides=self.ints(1, 3))

    def pool(self, x):
        op, own = self.pick(
            ("AveragePool", self.maybe(count_include_pad=1) | self.maybe(10, ceil_mode=1)),
            ("AveragePool", self.maybe(count_include_pad=1) | self.maybe(19, dilations=self.ints(1, 2))),
            ("MaxPool", self.maybe(10, ceil_mode=1, dilations=self.ints(1, 2))),
            ("LpPool", self.maybe(p=self.pick(1, 3)) | self.maybe(18, ceil_mode=1)),
        )
        return self.g.op(op, x, **self.window(), **own)

    def conv(self, x):
        g, window, groups = self.g, self.window(), self.pick(1, 2, CHANNELS)
        weight = g.weight(CHANNELS, CHANNELS // groups, *window["kernel_shape"])
        y = g.op(self.pick("Conv", "ConvTranspose"), x, weight, group=groups, **window)
        variance = self.rng.uniform(0.5, 2, CHANNELS).astype(np.float32)
        statistics = [g.weight(CHANNELS) for _ in range(3)]
        return self.pick(y, g.BatchNormalization(y, *statistics, variance, **self.maybe(epsilon=0.1)))

    def resize(self, x):
        g, mode = self.g, self.pick("nearest", "nearest", "linear")
        factors = (1.0, 1.5, 2.0, 2.6) if self.opset < 10 else (0.5, 0.7, 1.0, 1.5, 2.0)
        scales = [1.0, 1.0, self.pick(*factors), self.pick(*factors)]
        if self.opset < 9:
            return g.Upsample(x, mode=mode, scales=scales)
        scales = self.pick(scales, g.Mul(scales, "one"))
        if self.opset < 11:
            return g.op("Resize" if self.opset == 10 else "Upsample", x, scales, mode=mode)
        places = ["asymmetric", "align_corners", "pytorch_half_pixel"]
        options = self.maybe(
            coordinate_transformation_mode=self.pick(*places, *["tf_half_pixel_for_nn"] * (self.opset < 13)),
            nearest_mode=self.pick("floor", "ceil", "round_prefer_ceil"),
        )
        empty = np.zeros(0, np.float32) if self.opset < 13 else None
        sizes = g.Concat(g.Gather(g.Shape(x), [0, 1]), self.ints(1, 9), axis=0)
        amount = self.pick([scales], [empty, sizes])
        return g.Resize(x, empty, *amount, mode=self.pick(mode, mode, "cubic"), **options)

    def pad(self, x):
        mode = self.pick("constant", "reflect", "edge")
        pads = [0, 0, *self.ints(-(mode != "reflect"), 2), 0, 0, *self.ints(0, 2)]
        x = "x" if mode == "reflect" else x  # The runtime reads past an axis that is too short.
        if self.opset < 11:
            return self.g.Pad(x, pads=pads, mode=mode, **self.maybe(value=1.5))
        return self.g.Pad(x, pads, *self.pick([], [1.5]), mode=mode)

    def clip(self, x):
        return self.spelt("Clip", x, 11, min=self.pick(-0.5, None), max=self.pick(0.7, None))

    def other_type(self, x):
        g = self.g
        if self.opset >= 11:
            return g.Cast(g.Abs(g.Cast(x, to=11)), to=1)
        padded = g.Pad(g.Cast(x, to=11), pads=[0, 0, 1, 0, 0, 0, 0, 1], value=0.5)
        return g.Cast(padded, to=1)

    def softmax(self, x):
        op = self.pick("Softmax", "LogSoftmax", "Hardmax")
        y = self.g.op(op, x if op != "Hardmax" else "x", **self.maybe(axis=self.pick(0, 1, 2, 3, -1, -2)))
        return y if op != "Hardmax" else self.g.Add(y, "x")

    def reduce(self, x):
        op = self.pick("Sum", "Mean", "Max", "Min", "L1", "L2", "LogSumExp", "SumSquare")
        axes = self.pick([2], [-1], [1], [2, 3], None)
        return self.g.Sub(x, self.spelt(f"Reduce{op}", x, 13 if op == "Sum" else 18, axes=axes))

    def rearrange(self, x):
        g = self.g
        if self.pick(True, False):
            start, end = self.pick((0, 4), (-3, 2**63 - 1))
            return self.spelt("Slice", x, 10, starts=[start], ends=[end], axes=[3])
        sizes = {"num_outputs": 2} if self.opset >= 18 else {}
        x = g.Concat(*reversed(g.Split(x, axis=1, outputs=2, **sizes)), axis=1)
        return self.spelt("Squeeze", self.spelt("Unsqueeze", x, 13, axes=[1]), 13, axes=[1])

    def dropout(self, x):
        y, mask = self.g.Dropout(x, outputs=2)
        return self.pick(y, self.g.Add(y, self.g.Cast(mask, to=1))) if self.opset >= 10 else y

    def sample(self, x):
        g = self.g
        if self.opset >= 16 and self.pick(True, False):
            grid = g.Tanh(g.Transpose(g.Gather(x, [0, 1], axis=1), perm=[0, 2, 3, 1]))
            return g.GridSample(x, grid, **self.maybe(mode="bicubic" if self.opset < 20 else "cubic"))
        boxes = np.array([[0.2, 0.1, 2.5, 3.0], [1, 1, 4, 2]], np.float32)
        return g.RoiAlign(x, boxes, [0, 0], output_height=3, output_width=4) if self.opset >= 10 else x

    def normalise(self, x):
        g = self.g
        return self.pick(g.LRN(x, size=3), g.PRelu(x, g.weight(CHANNELS, 1, 1)), g.GlobalLpPool(x), g.Selu(x))

    def step(self, x):
        steps = (self.pool, self.pool, self.pool, self.conv, self.resize, self.resize, self.pad, self.clip)
        more = (self.other_type, self.softmax, self.reduce, self.rearrange, self.dropout, self.sample)
        return self.pick(*steps, *more, self.normalise)(x)


def _sizes(seed):
    """One graph in four has fixed sizes, so that its shapes are folded."""
    return [(2, 7, 8)] if seed % 4 == 0 else [(2, 7, 8), (1, 6, 5), (3, 4, 11), (1, 9, 9)]


def _needed(nodes, names):
    kept = []
    for node in reversed(nodes):
        if names.intersection(node.output):
            kept.append(node)
            names.update(node.input)
    return kept[::-1]


def random_ops(seed):
    """Its outputs are the chain's result, and that result's shape."""
    g = Graph(seed, opset=OPSETS[seed // 4 % len(OPSETS)])
    batch, *sizes = _sizes(seed)[0] if len(_sizes(seed)) == 1 else ("batch", "side", "side")
    x, maker = g.input("x", [batch, CHANNELS, *sizes]), _Maker(g)
    g.input("one", [1])
    for _ in range(maker.pick(1, 2, 3)):
        x = maker.step(x)
    outputs = {g.output(g.Neg(x), [None] * 4), g.output(g.Abs(g.Shape(x)), [4], np.int64)}
    g.nodes = _needed(g.nodes, outputs)
    return g.model()


def random_ops_feeds(seed):
    rng = np.random.default_rng(seed)
    return [
        {"x": rng.standard_normal((batch, CHANNELS, *sizes), np.float32), "one": np.ones(1, np.float32)}
        for batch, *sizes in _sizes(seed)
    ]
