"""Tensors, stored and derived."""

import numpy as np
import pytest

from onnxlathe.ir import DType, Tensor
from onnxlathe.ir.tensors.tensor import CHUNK


def test_a_tensor_is_a_copy_and_read_only():
    array = np.arange(3, dtype=">i4")
    tensor = Tensor.of(array)
    array[0] = 9
    assert (tensor.dtype, tensor.array().tolist()) == (DType.INT32, [0, 1, 2])
    assert not tensor.array().flags.writeable


@pytest.mark.parametrize("shape", [(700, 1999), (3, 400_001), (1_100_000, 2), (64, 129, 40)])
@pytest.mark.parametrize("dtype", [DType.FLOAT, DType.INT4])
def test_chunks_of_a_transposed_tensor(shape, dtype):
    array = np.random.default_rng(0).integers(-8, 8, shape, np.int8).astype(dtype.numpy)
    tensor = Tensor.derived(dtype, shape[::-1], np.transpose, [Tensor.of(array)])
    chunks = [bytes(chunk) for chunk in tensor.chunks()]
    assert b"".join(chunks) == Tensor.of(array.T).storage
    assert {len(chunk) for chunk in chunks[:-1]} <= {CHUNK}


def test_a_long_chain_of_recipes():
    tensor = Tensor.of(np.zeros(2000, np.float32))
    for _ in range(3000):
        tensor = Tensor.derived(DType.FLOAT, (2000,), np.maximum, [tensor, tensor])
    assert not tensor.reshaped((2, 1000)).array().any()
