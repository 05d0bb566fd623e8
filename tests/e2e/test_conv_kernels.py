"""IntConv and the gradient kernels against NumPy, in every mode, rank and form of padding."""

import ctypes
from dataclasses import dataclass, field

import numpy as np
import onnx
import pytest
from support import kiln
from support.graphs import Graph, random_feeds

BOUNDS = {"int8": 127, "int16": 32767, "int31": 2**30 - 1, "int_with_ll": 2**30 - 1}
HALF = 2**15


@dataclass
class Layer:
    """`pad` and `out` are worked out by hand from ONNX's definitions."""

    op: str
    x: tuple
    weight: tuple
    pad: tuple
    out: tuple
    attributes: dict = field(default_factory=dict)

    @property
    def transposed(self):
        return self.op == "ConvTranspose"

    @property
    def groups(self):
        return self.attributes.get("group", 1)

    @property
    def y(self):
        return (self.x[0], self.weight[1] * self.groups if self.transposed else self.weight[0], *self.out)

    def along_axes(self, name):
        return np.array(self.attributes.get(name, [1] * len(self.out)))

    def joins(self):
        """Each (position in x, tap, position in y) that meets in a product."""
        near, far = (self.x[2:], self.out) if self.transposed else (self.out, self.x[2:])
        for position in np.ndindex(*near):
            for tap in np.ndindex(*self.weight[2:]):
                other = position * self.along_axes("strides") + tap * self.along_axes("dilations") - self.pad
                if (other >= 0).all() and (other < far).all():
                    yield (position, tap, tuple(other)) if self.transposed else (tuple(other), tap, position)

    def contract(self, wanted, **operands):
        """The product of two of x, w and y (y's gradient), in the shape of the third."""
        axes = {"x": "ngc", "y": "ngm", "w": "gcm" if self.transposed else "gmc"}
        result = np.zeros({"x": self.x, "w": self.weight, "y": self.y}[wanted], np.int64)
        formula = ",".join(axes[name] for name in operands) + "->" + axes[wanted]
        for join in self.joins():
            at = dict(zip("xwy", join, strict=True))
            parts = [self._grouped(name, array[:, :, *at[name]]) for name, array in operands.items()]
            result[:, :, *at[wanted]] += np.einsum(formula, *parts).reshape(result.shape[:2])
        return result

    def _grouped(self, name, matrix):
        rows, columns = matrix.shape
        return matrix.reshape((self.groups, -1, columns) if name == "w" else (rows, self.groups, -1))


def conv(*shapes, **attributes):
    return Layer("Conv", *shapes, attributes)


def transposed(*shapes, **attributes):
    return Layer("ConvTranspose", *shapes, attributes)


LAYERS = [
    conv((2, 3, 19), (5, 3, 4), (2,), (9,), pads=[2, 0], strides=[2]),
    conv(
        (1, 4, 7, 6),
        (6, 2, 3, 2),
        (1, 0),
        (6, 3),
        pads=[1, 0, 2, 1],
        group=2,
        dilations=[2, 1],
        strides=[1, 2],
    ),
    conv((2, 3, 6, 5), (3, 1, 3, 2), (0, 0), (3, 3), auto_pad="SAME_UPPER", strides=[2, 2], group=3),
    conv((1, 2, 6, 5), (3, 2, 3, 2), (1, 1), (3, 3), auto_pad="SAME_LOWER", strides=[2, 2]),
    conv((1, 2, 5, 5), (3, 2, 2, 3), (0, 0), (4, 3), auto_pad="VALID"),
    conv(
        (2, 4, 3, 4, 3),
        (2, 2, 2, 3, 2),
        (1, 1, 0),
        (3, 2, 1),
        pads=[1, 1, 0, 0, 1, 0],
        strides=[1, 2, 1],
        dilations=[1, 1, 2],
        group=2,
    ),
    transposed(
        (2, 3, 7), (3, 2, 3), (1,), (22,), pads=[1, 1], strides=[3], dilations=[2], output_padding=[1]
    ),
    transposed((1, 4, 3, 4), (4, 3, 3, 3), (1, 0), (6, 9), strides=[2, 2], output_shape=[6, 9], group=2),
    transposed((1, 2, 3, 3), (2, 3, 3, 4), (0, 1), (6, 6), strides=[2, 2], auto_pad="SAME_UPPER"),
    transposed((1, 2, 3, 3), (2, 3, 3, 4), (1, 1), (6, 6), strides=[2, 2], auto_pad="SAME_LOWER"),
    transposed(
        (1, 2, 3, 3), (2, 3, 3, 3), (0, 1), (6, 5), strides=[2, 2], auto_pad="SAME_UPPER", output_shape=[6, 5]
    ),
    transposed(
        (2, 3, 2, 3, 2), (3, 2, 2, 2, 3), (0, 1, 0), (4, 3, 5), pads=[0, 1, 0, 0, 0, 0], strides=[2, 1, 2]
    ),
]


def quantise(mode, values, absmax):
    return np.rint(values.astype(np.float64) * BOUNDS[mode] / np.float64(absmax)).astype(np.int64)


def total(mode, layer, wanted, **codes):
    if BOUNDS[mode] < HALF:
        return layer.contract(wanted, **codes).astype(np.float64)

    def product(*which):
        halves = {name: (np.trunc(q / HALF).astype(np.int64), np.fmod(q, HALF)) for name, q in codes.items()}
        return layer.contract(wanted, **{name: halves[name][i] for name, i in zip(codes, which, strict=True)})

    upper = product(0, 0) * float(HALF) + (product(0, 1) + product(1, 0))
    return upper * HALF + (product(1, 1) if mode == "int_with_ll" else 0)


