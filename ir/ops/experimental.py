"""The experimental operators of the first releases."""

from .base.marks import retired
from .base.operator import Operator, operator


@operator("ATen Affine ConstantFill Crop DynamicSlice GRUUnit GivenTensorFill ImageScaler")
@operator("ParametricSoftplus Scale ScaledTanh")
class Experimental(Operator):
    removed = retired(10)
