"""Giving every value a name that ONNX accepts, and every output a node where it needs one."""

from __future__ import annotations

from collections import Counter

from ..ir.graph.captures import ordered_captures
from ..ir.graph.module import Function, Module
from ..ir.graph.op import Op
from ..ir.graph.region import Region
from ..ir.graph.value import ABSENT, Value

# A constant up to this size is returned through a Constant node of its own, not an Identity.
_COPIED_BYTES = 1024


class Names:
    """The names for one main graph or function body.

    A module that was not optimized keeps the source's names wherever ONNX's scopes allow. In an optimized one
    every name is unique across all scopes, which every runtime accepts.
    """

    def __init__(self, module: Module, root: Region, opset: int) -> None:
        self._unique, self.opset, self._root = module.normalized, opset, root
        self.of: dict[Value, str] = {ABSENT: ""}
        self.outputs: dict[Region, list[str]] = {}
        # The outputs that need a node of their own: (the value, the name that the node gives it).
        self.copies: dict[Region, list[tuple[Value, str]]] = {}
        regions = list(root.regions())
        self._values = {region: region.values() for region in regions}
        # These need no name, and must not take that of the output that they become.
        self._only_returned = {value for value in root.initializers if self._is_only_returned(value)}
        defined = {value for values in self._values.values() for value in values}
        self._hints = {value.name for value in defined - self._only_returned}
        self._taken = self._hints | {port.name for region in regions for port in region.ports}
        self._reserved = module.reserved
        self._suffixes: dict[str, int] = {}
        self._visible: dict[str, Value] = {}
        self._captures: dict[Region, dict[Value, None]] = {}
        self._defined: set[Value] = set()
        self._nodes: set[str] = set()
        self._region(root)
        copied = Counter(value for copies in self.copies.values() for value, _ in copies)
        # Constants whose every use is a node of their own, so that no initializer is left to write.
        only_copied = (value for value, count in copied.items() if count == len(value.uses))
        self.inlined = {value for value in only_copied if self.is_copied(value) and not value.kept}

    def _is_only_returned(self, value: Value) -> bool:
        returned = all(user.is_terminator and user.region is not self._root for user, _ in value.uses)
        return self._unique and returned and bool(value.uses) and self.is_copied(value) and not value.kept

    def _fresh(self, hint: str) -> str:
        while True:
            count = self._suffixes[hint] = self._suffixes.get(hint, 0) + 1
            name = f"{hint}_{count}"
            if name not in self._taken and name not in self._reserved:
                self._taken.add(name)
                return name

    def _define(self, value: Value, region: Region) -> None:
        name = value.name
        if value in self.of:
            return
        if (name == "" and not value.uses) or value in self._only_returned:
            self.of[value] = ""
            return
        if not name or (name in self._visible and not self._may_hide(name, value, region)):
            name = self._fresh(name or (value.producer.op_type if value.producer else "const"))
        self.of[value], self._visible[name] = name, value

    def _may_hide(self, name: str, value: Value, region: Region) -> bool:
        holder = self._visible[name]
        if self._unique or holder.region is region:
            return False
        if value.producer is not None:
            # onnxruntime does not always accept a name that comes again later, so none is added.
            return holder.name == name and holder not in self._defined
        if region not in self._captures:
            ordered_captures(region, self._captures)
        return holder not in self._captures[region]

    def node(self, op: Op) -> str | None:
        """onnxruntime rejects two nodes with the same name."""
        if not self._unique:
            return op.name
        if not op.name:
            return None
        name = op.name
        while name in self._nodes:
            name = self._fresh(op.name)
        self._nodes.add(name)
        return name

    def is_copied(self, value: Value) -> bool:
        """Constant has held every type only since opset 9."""
        tensor = value.tensor
        return value.is_constant and tensor is not None and tensor.nbytes <= _COPIED_BYTES and self.opset >= 9

    def _can_return(self, value: Value, region: Region, as_lowered: bool) -> bool:
        """Runtimes mishandle a subgraph or function that returns anything but distinct results."""
        if value.region is not region:
            return False
        if as_lowered or value.producer is not None or isinstance(region.owner, Module):
            return True
        return isinstance(region.owner, Function) and value in region.initializers

    def _region(self, region: Region) -> None:
        is_root = region is self._root
        scoped = [] if self._unique or is_root else self._values[region]
        outer = {value.name: self._visible.get(value.name) for value in scoped if value.name}
        for param in region.params:
            self._define(param, region)
        if is_root:
            self._claim_interface(region)
        for value in region.initializers:
            self._define(value, region)
        self._defined.update(region.params, region.initializers)
        for op in region.ops:
            for inner in op.regions:
                self._region(inner)
            for result in op.results:
                self._define(result, region)
            self._defined.update(op.results)
        if not is_root:
            self._return_from_subgraph(region)
        for name, holder in outer.items():
            if holder is None:
                self._visible.pop(name, None)
            else:
                self._visible[name] = holder

    def _claim_interface(self, region: Region) -> None:
        """The outputs of a main graph or function get their names before any other value does."""
        names, copies = self.outputs.setdefault(region, []), self.copies.setdefault(region, [])
        wanted = {
            port.name
            for port, value in zip(region.ports, region.outputs, strict=True)
            if port.name == value.name
        }
        is_main = isinstance(region.owner, Module)
        for port, value in zip(region.ports, region.outputs, strict=True):
            name = port.name or self._fresh("output")
            is_new = region.edits is not None and value.producer is None
            as_lowered = not self._unique and value.name == name and not is_new
            if self._visible.get(name) is value and (is_main or as_lowered):
                names.append(name)
                continue
            if name in self._visible:
                name = self._fresh(name)
            renamable = value.name == name or not (value.kept or value.name in wanted)
            if value not in self.of and renamable and self._can_return(value, region, as_lowered):
                self.of[value] = name
            else:
                copies.append((value, name))
            self._visible[name] = value
            names.append(name)

    def _return_from_subgraph(self, region: Region) -> None:
        names, copies = self.outputs.setdefault(region, []), self.copies.setdefault(region, [])
        returned: set[Value] = set()
        for port, value in zip(region.ports, region.outputs, strict=True):
            as_lowered = not self._unique and port.declared is not None and port.name == value.name
            if self._can_return(value, region, as_lowered) and (as_lowered or value not in returned):
                returned.add(value)
                names.append(self.of[value])
                continue
            name = port.name
            if not name or name in self._visible or not self._unique or name in self._hints:
                name = self._fresh(name or "output")
            if self._unique:
                self._visible[name] = value
            copies.append((value, name))
            names.append(name)
