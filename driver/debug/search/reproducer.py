"""Cutting the ops of one rewrite out of a model, with inputs to run them on."""

from __future__ import annotations

import contextlib
import itertools
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ...ir.dims.expressions import Dim, dim_text, named, symbols
from ...ir.errors import SaveError
from ...ir.graph.captures import outside_reads, reads
from ...ir.graph.copier import Cloner
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.raw_builder import RawBuilder
from ...ir.graph.region import Port, Region
from ...ir.graph.value import Value
from ...ir.types.dtypes import dtype_of
from ...ir.types.value_types import TensorType, Type, map_shapes
from ...output import save
from ..runtime.narrow import widened
from ..runtime.runner import Feeds, RunError, Runner

# A rule may look at ops that it leaves in place, so a cut takes in this many levels of producers.
_DEPTHS = (0, 1, 2, 4, 8)


def cuts(
    module: Module, ops: list[Op], feeds: Feeds | None, start: Callable[[Module], Runner]
) -> Iterator[tuple[Module, Feeds | None]]:
    """Ever larger models around `ops`, each with the values that reach it on `feeds` where known.

    The values in a subgraph cannot be observed, so its ops are tried alone first, and then within
    the op of the main graph that holds them.
    """
    graph = module.graph
    inner = ops[0].region if ops else None
    if inner is None or inner.root is not graph:
        return
    if inner is not graph:
        for chosen in _widening(inner, ops):
            if all(value.type is not None for value in _boundary(chosen)):
                yield _extract(module, chosen, {}), None
    choices = list(_widening(graph, ops))
    known = _observe(module, [value for chosen in choices for value in _boundary(chosen)], feeds, start)
    for chosen in choices:
        boundary = _boundary(chosen)
        cut = _extract(module, chosen, known)
        if all(value in known for value in boundary):
            pairs = zip(cut.graph.params, boundary, strict=True)
            yield cut, {str(param.name): known[value] for param, value in pairs}
        elif all(value.type is not None for value in boundary):
            yield cut, None


def _widening(region: Region, ops: list[Op]) -> Iterator[list[Op]]:
    chosen = {outer for op in ops if (outer := op.ancestor_in(region)) and not outer.is_terminator}
    size = 0
    for depth in range(_DEPTHS[-1] + 1):
        if depth in _DEPTHS and len(chosen) > size:
            size = len(chosen)
            yield sorted(chosen, key=lambda op: op.order)
        needed = [value for op in chosen for value in reads(op) if value.region is region]
        chosen |= {value.producer for value in needed if value.producer}


def _is_stored(value: Value) -> bool:
    home = value.home
    return home is not None and value in home.initializers and (value.is_constant or value not in home.params)


def _boundary(ops: list[Op]) -> list[Value]:
    """The values that become the inputs of a cut."""
    return [value for value in outside_reads(ops) if not _is_stored(value)]


def _observe(
    module: Module, values: Iterable[Value], feeds: Feeds | None, start: Callable[[Module], Runner]
) -> dict[Value, np.ndarray]:
    """The tensors that these values of the main graph hold in one run."""
    graph, names = module.graph, {value: f"observed {index}" for index, value in enumerate(values)}
    if feeds is None or not names:
        return {}
    outputs, ports = list(graph.outputs), graph.ports
    graph.raw_set_outputs(list(names), [Port(name) for name in names.values()])
    found: Feeds = {}
    try:
        with contextlib.suppress(RunError), start(module) as runner:
            found = runner.run(feeds)
    finally:
        graph.raw_set_outputs(outputs, ports)
    return {value: found[name] for value, name in names.items() if isinstance(found.get(name), np.ndarray)}


def _extract(module: Module, ops: list[Op], known: dict[Value, np.ndarray]) -> Module:
    cut = Module(Region("reproducer"), dict(module.opsets), max(module.ir_version, 4), normalized=True)
    build, cloner, inside = RawBuilder(cut), Cloner(), set(ops)
    sizes: dict[Dim, Dim] = {}
    names: set[str] = set()

    def size(dim: Dim) -> Dim:
        """A file can state that two dimensions are equal only by giving them the same name."""
        if isinstance(dim, int):
            return dim
        has_name = all(symbol.name for symbol in symbols(dim))
        return sizes.setdefault(dim, named(dim_text(dim) if has_name else f"size{len(sizes)}"))

    def fresh(value: Value) -> str:
        numbered = (f"{value.name or 'value'}_{count}" for count in itertools.count(1))
        name = next(name for name in itertools.chain([value.name], numbered) if name and name not in names)
        names.add(name)
        return name

    def type_of(value: Value) -> Type | None:
        if value in known and (value.shape is None or not value.dtype):
            return TensorType(dtype_of(known[value].dtype), known[value].shape)
        return map_shapes(value.type, lambda shape: tuple(map(size, shape)))

    for value in outside_reads(ops):
        if value.home is not None and _is_stored(value):
            cloner.initializer(value, value.home.initializers[value], cut.graph)
        else:
            cloner.values[value] = build.input(fresh(value), type_of(value))
    for op in ops:
        cloner.op(op, cut.graph.terminator)
    for op in ops:
        unused = not any(result.uses for result in op.results)
        for result in op.results:
            escapes = any(user.ancestor_in(op.region) not in inside for user in result.users)
            if escapes or (unused and result.name != ""):
                build.output(cloner.values[result], fresh(result))
    if any(module.callee(op) for op in cut.walk()):
        cut.functions = module.functions
    return cut


def inputs_path(reproducer: str) -> str:
    return os.path.splitext(reproducer)[0] + ".npz"


def write_reproducer(cut: Module, data: Feeds | None, path: str) -> str | None:
    """Save the reproducer, and return the path of its inputs if an .npz file can hold them."""
    save(cut, path)
    if not data or not all(isinstance(array, np.ndarray) for array in data.values()):
        return None
    try:
        # numpy.savez takes names as keywords, so an input called `file` would be its own argument.
        with zipfile.ZipFile(inputs_path(path), "w") as archive:
            for name, array in data.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    plain = array.astype(str) if array.dtype == object else widened(array)
                    np.lib.format.write_array(entry, plain)
    except OSError as failure:
        raise SaveError(f"{inputs_path(path)}: cannot write ({failure.strerror}); check the path") from None
    return inputs_path(path)
