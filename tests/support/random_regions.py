"""Seeded graphs of fused convolutions and of the standard ops that the provider runs with them."""

from dataclasses import dataclass, replace

import numpy as np
from support.fused import fingerprint, function_of
from support.graphs import Graph

WIDTHS = (1, 3, 8, 16, 20, 32, 48, 64, 72, 144)


@dataclass(frozen=True)
class Value:
    """An fp32 tensor with its channels first. Two of one `level` have the same spatial sizes."""

    name: str
    channels: int
    level: object


class Network:
    def __init__(self, seed, rank):
        self.g, self.rank, self.functions = Graph(seed, opset=21), rank, {}
        self.rng = self.g.rng
        self.convolutions = 0
        self.widths = WIDTHS
        self.forms = ("int8-by-pixel", "int8-by-pixel", "int8-by-image", "dense", "depthwise")

    def pick(self, *items):
        return items[self.rng.integers(len(items))]

    def input(self, channels):
        return Value(self.g.input("x", ["n", channels, *"dhw"[: self.rank]]), channels, "input")

    def model(self, *outputs):
        for name in dict.fromkeys(output.name for output in outputs):
            self.g.output(name, None)
        model = self.g.model()
        model.functions.extend(self.functions.values())
        return model

    def fused(self, family, operands, **fields):
        key = repr((family, fields))
        if key not in self.functions:
            self.functions[key] = function_of(f"{family}_{len(self.functions) + 1}", **fields)
        function = self.functions[key]
        self.convolutions += 1
        return self.g.op(function.name, *operands, domain="ai.kiln", body=fingerprint(function), **fields)

    def grid(self):
        return np.float32(self.rng.uniform(0.02, 0.04)), np.uint8(self.rng.integers(100, 150))

    def window(self, x, size):
        """Its attributes, and the level of its result. It fits any image."""
        keeps = self.rng.random() < 0.7
        dilations = [self.pick(1, 1, 1, 2, 7) for _ in range(self.rank)]
        before = [(size - 1) * each // 2 if keeps else self.pick(0, 1) for each in dilations]
        after = [max((size - 1) * each - pad, 0) for each, pad in zip(dilations, before, strict=True)]
        strides = [1 if keeps else self.pick(1, 2, 2, 3) for _ in dilations]
        lists = {"strides": strides, "dilations": dilations, "pads_before": before, "pads_after": after}
        fields = {name: values + [0] * (3 - self.rank) for name, values in lists.items()}
        return fields | {"rank": self.rank}, x.level if keeps else object()

    def weights(self, outputs, inputs, size):
        """int8 values, and scales that keep the size of the input."""
        spread = self.pick(15, 60)
        values = self.rng.normal(0, spread, (outputs, inputs, *[size] * self.rank)).clip(-127, 127)
        scales = self.rng.uniform(0.7, 1.3, outputs) / spread / values[0].size ** 0.5
        return values.astype(np.int8), scales.astype(np.float32)

    def size(self):
        return self.pick(1, 1, 2, 3, 3, *[5] * (self.rank < 3))

    def quant_conv(self, x, outputs=None):
        groups = self.pick(1, 1, 1, x.channels, 4 if x.channels % 4 == 0 else 1) if outputs is None else 1
        outputs = outputs or (self.pick(*self.widths) if groups == 1 else x.channels * self.pick(1, 1, 2))
        size, before, after = self.size(), self.grid(), self.grid()
        fields, level = self.window(x, size)
        weight, scales = self.weights(outputs, x.channels // groups, size)
        bias = (self.rng.normal(0, 0.3, outputs) / scales / before[0]).astype(np.int32)
        operands = (self.g.QuantizeLinear(x.name, *before), *before, weight, scales, *after, bias)
        y = self.fused("QuantConv", operands, mode="int8", groups=groups, has_bias=1, wide=1, **fields)
        if self.rng.random() < 0.2:
            y = self.g.Clip(y, np.uint8(90), np.uint8(200))
        return Value(self.g.DequantizeLinear(y, *after), outputs, level)

    def channels_last(self, name):
        return self.g.Transpose(name, perm=[0, *range(2, self.rank + 2), 1])

    def patch_conv(self, x, residual=None):
        form = self.pick(*self.forms)
        groups = x.channels if form == "depthwise" else 1
        outputs = x.channels if form == "depthwise" else self.pick(x.channels, *self.widths * 3)
        size = 1 if form == "int8-by-pixel" else self.size()
        fields, level = self.window(x, size)
        if form == "int8-by-pixel":
            fields["pads_before"] = fields["pads_after"] = [0] * 3
        weight, scales = self.weights(outputs, x.channels // groups, size)
        bias, gain, shift = self.rng.normal([[0], [1], [0]], 0.2, (3, outputs)).astype(np.float32)
        if form.startswith("int8"):
            rotation = self.pick(0, *(each for each in (16, 32, 64) if x.channels % each == 0))
            smooth = self.rng.uniform(0.8, 1.2, x.channels).astype(np.float32) / max(rotation, 1) ** 0.5
            constants = [weight, scales, smooth]
            fields |= {"rotation": rotation, "wide": 1, "keeps_nan": 1}
        else:
            constants = [weight * scales.reshape(-1, *[1] * (self.rank + 1)), None, None]
        adds = residual and residual.channels == outputs and residual.level in (level, "mean")
        gains = self.rng.random() < 0.2
        operands = [self.channels_last(x.name), *constants, bias]
        operands += [self.channels_last(residual.name) if adds else None, *([gain, shift] if gains else [])]
        fields |= {"has_residual": int(bool(adds)), "has_gain": int(gains), "form": form, "groups": groups}
        fields["activation"] = self.pick("none", "relu", "relu", "relu6", "silu", "hard-swish")
        y = self.fused("PatchConv", operands, kernel=[size] * self.rank + [0] * (3 - self.rank), **fields)
        return Value(self.g.Transpose(y, perm=[0, self.rank + 1, *range(1, self.rank + 1)]), outputs, level)

    def plain_conv(self, x):
        groups = self.pick(1, 1, x.channels)
        outputs, size = self.pick(*self.widths) if groups == 1 else x.channels, self.size()
        fields, level = self.window(x, size)
        weight, scales = self.weights(outputs, x.channels // groups, size)
        constants = [weight * scales.reshape(-1, *[1] * (self.rank + 1))]
        constants += self.pick([], [self.rng.standard_normal(outputs, np.float32)])
        window = {name: fields[name][: self.rank] for name in ("strides", "dilations")}
        pads = fields["pads_before"][: self.rank] + fields["pads_after"][: self.rank]
        fenced = self.g.Sum(x.name)  # Or the runtime would round a convolution between a DQ and a Q.
        return Value(self.g.Conv(fenced, *constants, group=groups, pads=pads, **window), outputs, level)

    def elementwise(self, x):
        g, name = self.g, x.name
        each = self.rng.uniform(0.5, 1.5, self.pick((), (x.channels, *[1] * self.rank))).astype(np.float32)
        make = self.pick(
            lambda: g.Mul(name, g.Sigmoid(name)),
            lambda: g.Mul(g.HardSigmoid(name, alpha=0.3), name),
            lambda: g.op(self.pick("Relu", "HardSwish", "LeakyRelu", "Sigmoid"), name),
            lambda: g.Clip(name, -0.5, self.pick(None, 1.0)),
            lambda: g.op(self.pick("Add", "Sub", "Mul", "Div"), name, each),
            lambda: g.Sub(each, name),
            lambda: g.DequantizeLinear(g.QuantizeLinear(name, *(grid := self.grid())), *grid),
            lambda: g.Tanh(name),  # No region takes it.
        )
        return replace(x, name=make())

    def pool(self, x):
        size, stride = self.pick((3, 1), (3, 2), (5, 1))
        window = {"kernel_shape": [size] * self.rank, "strides": [stride] * self.rank}
        window |= self.pick({"pads": [size // 2] * 2 * self.rank}, {"auto_pad": "SAME_LOWER"})
        if self.rng.random() < 0.4:
            y = self.g.AveragePool(x.name, count_include_pad=self.pick(0, 1), **window)
        else:
            y = self.g.MaxPool(x.name, ceil_mode=self.pick(0, int("pads" in window)), **window)
        return Value(y, x.channels, x.level if stride == 1 else object())

    def mean(self, x):
        return Value(self.g.GlobalAveragePool(x.name), x.channels, "mean")

    def resize(self, x):
        scales = [1.0, 1.0, *(self.pick(1.0, 2.0, 3.0) if axis < 2 else 1.0 for axis in range(self.rank))]
        modes = self.pick({}, {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"})
        return Value(self.g.Resize(x.name, None, scales, **modes), x.channels, object())

    def split(self, x):
        if x.channels == 1:
            return [x]
        cut = int(self.pick(x.channels // 2, self.rng.integers(1, x.channels)))
        if self.rng.random() < 0.3:
            return [replace(x, name=self.g.Slice(x.name, [-cut], [2**40], [1]), channels=cut)]
        names = self.g.Split(x.name, [cut, x.channels - cut], axis=1, outputs=2)
        return [Value(names[0], cut, x.level), Value(names[1], x.channels - cut, x.level)]

    def concat(self, *parts):
        name = self.g.Concat(*(part.name for part in parts), axis=1)
        return Value(name, sum(part.channels for part in parts), parts[0].level)

    def combine(self, x, other):
        operands = self.rng.permutation([x.name, other.name]).tolist()
        return replace(x, name=self.g.op(self.pick("Add", "Add", "Mul"), *operands))

    def step(self, values):
        """More values, from the last and from any that fits it."""
        x = values[-1]
        beside = [each for each in values if each.level == x.level]
        alike = [each for each in values if each.level in (x.level, "mean") and each.channels == x.channels]
        made = self.pick(
            *[lambda: self.quant_conv(x), lambda: self.patch_conv(x, self.pick(*alike))] * 2,
            *[lambda: self.elementwise(x)] * 3,
            *[lambda: self.combine(x, self.pick(*alike))] * 2,
            lambda: self.concat(*(self.pick(*beside) for _ in range(self.pick(1, 2))), x),
            lambda: self.plain_conv(x),
            lambda: self.split(x),
            lambda: self.pool(x),
            lambda: [self.mean(x), x],
            lambda: self.resize(x),
        )()
        return made if isinstance(made, list) else [made]


def random_network(seed):
    """The model, a function from nothing to a feed of some size, and the number of convolutions."""
    net = Network(seed, rank=(2, 1, 2, 3, 2)[seed % 5])
    x = net.input(net.pick(*WIDTHS))
    values = [x, net.pick(net.quant_conv, net.patch_conv)(x)]
    for _ in range(8):
        values += net.step(values)

    def feed():
        longest = net.pick(3, (400, 30, 7)[net.rank - 1])
        sizes = [net.pick(1, 1, 3), x.channels, *net.rng.integers(1, longest + 1, net.rank)]
        return {"x": net.rng.standard_normal(sizes, np.float32)}

    return net.model(values[-1], net.pick(*values[1:])), feed, net.convolutions
