"""Compare inferred facts with the tensors that onnxruntime really computes."""

import harness
import numpy as np
import onnx

import onnxlathe
from onnxlathe.ir.dims.expressions import Symbol, substitute


def false_facts(model, feed_sets, skip_rejected=False):
    """Every inferred type, size and element of the main graph that some run contradicts."""
    graph = onnxlathe.infer(onnxlathe.lower(model)).graph
    results = [value for op in graph.ops for value in op.results if value.name and value.dtype]
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    del exposed.graph.output[:], exposed.graph.value_info[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in results)
    if not results or not feed_sets:
        return []
    session, found = harness.session(exposed), []
    for feeds in feed_sets:
        try:
            arrays = session.run(None, feeds)
        except Exception:
            if not skip_rejected:
                raise
            continue
        given = [(param, feeds[param.name]) for param in graph.params if param.dtype and param.name in feeds]
        found += contradictions([*given, *zip(results, arrays, strict=True)])
    return found


def contradictions(pairs):
    claims = []
    for value, array in pairs:
        array = np.asarray(array)
        if value.dtype.numpy != array.dtype and value.dtype.bits > 8:
            yield f"{value.name} is {array.dtype}, not {value.dtype.short}"
        if value.rank not in (None, array.ndim):
            yield f"{value.name} has rank {array.ndim}, not {value.rank}"
            continue
        claims += [(value, dim, size) for dim, size in zip(value.shape or (), array.shape, strict=False)]
        if value.contents is not None:
            claims += [(value, dim, int(item)) for dim, item in zip(value.contents, array.flat, strict=True)]
        if value.fill is not None and not np.array_equal(
            array, np.full_like(array, value.fill), equal_nan=True
        ):
            yield f"{value.name} is not filled with {value.fill}"
    numbers = {}
    for value, dim, actual in claims:
        if not isinstance(dim, int) and isinstance(dim.atom, Symbol):
            numbers.setdefault(dim.atom, actual)
            if not dim.atom.low <= actual <= dim.atom.high:
                yield f"{value.name}: {actual} is outside the bounds of {dim}"
    for value, dim, actual in claims:
        if isinstance(claimed := substitute(dim, numbers), int) and claimed != actual:
            yield f"{value.name}: {dim} is {claimed}, but really {actual}"
