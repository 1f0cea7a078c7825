"""Choosing the kernel of an op and calling it, for the interpreter and for constant folding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.graph.attributes import Kind
from ...ir.graph.op import Op, full_name
from ...ir.graph.value import Value
from ...ir.ops.base.kernels import Deferred, Kernel, always, never
from ...ir.ops.base.operator import definition_of
from ...ir.ops.base.refusal import Unsupported, require
from ...ir.types.dtypes import Array
from ..rule import Kernel as UserKernel

# An in-place hint of the first opsets, without effect on the result.
_IGNORED = "consumed_inputs"


class Declined(Unsupported):
    """A refusal that does not indicate a faulty model, so it gets no warning."""


def is_used(value: Value) -> bool:
    return bool(value.uses) or value.kept


def user_entry(op: Op, kernels: Sequence[UserKernel]) -> Kernel | None:
    """The newest of a user's kernels that fits the op. Of equally new ones, the last is taken."""
    kind = full_name(op)
    fitting = [kernel for kernel in reversed(kernels) if kernel.kind == kind and kernel.since <= op.version]
    if not fitting:
        return None
    newest = max(fitting, key=lambda kernel: kernel.since)
    return Kernel(newest.function, always if newest.exact else never)


def builtin_entry(op: Op) -> Kernel | None:
    for entry in definition_of(op.kind).kernels:
        if entry.since <= op.version and entry.accepts(op):
            return entry
    return None


def call(op: Op, entry: Kernel, arrays: Sequence[Any]) -> list[Array]:
    """All that a kernel gives for these operands, computed at once."""
    keywords = keywords_of(op) | ({"outputs": len(op.results)} if entry.counted else {})
    plans = plans_of(entry.function(*arrays, **keywords))
    return [arrays[0].reshape(plan.shape) if plan.compute is None else force(plan) for plan in plans]


def keywords_of(op: Op) -> dict[str, Any]:
    found = {}
    for name, attribute in op.attributes.items():
        require(attribute.reference is None, f"attribute {name} is set by the function's caller")
        if attribute.kind == Kind.TENSOR:
            require(attribute.value.readable, f"the data of attribute {name} is not available")
            found[name] = attribute.value.array()
        elif attribute.kind == Kind.TENSORS:
            found[name] = tuple(tensor.array() for tensor in attribute.value)
        elif name != _IGNORED or op.domain:
            found[name] = attribute.value
    return found


def plans_of(outcome: Any) -> list[Deferred]:
    if isinstance(outcome, Deferred):
        return [outcome]
    if outcome is None:
        raise Declined("the kernel does not handle this case")
    items = outcome if isinstance(outcome, list | tuple) else [outcome]
    return [item if isinstance(item, Deferred) else _done(np.asarray(item)) for item in items]


def _done(array: Array) -> Deferred:
    return Deferred(array.shape, array.dtype, lambda: array, lazy=False)


def force(plan: Deferred) -> Array:
    assert plan.compute is not None
    array = np.asarray(plan.compute(), plan.dtype)
    require(array.shape == plan.shape, "the kernel returned a different shape than it planned")
    return array
