"""Computing one op without regions from the data of its operands."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...ir.errors import Error
from ...ir.graph.attributes import Attribute
from ...ir.graph.copier import Cloner
from ...ir.graph.op import Op, is_opaque
from ...ir.graph.value import ABSENT, Value
from ...ir.ops.base.facts import Facts
from ...ir.ops.base.kernels import Kernel, always
from ...ir.ops.base.operator import definition_of, operator_of
from ...ir.ops.base.refusal import Refusal, Unspecified, Unsupported, known, require
from ...ir.tensors.tensor import Tensor
from ...ir.types.value_types import TensorType
from ..rule import Kernel as UserKernel
from .calls import builtin_entry, call, is_used, keywords_of, user_entry
from .containers import CONTAINER_OPS
from .data import dense
from .reference import ALLOWED, evaluated, require_listed_form


class CannotRun(Error):
    """A feed does not fit the model, or an op cannot be computed from its operands."""


class NoKernel(CannotRun):
    """There is no kernel for an op, or for this form of it."""


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turn any failure into one line that names its place. A malformed op fails in many ways."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Error:
        raise
    except Unsupported as refusal:
        raise NoKernel(f"there is no kernel for {what}: {refusal}") from refusal
    except Exception as failure:
        raise CannotRun(f"cannot run {what}: {str(failure) or repr(failure)}") from failure


def stand_in(
    op: Op, tensors: Sequence[Tensor | None] = (), arguments: Mapping[str, Attribute] | None = None
) -> Op:
    """A copy outside of any module, which reads these constants and has the caller's attributes."""
    values = {v: Value(v.name, v.type) for v in op.operands if v is not ABSENT}
    copy = Cloner(values, "", arguments).op(op)
    if tensors:
        copy.raw_set_operands(
            [Value(None, TensorType(t.dtype, t.shape), tensor=t) if t else ABSENT for t in tensors]
        )
    for result, twin in zip(op.results, copy.results, strict=True):
        twin.kept = is_used(result)
    return copy


def compute(op: Op, operands: list[Any], kernels: Sequence[UserKernel]) -> list[Any]:
    """One item for each result, except for unused last results that the kernel does not give."""
    with blaming(op.label):
        try:
            results = _results(op, operands, user_entry(op, kernels))
        except Unspecified as refusal:
            results = refusal.usual
        if any(map(is_used, op.results[len(results) :])):
            raise Unsupported(f"only {len(results)} of its results can be computed")
        return results[: len(op.results)]


def _results(op: Op, operands: list[Any], own: Kernel | None) -> list[Any]:
    if own is not None:
        return call(op, own, list(map(_read_only, operands)))
    if op.regions or is_opaque(op):
        raise Unsupported("its meaning is not known")
    if op.kind == "Constant":
        return [_constant(op)]
    if op.kind in CONTAINER_OPS:
        return [CONTAINER_OPS[op.kind](*operands, **keywords_of(op))]
    if op.kind == "Dropout" and not operator_of(on_constants(op, operands)).is_deterministic:
        raise Unsupported("it is in training mode")
    # The choice of a kernel may depend on the operands' types, which the op itself need not know.
    asks_types = any(entry.accepts is not always for entry in definition_of(op.kind).kernels)
    entry = builtin_entry(on_constants(op, operands) if asks_types else op)
    return _by_reference(op, operands) if entry is None else call(op, entry, operands)


def _read_only(operand: Any) -> Any:
    return np.broadcast_to(operand, operand.shape) if isinstance(operand, np.ndarray) else operand


def on_constants(op: Op, operands: list[Any]) -> Op:
    return stand_in(op, [None if operand is None else Tensor.of(operand) for operand in operands])


def _constant(op: Op) -> Any:
    facts = operator_of(op).infer()
    return (
        known(facts.tensor, "its data").array()
        if isinstance(facts, Facts)
        else dense(op.attr("sparse_value"))
    )


def _by_reference(op: Op, operands: list[Any]) -> list[Any]:
    """The evaluator's errors do not tell a faulty operand from a form that it lacks."""
    try:
        require(op.domain in ("", "ai.onnx.ml"), "give it one with `onnxlathe.kernel`")
        require(op.kind != "ai.onnx.ml::ZipMap", "maps are not supported")
        op, allowed = on_constants(op, operands), ALLOWED.get(op.kind)
        if allowed is not None:
            require_listed_form(op, allowed)
        return evaluated(op, allowed)
    except Exception as failure:
        reason = failure if isinstance(failure, Refusal) else f"onnx's reference evaluator raised {failure!r}"
        raise Unsupported(str(reason)) from failure
