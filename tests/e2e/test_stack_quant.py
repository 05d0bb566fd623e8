"""Every variant of the stack kernels gives the bits that the formula gives in NumPy and ml_dtypes."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support import stack


def by_formula(matrices, transpose, power_of_two):
    x = (matrices.swapaxes(1, 2) if transpose else matrices).astype(np.float32)
    codes, scales = np.empty(x.shape, ml_dtypes.float8_e4m3fn), []
    for n, top, left in itertools.product(range(len(x)), *(range(0, size, 128) for size in x.shape[1:])):
        block = np.s_[n, top : top + 128, left : left + 128]
        absmax = np.abs(x[block]).max()
        gain = np.float32(448) / absmax if absmax else np.float32(1)
        if power_of_two:
            gain = np.float32(2.0 ** (np.frexp(gain)[1] - 1))
        codes[block] = x[block] * gain
        scales.append(np.float32(1) / gain)
    return codes.view(np.uint8).reshape(-1, x.shape[2]), np.reshape(scales, (-1, -(-x.shape[2] // 128)))


@pytest.mark.parametrize("shape", [(2, 256, 128), (3, 130, 261), (1, 7, 1)], ids=str)
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32])
@pytest.mark.parametrize("variant", stack.VARIANTS)
def test_codes_and_scales_are_exact(variant, dtype, shape):
    rng = np.random.default_rng(0)
    matrices = (rng.standard_normal(shape) * 2.0 ** rng.integers(-18, 6, shape)).astype(dtype)
    matrices[1:2, :128, :128] = 0
    for transpose, power_of_two in itertools.product([False, True], repeat=2):
        got = stack.quantise(variant, matrices, transpose, power_of_two)
        for each, want in zip(got, by_formula(matrices, transpose, power_of_two), strict=True):
            np.testing.assert_array_equal(each, want, strict=True)
