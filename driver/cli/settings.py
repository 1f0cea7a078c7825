"""From parsed flags to modules and the options of `optimize`."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable
from typing import Any

from ..api import infer, optimize
from ..backend.identity import same_file
from ..frontend.loader import load
from ..ir.errors import OptionError
from ..ir.graph.module import Module
from ..ir.graph.region import required_inputs
from . import values
from .plugins import load_plugins

_AS_GIVEN = "exact freeze_initializers keep_functions rewrite_limit size_threshold target_opset".split()
_AS_GIVEN += ["batch", "drop_unused_inputs", "float16", "strip_metadata", "target"]
# The flags that give something for each of several names, and how to read that.
_BY_NAME: dict[str, Callable[[str], Any]] = {
    "batch_axes": values.axis,
    "dims": str,
    "input_values": values.data,
    "io_types": str,
    "rename": str,
}


def options(args: argparse.Namespace, module: Module) -> dict[str, Any]:
    """The model tells where a name with a comma or colon in it ends."""
    chosen = {name: getattr(args, name) for name in _AS_GIVEN} | load_plugins(args.plugin or ())
    chosen |= {"passes": args.passes and values.names(args.passes), "skip": values.names(args.skip)}
    chosen["enable"] = values.names(args.enable)
    chosen["avoid_ops"] = values.names(args.avoid_ops)
    if args.value_info is not None:
        chosen["value_info"] = args.value_info
    for name in ("inputs", "outputs", "keep", "keep_float32"):
        chosen[name] = tensor_names(getattr(args, name), module)
    for name, read in _BY_NAME.items():
        try:
            given = values.pairs(getattr(args, name))
            chosen[name] = {key: read(text) for key, text in given.items()} or None
        except argparse.ArgumentTypeError as failure:
            raise OptionError(f"--{name.replace('_', '-')}: {failure}") from None
    chosen["input_shapes"] = _input_shapes(args.input_shapes, module, chosen["inputs"])
    if args.float16 and args.test_data and not args.exact:
        from ..debug.compare.ranges import ranges_for

        chosen["ranges"] = ranges_for(module, args.test_data, chosen, args.custom_ops)
    return chosen


def tensor_names(words: list[str] | None, module: Module) -> list[str]:
    if not words:
        return []
    known = {value.name for region in module.regions() for value in region.values()}
    return values.names(words, (known | {op.name for op in module.walk()}) - {""})


def _input_shapes(words: list[str] | None, module: Module, cut_at: list[str]) -> Any:
    if not words:
        return None
    ranks = {param.name: param.rank for param in required_inputs(module.graph) if param.name}
    try:
        return values.shapes(words, ranks | dict.fromkeys(name for name in cut_at if name not in ranks))
    except argparse.ArgumentTypeError as failure:
        raise OptionError(f"--input-shapes: {failure}") from None


def load_to_view(args: argparse.Namespace) -> Module:
    """The model with its types inferred. Its data files need not be there."""
    module = load(args.input, external_data=False)
    if args.input_shapes:
        return optimize(module, passes=(), input_shapes=_input_shapes(args.input_shapes, module, []))
    return infer(module)


def refuse_overwrite(path: str, what: str, needed: Iterable[str | None]) -> None:
    """A by-product must not take the place of a file that the command reads or writes."""
    if any(same_file(path, each) for each in needed if each):
        raise OptionError(f"{path}: {what} would replace a file that is needed; give it another path")
