"""Where onnxruntime is no judge: it departs from the specification, or that leaves the result open."""

import numpy as np
from onnx import helper


def _differ_beside(arrays, axis):
    return len({tuple(np.delete(each.shape, axis)) for each in arrays if -each.ndim <= axis < each.ndim}) > 1


def departs(kind, attributes, *operands):
    x = operands[0] if operands else None
    if kind.startswith(("Reduce", "Arg")):
        return not x.size  # it keeps or drops other axes than the specification says
    if kind == "Scan":
        # It has no shape for the results of no trips, and crashes on moving an axis of an empty tensor.
        return not operands[-1].size
    if kind == "TopK":
        return not operands[1].all()  # it takes a k of zero
    if kind == "Loop":
        # The scan outputs of no trips take their shape from declarations.
        has_rows = len(attributes["body"].output) > len(operands) - 1
        return has_rows and any(each is not None and each.item() <= 0 for each in operands[:2])
    if kind in ("Div", "Mod") and x.dtype.kind != "f":
        return not operands[1].all()  # undefined
    if kind == "Cast" and x.dtype.kind == "f":
        dtype, wide = helper.tensor_dtype_to_np_dtype(attributes["to"]), x.astype(np.float64)
        # A float that the integer type cannot hold is undefined.
        return dtype.kind in "iu" and not ((np.iinfo(dtype).min <= wide) & (wide < np.iinfo(dtype).max)).all()
    if kind in ("AveragePool", "MaxPool") and x.ndim == len(attributes["kernel_shape"]) + 2:
        # Where no window fits, it rounds their number up to one.
        padding = np.reshape(attributes.get("pads", [0, 0]), (2, -1)).sum(0)
        return (x.shape[2:] + padding < attributes["kernel_shape"]).any()
    if kind == "ConcatFromSequence" and attributes["new_axis"]:
        return len({each.shape for each in x}) > 1  # as for Concat
    if kind.startswith("Concat"):
        # It does not compare the other sizes of an empty operand.
        return _differ_beside(operands if kind == "Concat" else x, attributes["axis"])
    return False
