"""Builds small ONNX models with seeded weights, and samples to feed them."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Graph:
    """Collects a graph. Values are their names, and any ONNX op is a method.

        g = Graph()
        x = g.input("x", ["batch", 64])
        g.output(g.Relu(g.MatMul(x, g.weight(64, 32))), ["batch", 32], name="y")
        model = g.model()

    An op's operands are names, None for an omitted one, or arrays and numbers, which become
    initialisers. Keywords are attributes, but for `name`, `domain` and `outputs` (a count).
    """

    def __init__(self, seed=0, opset=17, prefix=""):
        self.rng = np.random.default_rng(seed)
        self.opset = opset
        self.prefix = prefix
        self.nodes, self.inputs, self.outputs, self.initializers = [], [], [], []
        self.domains = set()
        self._names = 0

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *operands, **attributes: self.op(op_type, *operands, **attributes)

    def fresh_name(self, stem):
        self._names += 1
        return f"{self.prefix}{stem}_{self._names}"

    def input(self, name, shape, dtype=np.float32):
        self.inputs.append(_value_info(name, shape, dtype))
        return name

    def output(self, value, shape, dtype=np.float32, name=None):
        """Makes `value` an output. With `name`, the value is renamed wherever this graph uses it."""
        if name:
            for node in self.nodes:
                for names in (node.input, node.output):
                    names[:] = [name if old == value else old for old in names]
        self.outputs.append(_value_info(name or value, shape, dtype))
        return name or value

    def constant(self, values, name=None):
        """Python floats become float32 and Python integers int64. Arrays keep their type."""
        array = np.asarray(values)
        if array.dtype == np.float64 and not isinstance(values, np.ndarray | np.generic):
            array = array.astype(np.float32)
        name = name or self.fresh_name("constant")
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, *shape, scale=None, name=None):
        """Gaussian. The default scale keeps the size of what a MatMul multiplies by it."""
        scale = shape[0] ** -0.5 if scale is None else scale
        values = self.rng.standard_normal(shape, np.float32) * np.float32(scale)
        return self.constant(values, name or self.fresh_name("weight"))

    def op(self, op_type, *operands, name=None, domain="", outputs=1, **attributes):
        inputs = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in operands]
        name = name or self.fresh_name(op_type)
        results = [f"{name}_out{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, results, name, domain=domain, **attributes))
        if domain:
            self.domains.add(domain)
        return results[0] if outputs == 1 else results

    def linear(self, x, width_in, width_out, name=None):
        """MatMul and Add, as PyTorch exports nn.Linear. `name` is the MatMul's."""
        product = self.MatMul(x, self.weight(width_in, width_out), name=name)
        return self.Add(product, self.weight(width_out, scale=0.1))

    def gelu(self, x):
        return self.Mul(self.Mul(x, self.Add(self.Erf(self.Div(x, 2**0.5)), 1.0)), 0.5)

    def layer_norm(self, x, width):
        gain = 1 + 0.1 * self.rng.standard_normal(width, np.float32)
        return self.LayerNormalization(x, gain, self.weight(width, scale=0.1), axis=-1)

    def self_attention(self, x, width, heads):
        """Unmasked, over [batch, length, width], with its four projections."""

        def project(order):
            split = self.Reshape(self.linear(x, width, width), [0, 0, heads, width // heads])
            return self.Transpose(split, perm=order)

        q, k, v = project([0, 2, 1, 3]), project([0, 2, 3, 1]), project([0, 2, 1, 3])
        weights = self.Softmax(self.Div(self.MatMul(q, k), (width // heads) ** 0.5), axis=-1)
        mixed = self.Transpose(self.MatMul(weights, v), perm=[0, 2, 1, 3])
        return self.linear(self.Reshape(mixed, [0, 0, width]), width, width)

    def subgraph(self):
        """A builder for a branch or a loop body, whose names do not clash with this graph's."""
        child = Graph(self.rng.integers(2**32), self.opset, self.fresh_name("sub") + "_")
        child.domains = self.domains
        return child

    def graph(self):
        return helper.make_graph(
            self.nodes, self.prefix + "graph", self.inputs, self.outputs, self.initializers
        )

    def model(self):
        standard = helper.make_opsetid("", self.opset)
        return helper.make_model(
            self.graph(),
            opset_imports=[standard, *(helper.make_opsetid(domain, 1) for domain in sorted(self.domains))],
            ir_version=max(4, helper.find_min_ir_version_for([standard])),
        )


def _value_info(name, shape, dtype):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def mlp(widths=(64, 128, 32), seed=0):
    """x[batch, widths[0]] to y[batch, widths[-1]], with ReLU between the MatMuls layer0, layer1..."""
    g = Graph(seed)
    x = g.input("x", ["batch", widths[0]])
    for i in range(len(widths) - 1):
        x = g.linear(g.Relu(x) if i else x, widths[i], widths[i + 1], name=f"layer{i}")
    g.output(x, ["batch", widths[-1]], name="y")
    return g.model()


def encoder(layers=1, width=64, heads=4, seed=0):
    """A transformer encoder, from x[batch, length, width] to y of the same shape."""
    g = Graph(seed)
    shape = ["batch", "length", width]
    x = g.input("x", shape)
    for _ in range(layers):
        x = g.layer_norm(g.Add(g.self_attention(x, width, heads), x), width)
        hidden = g.gelu(g.linear(x, width, 4 * width))
        x = g.layer_norm(g.Add(g.linear(hidden, 4 * width, width), x), width)
    g.output(x, shape, name="y")
    return g.model()


def random_feeds(model, count=48, seed=1, **sizes):
    """Gaussian feeds for a model of floating-point inputs. A named axis not in `sizes` has size 4."""
    rng = np.random.default_rng(seed)
    constants = {tensor.name for tensor in model.graph.initializer}

    def draw(tensor_type):
        shape = [
            dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param, 4)
            for dim in tensor_type.shape.dim
        ]
        return rng.standard_normal(shape).astype(helper.tensor_dtype_to_np_dtype(tensor_type.elem_type))

    inputs = [value for value in model.graph.input if value.name not in constants]
    return [{value.name: draw(value.type.tensor_type) for value in inputs} for _ in range(count)]


def save_model(model, path, external_data=False):
    """With `external_data`, the weights go to PATH.data. `model` itself is left as it is."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if external_data:
        copy = onnx.load_from_string(model.SerializeToString())
        onnx.save(copy, path, save_as_external_data=True, location=path.name + ".data")
    else:
        onnx.save(model, path)
    return path


def save_feeds(feeds, folder):
    """Writes one .npz a feed, which is a folder that `--samples` takes."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for i, feed in enumerate(feeds):
        np.savez(folder / f"{i:04}.npz", **feed)
    return folder


def load_feeds(folder, count=None):
    return [dict(np.load(path)) for path in sorted(Path(folder).glob("*.npz"))[:count]]
