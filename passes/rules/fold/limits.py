"""What folding may cost in memory and time, whatever the size budget allows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ....ir.graph.op import Op
from ....ir.ops.base.refusal import require
from ....ir.tensors import windows
from ....ir.tensors.recipe import Recipe
from ....ir.tensors.tensor import SMALL, Tensor
from ...rewrite.rewriter import Rewriter

# A result that is too large for the file is still known to later folds up to this size.
MAX_INTERMEDIATE_BYTES = 64 << 20
# One fold may exceed its operands by this much, however large the size threshold is.
MAX_GROWTH_BYTES = 1 << 30
# The operands of one fold are in memory together. They may exceed the model's own size by this much.
MAX_OPERAND_BYTES = 256 << 20
# The limit on results that are computed eagerly and held, beyond the size of the model's own weights.
MAX_HELD_BYTES = 256 << 20
# The limits on multiplications in one fold, and on multiplications plus bytes read in a whole run.
MAX_WORK = 1 << 31
MAX_TOTAL_WORK = 1 << 34
# onnx's reference evaluator loops in Python, so it gets far less: elements, and inner steps.
MAX_REFERENCE_ELEMENTS = 1 << 18
MAX_REFERENCE_WORK = 1 << 22
# A run may read the model's own weights this many times, on top of MAX_TOTAL_WORK.
_READS = 16
# A tensor is worth copying into memory once this many parts, each that many times smaller, are cut from it.
MANY_PARTS = 8
# The memory for such copies of tensors that could also be read window by window.
MAX_COPIED_BYTES = 32 << 20


class Ledger:
    """What one run has spent on folding, and the folds that it need not try again."""

    def __init__(self, model_bytes: int) -> None:
        self.operand_limit = MAX_OPERAND_BYTES + model_bytes
        self._memory = MAX_HELD_BYTES + model_bytes
        self._work = MAX_TOTAL_WORK + _READS * model_bytes
        self.failed: dict[Op, Sequence[Tensor | None]] = {}
        self._room = MAX_COPIED_BYTES
        self._cuts = Counter[Tensor]()
        self._copies: dict[Tensor, Tensor] = {}

    def for_cutting(self, tensor: Tensor) -> Tensor:
        """The tensor to cut one more small part from. After many parts, this is a copy in memory.

        A column of a file takes one read for each element, and a recipe that is not piecewise is evaluated in
        full for each part.
        """
        if tensor.nbytes <= SMALL or (tensor.piecewise and isinstance(tensor.storage, bytes)):
            return tensor
        self._cuts[tensor] += 1
        nbytes = tensor.size * tensor.dtype.numpy.itemsize
        if self._cuts[tensor] == MANY_PARTS and nbytes <= (self._room if tensor.piecewise else self._memory):
            self.spend(0, nbytes * (1 + tensor.steps))
            self.hold(nbytes)
            self._room -= nbytes if tensor.piecewise else 0
            array = tensor.array()
            copy = Recipe(lambda window: windows.select(array, window), tensor.steps, piecewise=True)
            self._copies[tensor] = Tensor(tensor.dtype, tensor.shape, copy)
        return self._copies.get(tensor, tensor)

    def hold(self, nbytes: int) -> None:
        if nbytes > SMALL:
            require(nbytes <= self._memory, "the folded constants would take too much memory")
            self._memory -= nbytes

    def spend(self, work: int, nbytes: int) -> None:
        require(work <= MAX_WORK, f"evaluating it would take {work:,} operations")
        if work + nbytes > SMALL:
            require(work + nbytes <= self._work, "constant folding has used up its budget of operations")
            self._work -= work + nbytes


def ledger_of(build: Rewriter) -> Ledger:
    return build.table(Ledger, build.module.source_size or 0, lasting=True)
