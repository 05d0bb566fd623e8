"""One fused node of any variant: as a model, on its scalar reference, and on the CPU provider."""

import ctypes
import functools

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support import kiln

CONSTANTS = {"weight", "weight_scale", "smooth", "bias", "gain"}


class _Tensor(ctypes.Structure):
    _fields_ = [
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("dims", ctypes.c_int64 * 32),
        ("data", ctypes.c_void_p),
    ]


class Error(ctypes.Structure):
    _fields_ = [("status", ctypes.c_int), ("message", ctypes.c_char * 1024)]


@functools.cache
def _ops():
    library = ctypes.CDLL(str(kiln.BUILD / "tests" / "libops_library.so"))
    library.ops_create.restype = ctypes.POINTER(ctypes.c_char)
    library.ops_set.restype = library.ops_write.restype = library.ops_cpu_runs.restype = ctypes.c_bool
    return library


def kernel_calls(family=None):
    count = ctypes.CDLL(str(kiln.CPU_PROVIDER)).kiln_provider_calls
    count.restype = ctypes.c_uint64
    return count(family and family.encode())


def provider_declines(family):
    declines = ctypes.CDLL(str(kiln.CPU_PROVIDER)).kiln_provider_declines
    declines.restype = ctypes.c_bool
    return declines(family.encode())


def fingerprint(function):
    value = 0xCBF29CE484222325
    for byte in function.SerializeToString():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return f"{value:016x}"


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def function_of(op_type, **fields):
    """The function of the variant that has those fields."""
    spec = _ops().ops_create(op_type.encode())
    for name, value in fields.items():
        assert _ops().ops_set(spec, name.encode(), str(value).encode()), name
    text = ctypes.create_string_buffer(1 << 16)
    assert _ops().ops_write(spec, op_type.encode(), text, ctypes.c_size_t(len(text)))
    return onnx.parser.parse_function(text.value.decode())


class Fused:
    """`inputs` maps slots' names to arrays. The has_ fields follow from it; others are keywords."""

    def __init__(self, family, inputs, **fields):
        self.family, self.inputs, self.op_type = family, inputs, f"{family}_1"
        self.spec = _ops().ops_create(self.op_type.encode())
        has_dtype = _ops().ops_set(self.spec, b"dtype", str(onnx.TensorProto.FLOAT).encode())
        self.fields = ({"dtype": onnx.TensorProto.FLOAT} if has_dtype else {}) | fields
        for name, value in self.fields.items():
            assert _ops().ops_set(self.spec, name.encode(), str(value).encode()), name
        for name in inputs:
            if _ops().ops_set(self.spec, f"has_{name}".encode(), b"1"):
                self.fields[f"has_{name}"] = 1
        text = ctypes.create_string_buffer(1 << 16)
        assert _ops().ops_write(self.spec, self.op_type.encode(), text, ctypes.c_size_t(len(text)))
        self.function = onnx.parser.parse_function(text.value.decode())
        self.feed = {name: value for name, value in inputs.items() if name not in CONSTANTS}

    @property
    def cpu_runs(self):
        return _ops().ops_cpu_runs(self.spec)

    def model(self):
        """Its inputs and outputs have no declared shapes."""
        slots = [name if name in self.inputs else "" for name in self.function.input]
        node = helper.make_node(
            self.op_type, slots, self.function.output, domain="ai.kiln", body=fingerprint(self.function)
        )
        node.attribute.extend(helper.make_attribute(*field) for field in self.fields.items())
        real = onnx.TensorProto.FLOAT
        types = self.fields.get("dtype", real), self.fields.get("quantised_dtype"), real
        graph = helper.make_graph(
            [node],
            "graph",
            [helper.make_tensor_value_info(k, onnx_type(v.dtype), None) for k, v in self.feed.items()],
            [helper.make_tensor_value_info(k, t, None) for k, t in zip(node.output, types, strict=False)],
            [numpy_helper.from_array(v, k) for k, v in self.inputs.items() if k in CONSTANTS],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.kiln", 1)]
        return helper.make_model(graph, opset_imports=opsets, functions=[self.function], ir_version=10)

    def on_body(self):
        return kiln.stock_session(self.model()).run(None, self.feed)

    def on_provider(self, options=None):
        """Fails unless the kernel ran."""
        session = kiln.provider_session(self.model(), options)
        before = kernel_calls(self.family)
        outputs = session.run(None, self.feed)
        assert kernel_calls(self.family) == before + 1
        return outputs

    def on_reference(self):
        inputs, outputs, error = (_Tensor * 8)(), (_Tensor * 3)(), Error()
        for tensor, name in zip(inputs, self.function.input, strict=False):
            if (array := self.inputs.get(name)) is not None:
                assert array.flags.c_contiguous
                tensor.dtype, tensor.rank, tensor.data = onnx_type(array.dtype), array.ndim, array.ctypes.data
                tensor.dims[: array.ndim] = array.shape
        if _ops().ops_resolve(self.spec, inputs, outputs, ctypes.byref(error)):
            raise ValueError(error.message.decode())
        arrays = []
        for tensor in outputs[: len(self.function.output)]:
            arrays.append(np.empty(tensor.dims[: tensor.rank], helper.tensor_dtype_to_np_dtype(tensor.dtype)))
            tensor.data = arrays[-1].ctypes.data
        _ops().ops_reference(self.spec, inputs, outputs)
        return arrays
