"""Laying out tensors in a data file."""

from __future__ import annotations

import ntpath
from typing import NamedTuple

import attrs

from ..ir.graph.attributes import Kind, items_in
from ..ir.graph.module import Module
from ..ir.graph.sizes import sizing_tensors
from ..ir.tensors.storage import FileSpan
from ..ir.tensors.tensor import Placement, Tensor
from ..ir.types.dtypes import INTEGERS
from .encoder import Encoder
from .message import Message

PAGE = 4096
# Shape inference cannot read external data, so small tensors, which may be shapes, stay inline.
_EXTERNAL_FROM = 1024
_MAY_BE_SHAPE = 16
_TIGHT = 16
_ALWAYS_PAGED = 1 << 20


@attrs.define
class Layout:
    """Gives each large tensor an offset in the file at `location`, except those that must stay `inline`."""

    location: str
    alignment: int = PAGE
    inline: set[Tensor] = attrs.Factory(set)
    offsets: dict[Tensor, int] = attrs.Factory(dict)
    size: int = 0

    def __call__(self, tensor: Tensor) -> dict[str, str] | None:
        stays = _was_external(tensor) and tensor.size > _MAY_BE_SHAPE and tensor.dtype not in INTEGERS
        if (tensor.nbytes < _EXTERNAL_FROM and not stays) or not tensor.is_at_hand or tensor in self.inline:
            return None
        if tensor not in self.offsets:
            step = PAGE if tensor.nbytes >= _ALWAYS_PAGED else self.alignment
            self.offsets[tensor] = -(-self.size // step) * step
            self.size = self.offsets[tensor] + tensor.nbytes
        return {"location": self.location, "offset": str(self.offsets[tensor]), "length": str(tensor.nbytes)}

    def contents(self) -> Message:
        """The data file: the tensors with zeros between them."""
        message = Message()
        for tensor, offset in self.offsets.items():
            message.add(bytes(offset - message.size))
            message.add_raw(tensor)
        return message


def _was_external(tensor: Tensor) -> bool:
    return isinstance(tensor.storage, FileSpan) and tensor.storage.external


def read_at_load(module: Module) -> set[Tensor]:
    """The tensors that a runtime needs in the model file, whatever their size.

    Shape inference cannot read a data file, and neither can most kernels that take a tensor as an attribute.
    """
    tensors = sizing_tensors(module)
    for op in module.walk():
        if op.attributes and op.kind != "Constant":
            held = items_in(op.attributes, (Kind.TENSOR, Kind.TENSORS))
            tensors.update(tensor for tensor in held if not _was_external(tensor))
    return tensors


def as_ir_text(module: Module, place: Placement = lambda tensor: None) -> Message:
    """By default the text holds all the weights itself."""
    from ..ir.graph.printer import Printer

    return Message(Printer(whole=True, place=place).module(module).encode(), b"\n")


class ExternalEncoding(NamedTuple):
    """How a model with a data file is encoded. The offsets do not depend on the file's name."""

    module: Module
    alignment: int
    inferred: bool
    inline: set[Tensor]
    # Whether the model's file is the IR's text.
    is_text: bool = False

    def encode(self, name: str) -> tuple[Message, Layout]:
        """`name` is that of a file beside the model. On its own, one like `c:best` would name a drive."""
        location = f"./{name}" if ntpath.splitdrive(name)[0] else name
        layout = Layout(location, self.alignment, self.inline)
        if self.is_text:
            return as_ir_text(self.module, layout), layout
        return Encoder(self.module, layout, inferred=self.inferred).model(), layout


def plan_external(module: Module, location: str, is_text: bool) -> tuple[ExternalEncoding, Message, Layout]:
    """Tensors start on a page, unless the padding would make external data outgrow the budget."""
    if is_text:
        plan = ExternalEncoding(module, _TIGHT, False, set(), is_text)
        return plan, *plan.encode(location)
    limit = module.size_limit if module.external_data else None
    inline = read_at_load(module)
    for alignment, inferred in ((PAGE, True), (PAGE, False), (_TIGHT, True), (_TIGHT, False)):
        plan = ExternalEncoding(module, alignment, inferred, inline)
        model, layout = plan.encode(location)
        if limit is None or model.size + layout.size <= limit:
            break
    return plan, model, layout
