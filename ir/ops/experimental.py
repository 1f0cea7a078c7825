"""The experimental operators of the first releases."""

from .base.conversion import Editor, Steps, retired
from .base.marks import raises_to
from .base.operator import Operator, operator


@operator("ATen Affine ConstantFill Crop DynamicSlice GRUUnit GivenTensorFill ImageScaler")
@operator("ParametricSoftplus Scale ScaledTanh")
class Experimental(Operator):
    @raises_to(10)
    def removed(self, edit: Editor) -> Steps:
        return retired(self.op)
