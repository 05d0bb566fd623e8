"""Samples in every format, for the inputs of samples_fuzz.c."""

import base64
import io
import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def samples():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    feed = {"x": x.reshape(2, 1, 1, 3), "ids": np.ones((2, 1, 1), np.int32), "flag": np.array([True, False])}
    yield "good-npy", saved(np.save, x)
    yield "good-fortran", saved(np.save, np.asfortranarray(x.astype(">f8")))
    yield "good-version-2", saved(np.lib.format.write_array, x.astype(np.int16), version=(2, 0))
    yield "good-npz", saved(np.savez, **feed, labels=np.arange(2), names=np.array(["a", "b"]))
    yield "good-compressed", saved(np.savez_compressed, x=x)
    array = {"array": base64.b64encode(saved(np.save, x)).decode(), "polygraphy_class": "ndarray"}
    yield "good-polygraphy", json.dumps([{"x": array}] * 2).encode()
    yield "good-raw-tensor", numpy_helper.from_array(x, "x").SerializeToString()
    for dtype in (TensorProto.FLOAT, TensorProto.INT8, TensorProto.DOUBLE):
        values = x.astype(helper.tensor_dtype_to_np_dtype(dtype))
        yield f"good-list-{dtype}", helper.make_tensor("", dtype, x.shape, values).SerializeToString()
    yield "good-sequence", numpy_helper.from_list([x[0], x[1]], "x").SerializeToString()
    yield "pickle", saved(np.save, np.array([None]))
    yield "cut", saved(np.savez, x=x)[:-30]
