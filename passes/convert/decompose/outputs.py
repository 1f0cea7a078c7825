"""Replacing the Identity and Constant nodes that the file format needs, if the result must avoid them."""

from __future__ import annotations

from collections.abc import Iterator

from ....ir.errors import OptionError
from ....ir.graph.builder import Builder
from ....ir.graph.module import Module
from ....ir.graph.op import Op
from ....ir.graph.region import Region
from ....ir.graph.value import Value
from ....ir.types.value_types import TensorType
from ...rewrite.restrictions import Restrictions


def copy_outputs(module: Module, restrictions: Restrictions) -> None:
    """Give an allowed op to each output that would be written as an Identity or a Constant."""
    identity, constant, cast = (
        restrictions.objection(Op(kind, [], [Value()], version=module.opsets.get("", 1)))
        for kind in ("Identity", "Constant", "Cast")
    )
    if constant and any(function.body.initializers for function in module.functions.values()):
        raise OptionError(f"a function holds its constants as nodes ({constant}); let functions be inlined")
    if not identity and not constant:
        return
    for region in list(module.regions()):
        for index in list(_copied(region, region is module.graph)):
            value = region.outputs[index]
            if not (identity or value.is_constant):
                continue
            if identity and (cast or not isinstance(value.type, TensorType) or not value.dtype):
                name = region.ports[index].name or value.name
                raise OptionError(
                    f"output '{name}' needs an Identity ({identity}); allow it, or drop the output"
                )
            build = Builder(region.terminator)
            copy = build.op("Cast", value, to=int(value.dtype)) if identity else build.op("Identity", value)
            copy.type = value.type
            region.terminator.set_operand(index, copy)


def _copied(region: Region, is_main: bool) -> Iterator[int]:
    """The outputs that cannot take the name of their port."""
    pairs = list(zip(region.ports, region.outputs, strict=True))
    named = {value for port, value in pairs if port.name == value.name}
    returned: set[Value] = set()
    for index, (port, value) in enumerate(pairs):
        if is_main and port.name == value.name:
            continue
        is_made_here = value.region is region and (
            value.producer is not None or (is_main and value.is_constant)
        )
        is_free = port.name == value.name or not (value.kept or value in named)
        if not (is_made_here and is_free) or value in returned:
            yield index
        else:
            returned.add(value)
