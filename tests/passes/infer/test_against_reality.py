"""Inferred facts hold in onnxruntime: on onnx's node tests and, if it is at hand, on the corpus."""

import logging
import os
from pathlib import Path

import harness
import numpy as np
import onnx
import pytest
from node_cases import node_cases
from reality import false_facts

CORPUS = sorted(Path(os.environ.get("ONNXLATHE_CORPUS", "no corpus")).glob("*/model.onnx"))


def _runs(model, feeds):
    try:
        harness.run(model, feeds)
    except Exception:
        return False  # onnxruntime has no kernel for it
    return True


def _runnable_cases():
    for case in node_cases():
        inputs = case.data_sets[0][0]
        if not all(isinstance(item, np.ndarray | np.generic) for item in inputs):
            continue
        feeds = {
            info.name: np.asarray(item) for info, item in zip(case.model.graph.input, inputs, strict=True)
        }
        if _runs(case.model, feeds):
            yield case.name, case.model, feeds


def _with_named_sizes(model, feeds):
    """Integer inputs become constants, and each size of the others a name, equal for equal sizes."""
    changed, free = onnx.ModelProto(), {}
    changed.CopyFrom(model)
    changed.ir_version = max(changed.ir_version, 4)
    del changed.graph.input[:]
    for info in model.graph.input:
        array = feeds[info.name]
        if array.dtype == np.int64 or array.ndim == 0:
            changed.graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
        else:
            names = [f"n{size}" for size in array.shape]
            changed.graph.input.append(
                onnx.helper.make_tensor_value_info(info.name, info.type.tensor_type.elem_type, names)
            )
            free[info.name] = array
    return changed, free


def test_node_tests(caplog):
    caplog.set_level(logging.DEBUG, "onnxlathe")
    wrong, count = {}, 0
    for name, model, feeds in _runnable_cases():
        count += 1
        symbolic, free = _with_named_sizes(model, feeds)
        variants = [free] if _runs(symbolic, free) else []  # some ops are built from static shapes
        # Other kernels of onnxruntime trust their sizes, and may crash on ones that do not fit.
        if variants and all(node.op_type in _CHECKED for node in model.graph.node):
            for size in {size for array in free.values() for size in array.shape[:1]}:
                for other in (0, 1, size + 2):
                    variants.append(
                        {
                            k: np.resize(a, [other if n == size else n for n in a.shape])
                            for k, a in free.items()
                        }
                    )
        if found := false_facts(model, [feeds]) + false_facts(symbolic, variants, skip_rejected=True):
            wrong[name] = found[0]
    assert wrong == {}
    assert count > 1000
    assert "malformed" not in caplog.text


_CHECKED = set(
    """Add And Cast Concat Constant ConstantOfShape Conv ConvTranspose Div Equal Exp Expand Flatten Gather
       Gemm
    Greater Identity LayerNormalization Less MatMul Max Min Mul Neg NonZero Not Pow Range Reciprocal Relu
    Reshape Shape
    Size Slice Softmax Split Sqrt Squeeze Sub Tile Transpose Unsqueeze Where""".split()
)


@pytest.mark.parametrize("path", CORPUS, ids=lambda path: path.parent.name)
def test_corpus(path):
    model = onnx.load(path)
    given = [dict(np.load(file)) for file in sorted(path.parent.glob("feeds*.npz"))]
    dynamic = {
        info.name: [axis for axis, dim in enumerate(info.type.tensor_type.shape.dim) if dim.dim_value <= 0]
        for info in model.graph.input
    }
    # An empty batch makes onnxruntime's LSTM abort the process.
    sizes = (1,) if "LSTM" in harness.op_types(model) else (0, 1)
    smaller = []
    for which in (slice(0, 1), slice(1, None), slice(None)):
        for size in sizes:
            cuts = {
                name: tuple(
                    slice(size if axis in axes[which] else None) for axis in range(given[0][name].ndim)
                )
                for name, axes in dynamic.items()
            }
            smaller.append({name: np.asarray(array[cuts[name]]) for name, array in given[0].items()})
    assert (
        false_facts(model, given[:1]) + false_facts(model, [*given[1:], *smaller], skip_rejected=True) == []
    )