def step(mode, a_max, b_max):
    return np.float64(a_max) * np.float64(b_max) / BOUNDS[mode] / BOUNDS[mode]


def forward(mode, layer, x, weight, bias):
    spatial = [1] * len(layer.out)
    peaks = np.abs(weight).max(tuple(range(2, weight.ndim)))
    if layer.transposed:
        peaks = peaks.reshape(layer.groups, -1, weight.shape[1]).max(1)
        w_max = peaks.repeat(weight.shape[0] // layer.groups, 0).reshape(*weight.shape[:2], *spatial)
    else:
        peaks = peaks.max(1)
        w_max = peaks.reshape(-1, 1, *spatial)
    x_max = np.abs(x).max()
    sums = total(mode, layer, "y", x=quantise(mode, x, x_max), w=quantise(mode, weight, w_max))
    return (sums * step(mode, x_max, peaks.reshape(-1, *spatial)) + bias.reshape(-1, *spatial)).astype(
        np.float32
    )


@pytest.mark.parametrize("mode", BOUNDS)
def test_a_converted_model_follows_the_formula(mode, tmp_path, monkeypatch):
    g, parameters = Graph(), []
    for i, layer in enumerate(LAYERS):
        weight, bias = (g.rng.standard_normal(shape, np.float32) for shape in (layer.weight, layer.y[1]))
        parameters.append((weight, bias * (i % 2)))
        x = g.input(f"x{i}", layer.x)
        g.output(g.op(layer.op, x, weight, *[bias] * (i % 2), **layer.attributes), layer.y)
    # A result must gain something, and these layers' weights are smaller than their bodies.
    g.output(g.Mul(g.input("gain", [1]), g.weight(256, 256)), [256, 256])
    feeds = random_feeds(g.model(), 32)
    options = ("--scaling", "tensor") if mode == "int8" else ()
    result = kiln.convert(tmp_path, g.model(), feeds, "--precision", mode, "--goal", "size", *options)
    assert result.verdict == "verified", result.stderr
    assert result.report["ops"]["IntConv"] == len(LAYERS)
    onnx.checker.check_model(result.output, full_check=True)

    feed = feeds[0]
    want = [forward(mode, layer, feed[f"x{i}"], *parameters[i]) for i, layer in enumerate(LAYERS)]
    for isa, threads in (("", 1), ("", 3), ("portable", 2)):
        monkeypatch.setenv("KILN_CPU_ISA", isa)
        got = kiln.provider_session(result.output, kiln.session_options(threads)).run(None, feed)
        for a, b in zip(got[:-1], want, strict=True):
            np.testing.assert_array_equal(a, b)

    # The other two bodies sum in fp32.
    tolerance = 0 if mode in ("int8", "int_with_ll") else 1e-6
    for a, b in zip(kiln.stock_session(result.output).run(None, feed)[:-1], want, strict=True):
        assert kiln.relative_l2(a, b) <= tolerance


class Geometry(ctypes.Structure):
    _fields_ = [("mode", ctypes.c_int), ("transposed", ctypes.c_bool), ("sizes", ctypes.c_int64 * 22)]


def geometry(mode_number, layer):
    def three(values, fill):
        return [fill] * (3 - len(values)) + list(values)

    sizes = [layer.x[0], layer.groups, layer.x[1], layer.y[1]]
    for values in (
        layer.x[2:],
        layer.out,
        layer.weight[2:],
        *map(layer.along_axes, ("strides", "dilations")),
    ):
        sizes += three(values, 1)
    return Geometry(mode_number, layer.transposed, (*sizes, *three(layer.pad, 0)))


@pytest.mark.parametrize("mode", BOUNDS)
def test_gradients_follow_the_formula(mode):
    library = ctypes.CDLL(str(kiln.BUILD / "tests" / "libconv_library.so"))
    rng = np.random.default_rng(0)
    for layer in LAYERS:
        x, w, y = (rng.standard_normal(shape, np.float32) for shape in (layer.x, layer.weight, layer.y))

        def gradient(wanted, layer=layer, **operands):
            peaks = {name: np.abs(values).max() for name, values in operands.items()}
            codes = {name: quantise(mode, operands[name], peaks[name]) for name in operands}
            return (total(mode, layer, wanted, **codes) * step(mode, *peaks.values())).astype(np.float32)

        want_x, want_w = gradient("x", y=y, w=w), gradient("w", x=x, y=y)
        for function in (library.conv_gradients_reference, library.conv_gradients):
            dx, dw = np.full_like(x, np.nan), np.full_like(w, np.nan)
            pointers = (ctypes.c_void_p(array.ctypes.data) for array in (x, w, y, dx, dw))
            function(ctypes.byref(geometry(library.conv_mode(mode.encode()), layer)), *pointers)
            np.testing.assert_array_equal(dx, want_x)
            np.testing.assert_array_equal(dw, want_w)

        # A convolution is linear in each operand, so both gradients give back <y, conv(x, w)>.
        product = forward("int_with_ll", layer, x, w, np.zeros(layer.y[1]))
        room = np.linalg.norm(y) * np.linalg.norm(product) * max(2 / BOUNDS[mode], 1e-6)
        assert abs(np.vdot(dx, x) - np.vdot(y, product)) <= room
        assert abs(np.vdot(dw, w) - np.vdot(y, product)) <= room
