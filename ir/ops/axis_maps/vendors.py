"""The axis maps of vendor operators. No rule moves those ops, so only `--batch` uses these maps."""

from __future__ import annotations

from ...graph.op import Op
from ..base.axis_map import AxisMap, by_equation

_ROWS, _SKIP = "n ... -> n ...", "n ..., ~n * * -> n ..., n ..., n ..., n ..."
_MICROSOFT = {
    "BiasGelu FastGelu FusedConv Gelu QuickGelu QLinearSigmoid QLinearLeakyRelu": _ROWS,
    "QLinearAveragePool QLinearGlobalAveragePool MatMulNBits MatMulBnb4": _ROWS,
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": _SKIP,
}
_ML = {
    "ArrayFeatureExtractor Binarizer CategoryMapper Imputer LabelEncoder Normalizer Scaler": _ROWS,
    "LinearRegressor SVMRegressor TreeEnsemble TreeEnsembleRegressor": _ROWS,
    "LinearClassifier SVMClassifier TreeEnsembleClassifier": "n * -> n, n *",
}
_EQUATIONS = {
    f"{domain}::{kind}": equation
    for domain, rows in (("com.microsoft", _MICROSOFT), ("ai.onnx.ml", _ML))
    for kinds, equation in rows.items()
    for kind in kinds.split()
}


def vendor_map(op: Op) -> AxisMap | None:
    """A map in which only the first axis is independent. In a vector, that axis holds the features."""
    equation = _EQUATIONS.get(op.kind)
    if equation is None or (op.operand(0).rank or 0) < 2:
        return None
    has_ranks = all(each.shape is not None for each in (*op.operands, *op.results) if each.name != "")
    return by_equation(op, equation) if has_ranks else None
