"""The harness judges by the comparison of `--check`, with tolerances of its own."""

import ml_dtypes
import numpy as np
import pytest

from onnxlathe.testing import assert_same

LARGE = [1000.0] * 20


@pytest.mark.parametrize(
    ("want", "got"),
    [
        (np.float32([1, 0, np.nan, np.inf]), np.float32([1.00005, -9e-6, np.nan, np.inf])),
        (np.float16([1, 0]), np.float16([1.005, 9e-4])),
        ([np.int64([1]), [np.float64([0])], None], [np.int64([1]), [np.float64([-0.0])], None]),
    ],
)
def test_what_agrees_unless_exact(want, got):
    assert_same(want, got)
    assert_same(want, want, exact=True)
    with pytest.raises(AssertionError):
        assert_same(want, got, exact=True)


@pytest.mark.parametrize(
    ("want", "got"),
    [
        (np.float32([0, *LARGE]), np.float32([2e-5, *LARGE])),
        (np.float64([1]), np.float64([1.0002])),
        (np.float16([0]), np.float16([2e-3])),
        (np.float32([np.inf]), np.float32([np.nan])),
        (np.float32([np.inf]), np.float32([-np.inf])),
        (np.float32([1]), np.float64([1])),
        (np.zeros((0, 2)), np.zeros((2, 0))),
        (np.int64([2**60]), np.int64([2**60 + 1])),
        (np.array([1], ml_dtypes.bfloat16), np.array([1 + 2**-7], ml_dtypes.bfloat16)),
        (np.complex64([1]), np.complex64([1.00001])),
        (np.array(["a"], object), np.array(["b"], object)),
        ([{1: 0.5}], [{1: 0.500001}]),
        ([np.float32([1])], []),
        (None, np.float32([])),
    ],
)
def test_what_differs(want, got):
    with pytest.raises(AssertionError):
        assert_same(want, got)
