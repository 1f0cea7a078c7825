"""Dropout and the operators that draw random numbers."""

from __future__ import annotations

import numpy as np

from ..graph.value import ABSENT
from ..types.dtypes import Array, DType
from ..types.value_types import TensorType
from .base.conversion import Earlier, Editor, Steps
from .base.facts import Inferred, like
from .base.kernels import Deferred, always
from .base.marks import lowers_from, raises_to
from .base.operator import Operator, kernel, operator
from .base.refusal import require
from .base.traits import Trait
from .creation import ShapedLike

operator("Multinomial RandomNormal RandomUniform", Trait.RANDOM)(Operator)
operator("RandomNormalLike RandomUniformLike", Trait.RANDOM | Trait.ROUNDS_FREELY)(ShapedLike)
operator("Bernoulli", Trait.RANDOM)(ShapedLike)


class Trainable(Operator):
    """An operator that computes something else in training, and then has more results."""

    def uses_results_from(self, position: int) -> bool:
        return any(result.uses or result.kept for result in self.op.results[position:])

    @raises_to(7)
    def no_test_flag(self, edit: Editor) -> Steps:
        require(edit.literal("is_test"), "it is in training mode")
        yield
        edit.update(is_test=None)


@operator("Dropout", Trait.RANDOM)
class Dropout(Trainable):
    @property
    def is_deterministic(self) -> bool:
        """It is outside training. Before opset 7 that takes `is_test`; since 12 an operand decides."""
        if self.op.version < 7:
            return bool(self.op.attr("is_test", 0))
        return self.op.operand(2) is ABSENT or self.op.operand(2).elements() == (0,)

    @property
    def is_irregular(self) -> bool:
        return any(x.rank for x in self.op.operands[1:])

    def infer(self) -> Inferred:
        x = self.op.operands[0]
        return [like(x, x.shape), TensorType(DType.BOOL if self.op.version >= 10 else x.dtype, x.shape)]

    @raises_to(10)
    @raises_to(12)
    def no_mask(self, edit: Editor) -> Steps:
        """The mask changed its type and then its contents. Outside training, the ratio has no effect."""
        require(not self.uses_results_from(1), "its mask is used")
        yield
        self.op.raw_set_results(self.op.results[:1])
        edit.update(ratio=None)

    @lowers_from(12)
    def outside_training(self, form: Earlier) -> None:
        require(self.is_deterministic, "in training mode")
        require(not any(mask.uses for mask in form.results[1:]), "with a defined mask")
        form.take(1)
        form.update(seed=None)

    @lowers_from(10)
    def without_mask(self, form: Earlier) -> None:
        require(not self.uses_results_from(1), "with a mask of booleans")
        del form.results[1:]


@kernel("Dropout", exact=always, data=1)
def dropout(x: Array, *_: Array | None, ratio: float = 0.5, is_test: int = 0, seed: int = 0) -> Deferred:
    """Only inference mode gets here. The mask is not computed, since runtimes disagree on it."""
    return Deferred(x.shape, x.dtype, None)


@kernel("Dropout", since=12, exact=always, data=1)
def dropout_with_mask(x: Array, *_: Array | None, seed: int = 0) -> list[Deferred]:
    mask = np.broadcast_to(True, x.shape)
    return [dropout(x), Deferred(x.shape, mask.dtype, lambda: mask, piece=lambda *_: np.array(True))]
