"""The constants of one main graph or function body."""

from __future__ import annotations

from collections.abc import Hashable

from ...ir.graph.region import Region
from ...ir.graph.value import Value
from ...ir.tensors.tensor import SMALL
from ...ir.types.dtypes import DType


class ConstantPool:
    """Finds equal small constants, so that each is stored once."""

    def __init__(self, root: Region) -> None:
        self._root = root
        self._constants: dict[Hashable, Value] = {}

    def add(self, value: Value) -> Value:
        """Make a new constant an initializer and return it, or return an equal one."""
        assert value.tensor is not None
        # The model's own constants come first, so that a second run keeps their names.
        if not self._constants:
            for own in list(self._root.initializers):
                if own.uses and not own.kept:
                    self.twin(own)
        if (twin := self.twin(value)) is not None:
            return twin
        self._root.add_initializer(value, value.tensor)
        return value

    def twin(self, value: Value) -> Value | None:
        """An equal small constant that is visible to every op. If there is none, this one is remembered."""
        tensor = value.tensor
        if tensor is None or (tensor.nbytes > SMALL and tensor.dtype != DType.STRING):
            return None
        is_held = isinstance(tensor.storage, bytes | tuple)
        key = tensor.dtype, tensor.shape, tensor.storage if is_held else bytes(tensor.read(0, tensor.nbytes))
        found = self._constants.get(key)
        if found is None or found is value or found.home is None:
            self._constants[key] = value
            return None
        self.share(found)
        return found

    def share(self, constant: Value) -> None:
        """Move a constant to where it is visible to every op."""
        if constant.home is not None and constant.home is not self._root:
            self._root.add_initializer(constant, constant.home.initializers[constant])
