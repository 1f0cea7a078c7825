"""The check of `check_n` and `model_check`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from ..ir.errors import Error, warn
from ..ir.graph.module import Module
from ..ir.graph.region import required_inputs
from .arguments import Path, Shapes

if TYPE_CHECKING:
    from ..debug.compare.reference import Reference

FILLS: dict[str, Callable[[Any], Any]] = {
    "ones": np.ones_like,
    "zeros": np.zeros_like,
    "arange": lambda array: np.arange(array.size).reshape(array.shape).astype(array.dtype),
}


@attrs.frozen(kw_only=True)
class Check:
    """`shapes` and `data` may cover only some inputs. The others are generated, in at least `sets` sets."""

    shapes: Shapes
    data: Mapping[str, Any]
    sets: int = 1
    fill: str = "random"
    rtol: float | None = None
    atol: float | None = None
    custom_ops: Path | None = None

    def passes(self, source: Module, result: Module, options: Mapping[str, Any]) -> bool:
        """Whether the outputs agree. A check that cannot be made is an error."""
        verdict = self._prepared(source, options).judge(result)
        if verdict.status == "not checked":
            raise Error(f"the check cannot be made: {verdict.detail}")
        if not verdict:
            warn(f"check {verdict}")
        return bool(verdict)

    def _prepared(self, source: Module, options: Mapping[str, Any]) -> Reference:
        names = options.get("inputs") or [param.name for param in required_inputs(source.graph)]
        if self.data and all(name in self.data for name in names):
            return self._reference(source, options, [self.data])
        shapes = {name: np.shape(array) for name, array in self.data.items()}
        sized = {**options, "input_shapes": {**options["input_shapes"], **self.shapes, **shapes}}
        generated = self._reference(source, sized, None)
        sets = [feeds for feeds, _ in generated.cases]
        if not sets or (len(sets) >= self.sets and self.fill == "random" and not self.data):
            return generated
        if self.fill in FILLS:
            sets = [_mapped(FILLS[self.fill], feeds) for feeds in sets]
        else:
            sets += [_redrawn(sets[0], seed) for seed in range(len(sets), self.sets)]
        return self._reference(source, sized, [{**feeds, **self.data} for feeds in sets])

    def _reference(self, source: Module, options: Mapping[str, Any], data: Any) -> Reference:
        from ..debug.compare.reference import Reference

        return Reference(source.copy(), data, self.rtol, self.atol, options, custom_ops=self.custom_ops)


def _mapped(change: Callable[[Any], Any], feeds: Mapping[str, Any]) -> dict[str, Any]:
    return {name: change(data) if isinstance(data, np.ndarray) else data for name, data in feeds.items()}


def _redrawn(feeds: Mapping[str, Any], seed: int) -> dict[str, Any]:
    """Other floats, from 0 to 1. Integers may be indices or lengths, so those that ran are kept."""
    random = np.random.default_rng(seed)
    return _mapped(lambda a: random.random(a.shape).astype(a.dtype) if a.dtype.kind == "f" else a, feeds)
