"""The tests of single operators that ship with onnx."""

import functools
import warnings

from onnx.backend.test.loader import load_model_tests


@functools.cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        return tuple(load_model_tests(kind="node"))


def cases_of(kind):
    """Those whose model is one op of this kind."""
    return [case for case in node_cases() if [node.op_type for node in case.model.graph.node] == [kind]]
