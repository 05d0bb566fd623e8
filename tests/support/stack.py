"""Calls the stack_quant kernels on NumPy arrays."""

import ctypes
import itertools

import numpy as np
from onnx import helper
from support.kiln import BUILD

BLOCK = 128

_library = ctypes.CDLL(str(BUILD / "tests" / "libstack_library.so"))
_library.stack_variant_name.argtypes = [ctypes.c_size_t]
_library.stack_variant_name.restype = ctypes.c_char_p
_library.stack_run.argtypes = [ctypes.c_size_t, ctypes.c_void_p, ctypes.c_bool, *[ctypes.c_void_p] * 2]
_names = itertools.takewhile(
    lambda name: name is not None, map(_library.stack_variant_name, itertools.count())
)

# Those that this CPU has, best first.
VARIANTS = {name.decode(): index for index, name in enumerate(_names) if name}


class _Stack(ctypes.Structure):
    _fields_ = [
        ("matrices", ctypes.POINTER(ctypes.c_void_p)),
        ("count", ctypes.c_size_t),
        ("rows", ctypes.c_size_t),
        ("columns", ctypes.c_size_t),
        ("dtype", ctypes.c_int),
        ("power_of_two", ctypes.c_bool),
    ]


def allocate(matrices, transpose):
    """The codes, as uint8, and the scales for an array [N, M, K]."""
    count, rows, columns = (matrices.swapaxes(1, 2) if transpose else matrices).shape
    scales = np.full((count * -(-rows // BLOCK), -(-columns // BLOCK)), np.nan, np.float32)
    return np.full((count * rows, columns), 0xFF, np.uint8), scales


def quantise(variant, matrices, transpose, power_of_two=False, out=None):
    codes, scales = out or allocate(matrices, transpose)
    pointers = (ctypes.c_void_p * len(matrices))(*(matrix.ctypes.data for matrix in matrices))
    dtype = helper.np_dtype_to_tensor_dtype(matrices.dtype)
    stack = _Stack(pointers, *matrices.shape, dtype, power_of_two)
    _library.stack_run(
        VARIANTS[variant], ctypes.byref(stack), transpose, codes.ctypes.data, scales.ctypes.data
    )
    return codes, scales
