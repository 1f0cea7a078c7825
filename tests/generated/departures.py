"""Where onnxruntime is no judge: it departs from the specification, or that leaves the result open."""

import ml_dtypes
import numpy as np
from onnx import helper

from onnxlathe.testing import nodes


def _differ_beside(arrays, axis):
    return len({tuple(np.delete(each.shape, axis)) for each in arrays if -each.ndim <= axis < each.ndim}) > 1


def near_a_tie(array):
    return (np.abs(array % 1 - 0.5) < 1e-3).any()


def _is_undefined_cast(x, dtype):
    """A float that the integer type cannot hold is undefined, and so is its rounding to four bits."""
    if "float" not in x.dtype.name or "int" not in dtype.name:
        return False
    wide, limits = x.astype(np.float64), ml_dtypes.iinfo(dtype)
    fits = (limits.min <= wide) & (wide <= limits.max) & (wide < 2.0**63)
    return not fits.all() or (limits.bits == 4 and (wide % 1).any())


def departs(kind, attributes, *operands):
    x = operands[0] if operands else None
    if kind.startswith(("Reduce", "Arg")):
        return not x.size  # it keeps or drops other axes than the specification says
    if kind == "Scan":
        # It fails on no trips, and crashes on moving an axis of an empty tensor.
        return not all(each.size for each in operands[-attributes["num_scan_inputs"] :])
    if kind == "TopK":
        return not (attributes["k"] if "k" in attributes else operands[1].all())  # it takes a k of zero
    if kind == "Loop":
        # The scan outputs of no trips take their shape from declarations.
        has_rows = len(attributes["body"].output) > len(operands) - 1
        return has_rows and any(each is not None and each.item() <= 0 for each in operands[:2])
    if kind in ("Div", "Mod") and x.dtype.kind != "f":
        return not operands[1].all()  # undefined
    if kind == "Cast":
        return _is_undefined_cast(x, helper.tensor_dtype_to_np_dtype(attributes["to"]))
    if kind == "QuantizeLinear":
        return np.isnan(x).any()  # undefined
    if kind == "DynamicQuantizeLinear":
        return not x.any() or not np.isfinite(x).all()  # the scale is undefined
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


def rounds_when_raised(model, target):
    """Whether onnxruntime averages otherwise at the opset `target`: from 19 on it has another kernel."""
    source = next(each.version for each in model.opset_import if not each.domain)
    counts_padding = (
        node.op_type == "AveragePool" and any(a.name == "count_include_pad" and a.i for a in node.attribute)
        for body in [model.graph, *model.functions]
        for node in nodes(body)
    )
    return source < 19 <= target and any(counts_padding)
