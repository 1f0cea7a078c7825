"""The options of `optimize`, each declared once: for Python, for type checkers and for the command line.

`--help` reads this module, so it imports neither NumPy nor attrs, which would double its time. Type checkers
take the table for an attrs class, and `options.py` makes the real one from it.
"""

from __future__ import annotations

import importlib
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, get_args

from ..ir.dims.expressions import MAX_SIZE, names_a_size
from ..ir.errors import OptionError

if TYPE_CHECKING:
    from attrs import Attribute, field, frozen

    from .observer import Observer
    from .rule import Kernel, Pass, Rule, ShapeFunction
else:
    field = dict

    def frozen(**_):
        return lambda table: table


# How inferred types are written as value_info: without the names of dimensions, with them, or not at all.
ValueInfo: TypeAlias = Literal["static", "all", "none"]
VALUE_INFO_MODES = get_args(ValueInfo)
# The groups of flags in `--help`.
INTERFACE, REWRITES, OUTPUT, DEBUGGING = "the model's interface", "rewrites", "output", "debugging"


class Usage(NamedTuple):
    """How the command line offers an option. `form` names the way in which its words are read."""

    group: str
    metavar: str | None
    form: str
    help: str


def _flag(group: str, words: str, help: str) -> dict[str, Usage]:
    """`words` are the metavar and the form, or empty for a switch."""
    metavar, _, form = words.partition(" ")
    return {"usage": Usage(group, metavar or None, form or "text", help)}


def as_tuple(given: Any) -> tuple[Any, ...]:
    """A single name or object is treated as a list of one. Type checkers read the converters below."""
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _rules(given: Rule | Pass | Iterable[Rule | Pass] | None) -> tuple[Rule | Pass, ...]:
    return as_tuple(given)


def _kernels(given: Kernel | Iterable[Kernel] | None) -> tuple[Kernel, ...]:
    return as_tuple(given)


def _shapes(given: ShapeFunction | Iterable[ShapeFunction] | None) -> tuple[ShapeFunction, ...]:
    return as_tuple(given)


def _observers(given: Observer | Iterable[Observer] | None) -> tuple[Observer, ...]:
    return as_tuple(given)


