"""Inputs for testing a rule, with the sizes at which rules go wrong. No model is run to find them."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from ...ir.errors import OptionError
from ..runtime.runner import Feeds

_SIZES = (2, 3, 1, 0)
TRIALS = 1 + len(_SIZES)


def make_feeds(model: onnx.ModelProto, trial: int) -> Feeds:
    """Random inputs. Over five trials each dynamic dimension takes 0, 1, 2 and 3, and booleans alternate."""
    random, feeds = np.random.default_rng(trial), {}
    sizes: dict[object, int] = {}
    names = {dim.dim_param for info in model.graph.input for dim in info.type.tensor_type.shape.dim} - {""}
    defaults = {tensor.name for tensor in model.graph.initializer}

    def size(dim: onnx.TensorShapeProto.Dimension) -> int:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        terms = [term.strip() for term in dim.dim_param.split("+")]
        return sum(map(drawn, terms)) if names.issuperset(terms) else drawn(dim.dim_param or object())

    def drawn(name: object) -> int:
        return sizes.setdefault(name, _SIZES[(trial - len(sizes)) % len(_SIZES)] if trial else 2 + len(sizes))

    for info in (info for info in model.graph.input if info.name not in defaults):
        tensor = info.type.tensor_type
        if not tensor.elem_type:
            raise OptionError(f"input '{info.name}' is not a tensor, so none is generated; give `feeds`")
        shape = [size(dim) for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        data: Any
        if dtype.kind == "b":
            data = random.random(shape) < 0.5 if shape else trial % 2
        else:
            data = random.integers(0, 4, shape) if dtype.kind in "iu" else random.standard_normal(shape)
        feeds[info.name] = np.array(data, dtype)
    return feeds
