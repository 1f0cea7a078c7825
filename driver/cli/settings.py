"""From parsed flags to modules and the options of `optimize`."""

from __future__ import annotations

import argparse
import itertools
import os
from collections.abc import Callable, Iterable
from typing import Any

from ..api import infer, optimize
from ..backend.identity import same_file
from ..frontend.loader import load
from ..ir.errors import OptionError
from ..ir.graph.module import Module, files_read
from ..ir.graph.region import required_inputs
from ..passes.option_table import USAGES
from . import values
from .plugins import load_plugins

# For each form that gives something for each of several names, how to read that.
_BY_NAME: dict[str, Callable[[str], Any]] = {"pairs": str, "axes": values.axis, "data": values.data}


def options(args: argparse.Namespace, module: Module) -> dict[str, Any]:
    """The options that the flags give. The model tells where a name with a comma or colon in it ends."""
    given = {name: words for name in USAGES if (words := getattr(args, name, None)) is not None}
    chosen = {name: _read(name, words, args, module) for name, words in given.items()}
    chosen |= load_plugins(args.plugin or ())
    if args.sample_data and not (args.float16 or getattr(args, "tune", False)):
        raise OptionError("--sample-data is what --float16 and --tune measure on; give one of them too")
    if args.float16 and samples(args) and not args.exact:
        from ..debug.compare.ranges import ranges_for

        chosen["ranges"] = ranges_for(module, samples(args), chosen, args.custom_ops)
    return chosen


def samples(args: argparse.Namespace) -> list[str]:
    return [*(args.sample_data or ()), *(args.test_data or ())]


def scratch(args: argparse.Namespace) -> str | None:
    """The destination's disk must hold the model anyway, and the temporary folder may be small."""
    return None if args.destination in (None, "-") else os.path.dirname(args.destination) or os.curdir


def tensor_names(words: list[str] | None, module: Module) -> list[str]:
    if not words:
        return []
    known = {value.name for region in module.regions() for value in region.values()}
    return values.names(words, (known | {op.name for op in module.walk()}) - {""})


def _read(option: str, words: Any, args: argparse.Namespace, module: Module) -> Any:
    form = USAGES[option].form
    try:
        if form in _BY_NAME:
            return {name: _BY_NAME[form](text) for name, text in values.pairs(words).items()}
        if form == "shapes":
            ranks = {param.name: param.rank for param in required_inputs(module.graph) if param.name}
            cuts = [name for name in tensor_names(getattr(args, "inputs", None), module) if name not in ranks]
            return values.shapes(words, ranks | dict.fromkeys(cuts))
    except argparse.ArgumentTypeError as failure:
        raise OptionError(f"--{option.replace('_', '-')}: {failure}") from None
    if form == "tensors":
        return tensor_names(words, module)
    return values.names(words) if form == "names" else words


def load_to_view(args: argparse.Namespace) -> Module:
    """The model with its types inferred. Its data files need not be there."""
    module = load(args.input, external_data=False)
    if args.input_shapes:
        return optimize(
            module, passes=(), input_shapes=_read("input_shapes", args.input_shapes, args, module)
        )
    return infer(module)


def refuse_overwrite(
    args: argparse.Namespace, what: str, paths: Iterable[str], others: Iterable[str]
) -> None:
    """A by-product must not take the place of a file that the flags name, or of one of the `others`."""
    lists = (vars(args).get(flag) for flag in ("sample_data", "test_data", "plugin", "custom_ops"))
    named = [path for given in lists for path in given or ()] + [vars(args).get("target")]
    for path, needed in itertools.product(paths, filter(None, [*named, *others])):
        if same_file(path, needed):
            raise OptionError(f"{path}: {what} would replace a file that is needed; give it another path")


def model_files(args: argparse.Namespace, module: Module) -> list[str]:
    """Those that the module reads, and the path of the result."""
    return [*(file.path for file in files_read(module)), vars(args).get("destination") or ""]
