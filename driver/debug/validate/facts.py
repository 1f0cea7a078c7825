"""Checking the inferred types, shapes and contents against a run, since rewrites rely on them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.dims.expressions import Atom, Dim, Expr, Symbol
from ...ir.graph.module import Module
from ...ir.graph.printer import Printer
from ...ir.graph.value import Value
from ...ir.types.dtypes import dtype_of
from ...passes.inputs.sizes import number_of
from ...passes.inputs.values import NoInputs
from ...passes.interpret.interpreter import CannotRun
from ...passes.rule import Kernel
from ..compare.agreement import is_identical
from ..inputs.generator import Generator
from ..runtime.mixed import Mixed
from ..runtime.runner import Feeds, Libraries, RunError
from .judge import Runnable, Unchecked


class _Witness(Mixed):
    """A fact may assume that the model runs, so a contradiction counts only once the run has ended."""

    def attempt(self, feeds: Feeds, seconds: float | None = None) -> Feeds:
        self._numbers: dict[Atom, Dim] = {}
        # Many values share their dimensions, and those deep in a model are long expressions.
        self._number_of = functools.cache(lambda dim: number_of(dim, self._numbers))
        self.contradiction: tuple[Value, str] | None = None
        try:
            self.run(feeds)
        except CannotRun as failure:
            raise RunError(str(failure)) from None
        if self.contradiction is not None:  # our kernels take some operands that onnxruntime does not
            with contextlib.ExitStack() as stack:
                whole = Runnable(self.module, self.kernels, self._custom_ops, stack, is_large=True)
                (outcome,) = whole.run_all([feeds])
            if isinstance(outcome, RunError):
                raise outcome
        return {}

    def bound(self, value: Value, data: Any) -> None:
        if (
            self.contradiction is None
            and isinstance(data, np.ndarray)
            and (found := self._found(value, data))
        ):
            self.contradiction = value, found

    def _found(self, value: Value, data: np.ndarray) -> str | None:
        """What the run has in place of what was inferred, if they differ."""
        dtype = dtype_of(data.dtype)
        if (value.dtype and value.dtype != dtype) or not self._agree(value, value.shape, data.shape):
            return f"is {dtype.short}{list(data.shape)}"
        if value.contents is not None and not self._agree(value, value.contents, data.ravel().tolist()):
            return f"holds {data.ravel().tolist()}, not {list(value.contents)}"
        if value.fill is not None and not is_identical(np.full(data.shape, value.fill, data.dtype), data):
            return f"is not filled with {value.fill}"
        return None

    def _agree(self, value: Value, dims: Sequence[Dim] | None, numbers: Sequence[int]) -> bool:
        """A symbol takes its number where it first appears, and again in each iteration of its loop."""
        if dims is None or len(dims) != len(numbers):
            return dims is None
        for dim, number in zip(dims, numbers, strict=True):
            symbol = dim.atom if isinstance(dim, Expr) else None
            if isinstance(symbol, Symbol) and symbol.origin and symbol.origin[0] is value:
                self._numbers[symbol] = number = int(number)
                self._number_of.cache_clear()
                if not symbol.low <= number <= symbol.high:
                    return False
        return all(self._number_of(dim) in (None, n) for dim, n in zip(dims, numbers, strict=True))


def false_fact(module: Module, kernels: Sequence[Kernel], custom_ops: Libraries) -> tuple[str, Feeds] | None:
    """The first fact that a run on small inputs contradicts, with those inputs. It may raise `Unchecked`."""
    witness = _Witness(module, kernels, custom_ops)
    try:
        feeds, _ = Generator(module, witness.attempt).first_case()
    except NoInputs:
        raise Unchecked(
            "the model runs on no generated inputs, so its inferred facts were not checked"
        ) from None
    if witness.contradiction is None:
        return None
    value, found = witness.contradiction
    return f"{value.label} was inferred as {Printer().type(value.type)}, but {found}", feeds
