"""`extract` and `partition`: ops as modules of their own."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from ...ir.collector import collector_paused
from ...ir.errors import OptionError
from ...ir.graph.captures import reads
from ...ir.graph.cutout import Cutout, Interface
from ...ir.graph.module import Module, require_module
from ...ir.graph.op import Op, has_references, ops_inside
from ...ir.graph.value import Value
from ...ir.graph.verifier import verify
from ..interface.calls import CallInference
from ..options import Options

Key = TypeVar("Key", bound=Hashable)


def chosen_ops(module: Module, given: Iterable[Op] | Op, verb: str) -> list[Op]:
    """A user's ops of one region in order, without those that stand inside another of them."""
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not listed:
        raise OptionError(f"there is nothing to {verb}; give at least one op")
    roots = set(module.roots)
    for op in listed:
        if not isinstance(op, Op) or op.is_terminator or op.region is None or op.region.root not in roots:
            raise OptionError(f"{op!r} is not an op of this module; take ops from `region.ops`")
    nested = {inner for op in listed for inner in ops_inside(op)}
    ops = sorted(set(listed) - nested, key=lambda op: op.order)
    for op in ops:
        if op.region is not ops[0].region:
            raise OptionError(
                f"{op.label} and {ops[0].label} are in different regions; {verb} them separately"
            )
    for op in [*listed, *nested]:
        if has_references(op):
            raise OptionError(f"{op.label} takes an attribute from its function's caller; leave it out")
    return ops


def typed_copy(module: Module) -> Module:
    """A copy whose types are current."""
    require_module(module)
    verify(module)
    twin = module.copy()
    CallInference(twin, twin.graph, Options()).run_with_bodies()
    return twin


def as_module(
    cutout: Cutout, source: Module, interface: Interface, extra: Iterable[tuple[str, Value]] = ()
) -> Module:
    """`extra` are further outputs with their names."""
    named = {**{interface.name(value): value for value in cutout.outputs}, **dict(extra)}
    part = Cutout(cutout.ops, list(named.values())).module(
        source, interface.name, interface.type, list(named)
    )
    part.value_info_mode = "none" if source.value_info_mode == "none" else part.value_info_mode
    return part


@collector_paused()
def extract(module: Module, ops: Iterable[Op] | Op) -> Module:
    """These ops of one region as a module of their own, with their weights, none of which is read.

    Its inputs are the other values that they read, and its outputs the results that are read elsewhere.
    """
    twin = typed_copy(module)
    twins = dict(zip(module.walk(), twin.walk(), strict=True))
    return as_module(
        Cutout.of(map(twins.__getitem__, chosen_ops(module, ops, "extract"))), twin, Interface(twin)
    )


@collector_paused()
def partition(module: Module, key: Callable[[Op], Key]) -> list[tuple[Key, Module]]:
    """The main graph as few modules, each of ops with one key, in an order in which they can run.

    A part's inputs are inputs of the model or outputs of earlier parts, under the same names. A Constant goes
    with each part that reads it, as an initializer does.
    """
    twin = typed_copy(module)
    pairs = zip(module.graph.ops, twin.graph.ops, strict=True)
    groups = _groups({copied: key(op) for op, copied in pairs if op.kind != "Constant"})
    if not groups:
        raise OptionError("the model computes nothing, so there is nothing to partition")
    interface, place = Interface(twin), {op: index for index, (_, ops) in enumerate(groups) for op in ops}
    # An output that no op computes comes from the last part.
    ports: list[list[tuple[str, Value]]] = [[] for _ in groups]
    for port, value in zip(twin.graph.ports, twin.graph.outputs, strict=True):
        ports[place.get(value.producer or twin.graph.terminator, -1)].append(
            (port.name or interface.name(value), value)
        )
    parts = zip(groups, ports, strict=True)
    return [(own, as_module(Cutout.of(ops), twin, interface, extra)) for (own, ops), extra in parts]


def _groups(keys: dict[Op, Key]) -> list[tuple[Key, list[Op]]]:
    """Each group takes all the ops of its key that can run. For two keys, that gives the fewest groups.

    The next key is that of the op with the most changes of key still ahead of it.
    """
    needs = {op: {value.producer for value in reads(op) if value.producer in keys} for op in keys}
    users: dict[Op | None, list[Op]] = {op: [] for op in keys}
    ahead: dict[Op, int] = {}
    for op in reversed(keys):
        ahead[op] = max((ahead[user] + (keys[user] != keys[op]) for user in users[op]), default=0)
        for producer in needs[op]:
            users[producer].append(op)
    ready: dict[Key, list[Op]] = {}
    urgent: list[tuple[int, int, Op]] = []

    def release(op: Op) -> None:
        ready.setdefault(keys[op], []).append(op)
        heapq.heappush(urgent, (-ahead[op], op.order, op))

    for op in [op for op in keys if not needs[op]]:
        release(op)
    groups, done = [], set[Op]()
    while urgent:
        if (first := heapq.heappop(urgent)[2]) not in done:
            ops = ready[keys[first]]
            for op in ops:  # which grows
                for user in users[op]:
                    needs[user].remove(op)
                    if not needs[user]:
                        release(user)
            done.update(ops)
            groups.append((keys[first], ready.pop(keys[first])))
    return groups
