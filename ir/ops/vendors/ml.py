"""The operators of the domain ai.onnx.ml."""

from __future__ import annotations

import functools

from ...dims.expressions import Dim, product, unknown
from ...types.dtypes import DType
from ...types.value_types import TensorType
from ..base.axis_map import AxisMap, by_equation
from ..base.facts import Inferred, known_shape, like
from ..base.operator import Uncounted, operator
from ..base.traits import Trait
from .vendor import BY_ROW, Vendor

_ml = functools.partial(operator, domain="ai.onnx.ml")


@_ml("Binarizer TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor", Trait.STEPS)
@_ml("CategoryMapper Imputer LabelEncoder Normalizer")
class RowByRow(Vendor):
    equation = BY_ROW

    def axis_map(self) -> AxisMap | None:
        is_classifier = self.op.op_type.endswith("Classifier")
        return by_equation(self.op, "n * -> n, n *") if is_classifier else super().axis_map()


@_ml("SVMClassifier SVMRegressor")
class SupportVectors(Uncounted, RowByRow):
    pass


@_ml("LinearClassifier LinearRegressor")
class LinearModel(RowByRow):
    def multiply_adds(self) -> Dim | None:
        coefficients = self.op.attributes.get("coefficients")
        return None if coefficients is None else product([*known_shape(self.x)[:-1], len(coefficients.items)])


@_ml("Scaler")
class Scaler(RowByRow):
    def infer(self) -> Inferred:
        return TensorType(DType.FLOAT, self.op.operands[0].shape)


@_ml("ArrayFeatureExtractor")
class ArrayFeatureExtractor(RowByRow):
    def infer(self) -> Inferred:
        """A vector gives one row, though onnx's own inference says that it gives a vector."""
        x = self.op.operands[0]
        return like(x, (*x.shape[:-1], unknown()) if x.shape and len(x.shape) > 1 else None)