def _names(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return as_tuple(given)


def _chosen_names(given: str | Iterable[str] | None) -> tuple[str, ...] | None:
    return None if given is None else as_tuple(given)


def _number_or_name(given: int | str | None) -> int | str | None:
    is_number = given.isdecimal() if isinstance(given, str) else isinstance(given, numbers.Integral)
    return int(given) if given is not None and is_number and not isinstance(given, bool) else given


def _takes(what: str, fits: Callable[[Any], bool], *, each: bool = False) -> Any:
    """A validator of an option that is given, or of `each` of its items."""

    def validate(_: object, option: Attribute[Any], given: Any) -> None:
        for item in () if given is None else given if each else [given]:
            if not fits(item):
                raise OptionError(f"`{option.name}` takes {what}, not {item!r:.60}")

    return validate


def _made_by(what: str, module: str, *classes: str) -> Any:
    def fits(item: object) -> bool:
        home = importlib.import_module(f"{__package__}.{module}")
        return isinstance(item, tuple(getattr(home, name) for name in classes))

    return _takes(what, fits, each=True)


def _is_batch(batch: object) -> bool:
    return names_a_size(batch) if isinstance(batch, str) else type(batch) is int and 0 < batch <= MAX_SIZE


def _is_keyed(given: object) -> bool:
    return isinstance(given, Mapping) and all(isinstance(key, str) for key in given)


_NAMES = _takes("names", lambda name: isinstance(name, str), each=True)
_COUNT = _takes("a non-negative integer", lambda n: isinstance(n, int) and not isinstance(n, bool) and n >= 0)
_PATH = _takes(
    "the name of a runtime or the path of a file", lambda path: isinstance(path, str | os.PathLike)
)
_BY_NAME = _takes("a mapping whose keys are names", _is_keyed)


@frozen(kw_only=True)
class OptionTable:
    """The flags of each group appear in this order. An option without one is for Python alone."""

    input_shapes: Mapping[str, Sequence[int | str | None]] | None = field(
        default=None,
        metadata=_flag(
            INTERFACE, "NAME:SHAPE shapes", "set input shapes, such as x:1,3,224,224 or x:batch,3,h,w"
        ),
    )
    dims: Mapping[str, int | str] | None = field(
        default=None,
        validator=_BY_NAME,
        metadata=_flag(INTERFACE, "NAME=SIZE pairs", "set named dimensions, such as batch_size=1"),
    )
    batch: int | str | None = field(
        default=None,
        converter=_number_or_name,
        validator=_takes('a positive number or a name such as "n"', _is_batch),
        metadata=_flag(
            INTERFACE, "N", "change a fixed batch size to another number, or to a name to make it dynamic"
        ),
    )
    batch_axes: Mapping[str, int | None] | None = field(
        default=None,
        validator=_BY_NAME,
        metadata=_flag(
            INTERFACE,
            "NAME:AXIS axes",
            "the batch axis of these inputs for --batch, or none if they have none",
        ),
    )
    input_values: Mapping[str, Any] | None = field(
        default=None,
        validator=_BY_NAME,
        metadata=_flag(
            INTERFACE, "NAME=VALUE data", "replace inputs with constants, such as use_cache=true or sizes=1,2"
        ),
    )
    io_types: Mapping[str, Any] | None = field(
        default=None,
        validator=_BY_NAME,
        metadata=_flag(
            INTERFACE, "NAME:TYPE pairs", "change the element type of inputs or outputs, such as image:uint8"
        ),
    )
    rename: Mapping[str, str] | None = field(
        default=None,
        validator=_BY_NAME,
        metadata=_flag(INTERFACE, "OLD=NEW pairs", "rename inputs or outputs"),
    )
    drop_unused_inputs: bool = field(
        default=False, metadata=_flag(INTERFACE, "", "remove the inputs that the result does not read")
    )
    strip_metadata: bool = field(
        default=False, metadata=_flag(INTERFACE, "", "remove doc strings and metadata")
    )
    inputs: tuple[str, ...] = field(
        default=(),
        converter=_names,
        validator=_NAMES,
        metadata=_flag(INTERFACE, "NAME tensors", "cut the model at these tensors, which become its inputs"),
    )
    outputs: tuple[str, ...] = field(
        default=(),
        converter=_names,
        validator=_NAMES,
        metadata=_flag(INTERFACE, "NAME tensors", "cut the model at these tensors, which become its outputs"),
    )
    keep: tuple[str, ...] = field(
        default=(),
        converter=_names,
        validator=_NAMES,
        metadata=_flag(INTERFACE, "NAME tensors", "keep these tensors in the result, under their names"),
    )
    freeze_initializers: bool = field(
        default=False, metadata=_flag(INTERFACE, "", "treat initializers that are also inputs as constants")
    )
    keep_functions: bool = field(
        default=False, metadata=_flag(INTERFACE, "", "do not inline local functions")
    )
    target: str | os.PathLike[str] | None = field(
        default=None,
        validator=_PATH,
        metadata=_flag(
            INTERFACE, "NAME", "adapt the model to onnxruntime, openvino, opencv, tract, mnn or a target file"
        ),
    )
    target_opset: int | None = field(
        default=None,
        validator=_COUNT,
        metadata=_flag(
            INTERFACE, "N count", "convert to this opset, which may be lower than the model's, down to 9"
        ),
    )
    avoid_ops: tuple[str, ...] = field(
        default=(),
        converter=_names,
        validator=_NAMES,
        metadata=_flag(
            INTERFACE, "OP names", "decompose these operators, so that the result contains none of them"
        ),
    )
    only_ops: tuple[str, ...] | None = field(
        default=None,
        converter=_chosen_names,
        validator=_NAMES,
        metadata=_flag(INTERFACE, "OP names", "decompose all other operators, so that only these remain"),
    )
    max_rank: int | None = field(
        default=None,
        validator=_COUNT,
        metadata=_flag(INTERFACE, "N count", "merge axes, so that no tensor has a higher rank"),
    )
    int32: bool = field(
        default=False, metadata=_flag(INTERFACE, "", "compute indices and sizes in int32 instead of int64")
    )
    ir_version: int | None = field(
        default=None,
        validator=_COUNT,
        metadata=_flag(INTERFACE, "N count", "lower the IR version to this one, and keep the opset"),
    )
    float16: bool = field(
        default=False,
        metadata=_flag(
            INTERFACE,
            "",
            "convert to float16 where that is safe, by the ranges on --sample-data or on generated inputs",
        ),
    )
    keep_float32: tuple[str, ...] = field(
        default=(),
        converter=_names,
        validator=_NAMES,
        metadata=_flag(INTERFACE, "NAME tensors", "keep these operators or nodes in float32 under --float16"),
    )
    float32: bool = field(
        default=False,
        metadata=_flag(
            INTERFACE, "", "compute in float32 instead of float16 and bfloat16, with the same interface"
        ),
    )
    exact: bool = field(
        default=False,
        metadata=_flag(REWRITES, "", "run only rewrites that preserve every bit of the outputs"),
    )
    passes: tuple[str, ...] | None = field(
        default=None,
        converter=_chosen_names,
        validator=_NAMES,
        metadata=_flag(REWRITES, "NAME names", "run only these passes or rules, in this order"),
    )
    skip: tuple[str, ...] = field(
        default=(),
        converter=_names,
        validator=_NAMES,
        metadata=_flag(REWRITES, "NAME names", "do not run these passes or rules"),
    )
    enable: tuple[str, ...] = field(
        default=(),
        converter=_names,
        validator=_NAMES,
        metadata=_flag(REWRITES, "NAME names", "also run these passes or rules, which are off by default"),
    )
    size_threshold: int | None = field(
        default=None,
        validator=_COUNT,
        metadata=_flag(
            REWRITES,
            "SIZE size",
            "how much folding may grow the file, such as 10MB (default: 1%% or 4KB, whichever is larger)",
        ),
    )
    rewrite_limit: int | None = field(
        default=None, validator=_COUNT, metadata=_flag(REWRITES, "N count", "stop after N rewrites")
    )
    value_info: ValueInfo = field(
        default="static",
        metadata=_flag(
            OUTPUT,
            "{static,all,none} mode",
            "which intermediate tensors get a value_info entry (default: static)",
        ),
    )
    verify_each: bool = field(
        default=False, metadata=_flag(DEBUGGING, "", "run the verifier after every pass")
    )
    ranges: Mapping[str, tuple[float, float]] | None = field(default=None, validator=_BY_NAME)
    rules: tuple[Rule | Pass, ...] = field(
        default=(),
        converter=_rules,
        validator=_made_by("what `@rule` and `@module_pass` make", "rule", "Rule", "Pass"),
    )
    kernels: tuple[Kernel, ...] = field(
        default=(), converter=_kernels, validator=_made_by("what `@kernel` makes", "rule", "Kernel")
    )
    shapes: tuple[ShapeFunction, ...] = field(
        default=(), converter=_shapes, validator=_made_by("what `@shape` makes", "rule", "ShapeFunction")
    )
    observers: tuple[Observer, ...] = field(
        default=(), converter=_observers, validator=_made_by("observers", "observer", "Observer")
    )


# The arguments of each `field` above.
DECLARED: dict[str, Any] = {name: vars(OptionTable)[name] for name in OptionTable.__annotations__}
USAGES: dict[str, Usage] = {
    name: option["metadata"]["usage"] for name, option in DECLARED.items() if "metadata" in option
}
