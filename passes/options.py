"""The options of `optimize`."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from ..ir.dims.expressions import MAX_SIZE, names_a_size
from ..ir.errors import OptionError
from ..ir.graph.module import VALUE_INFO_MODES
from .observer import Observer
from .rule import Kernel, Pass, Rule, ShapeFunction


def _items(given: Any) -> tuple[Any, ...]:
    """A single name or object is treated as a list of one."""
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _all(kinds: Any, what: str) -> Any:
    def validate(_: object, field: attrs.Attribute[Any], items: tuple[Any, ...] | None) -> None:
        for item in items or ():
            if not isinstance(item, kinds):
                raise OptionError(f"`{field.name}` takes {what}, not {item!r}")

    return validate


def _count(_: object, field: attrs.Attribute[Any], number: object) -> None:
    if number is not None and (not isinstance(number, int) or isinstance(number, bool) or number < 0):
        raise OptionError(f"`{field.name}` takes a non-negative integer, not {number!r}")


def _value_info(_: object, field: attrs.Attribute[Any], mode: object) -> None:
    if mode not in VALUE_INFO_MODES:
        raise OptionError(f"`{field.name}` takes one of {', '.join(VALUE_INFO_MODES)}, not {mode!r}")


def _name_or_path(_: object, field: attrs.Attribute[Any], given: object) -> None:
    if given is not None and not isinstance(given, str | os.PathLike):
        raise OptionError(
            f"`{field.name}` takes the name of a runtime or the path of a file, not {given!r:.60}"
        )


def _batch(_: object, field: attrs.Attribute[Any], batch: object) -> None:
    is_size = names_a_size(batch) if isinstance(batch, str) else type(batch) is int and 0 < batch <= MAX_SIZE
    if batch is not None and not is_size:
        raise OptionError(f'`{field.name}` takes a positive number or a name such as "n", not {batch!r}')


def _number_or_name(given: Any) -> Any:
    is_number = given.isdecimal() if isinstance(given, str) else isinstance(given, numbers.Integral)
    return int(given) if is_number and not isinstance(given, bool) else given


def _by_name(_: object, field: attrs.Attribute[Any], given: object) -> None:
    if given is not None and not (isinstance(given, Mapping) and all(isinstance(key, str) for key in given)):
        raise OptionError(f"`{field.name}` takes a mapping whose keys are names, not {given!r:.60}")


def _batch_axes(options: Options, field: attrs.Attribute[Any], axes: object) -> None:
    if axes and options.batch is None:
        raise OptionError("--batch-axes says where to change the batch size; give --batch too")


def _float16(options: Options, field: attrs.Attribute[Any], is_on: object) -> None:
    if is_on and options.exact:
        raise OptionError("float16 rounds differently, so it conflicts with exact mode; choose one of them")
    if not is_on and (options.keep_float32 or options.ranges):
        given = "--keep-float32" if options.keep_float32 else "`ranges`"
        raise OptionError(f"{given} guides the conversion to float16; give --float16 too")


def _bounds(_: object, field: attrs.Attribute[Any], given: Mapping[str, Any] | None) -> None:
    for name, pair in (given or {}).items():
        is_pair = isinstance(pair, Sequence) and len(pair) == 2
        if not (is_pair and all(isinstance(each, numbers.Real) for each in pair) and pair[0] <= pair[1]):
            raise OptionError(f"the range of '{name}' must be a pair (least, greatest), not {pair!r:.60}")


_NAMES = _all(str, "names")
# Marks an option that may prove not to fit once the module has been edited. The manager then restores it.
ALL_OR_NOTHING = {"all_or_nothing": True}


@attrs.frozen(kw_only=True)
class Options:
    passes: tuple[str, ...] | None = attrs.field(
        default=None, converter=attrs.converters.optional(_items), validator=_NAMES
    )
    skip: tuple[str, ...] = attrs.field(default=(), converter=_items, validator=_NAMES)
    enable: tuple[str, ...] = attrs.field(default=(), converter=_items, validator=_NAMES)
    exact: bool = False
    size_threshold: int | None = attrs.field(default=None, validator=_count)
    target: str | os.PathLike[str] | None = attrs.field(
        default=None, validator=_name_or_path, metadata=ALL_OR_NOTHING
    )
    target_opset: int | None = attrs.field(default=None, validator=_count, metadata=ALL_OR_NOTHING)
    avoid_ops: tuple[str, ...] = attrs.field(
        default=(), converter=_items, validator=_NAMES, metadata=ALL_OR_NOTHING
    )
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None
    inputs: tuple[str, ...] = attrs.field(default=(), converter=_items, validator=_NAMES)
    outputs: tuple[str, ...] = attrs.field(default=(), converter=_items, validator=_NAMES)
    keep: tuple[str, ...] = attrs.field(default=(), converter=_items, validator=_NAMES)
    batch: int | str | None = attrs.field(
        default=None, converter=_number_or_name, validator=_batch, metadata=ALL_OR_NOTHING
    )
    batch_axes: Mapping[str, int | None] | None = attrs.field(
        default=None, validator=[_by_name, _batch_axes], metadata=ALL_OR_NOTHING
    )
    dims: Mapping[str, int | str] | None = attrs.field(
        default=None, validator=_by_name, metadata=ALL_OR_NOTHING
    )
    input_values: Mapping[str, Any] | None = attrs.field(
        default=None, validator=_by_name, metadata=ALL_OR_NOTHING
    )
    io_types: Mapping[str, Any] | None = attrs.field(
        default=None, validator=_by_name, metadata=ALL_OR_NOTHING
    )
    rename: Mapping[str, str] | None = attrs.field(default=None, validator=_by_name, metadata=ALL_OR_NOTHING)
    float16: bool = attrs.field(default=False, validator=_float16)
    keep_float32: tuple[str, ...] = attrs.field(default=(), converter=_items, validator=_NAMES)
    ranges: Mapping[str, tuple[float, float]] | None = attrs.field(
        default=None, validator=[_by_name, _bounds]
    )
    drop_unused_inputs: bool = False
    strip_metadata: bool = False
    freeze_initializers: bool = False
    keep_functions: bool = False
    value_info: str = attrs.field(default="static", validator=_value_info)
    rules: tuple[Rule | Pass, ...] = attrs.field(
        default=(), converter=_items, validator=_all(Rule | Pass, "what `@rule` and `@module_pass` make")
    )
    kernels: tuple[Kernel, ...] = attrs.field(
        default=(), converter=_items, validator=_all(Kernel, "what `@kernel` makes")
    )
    shapes: tuple[ShapeFunction, ...] = attrs.field(
        default=(), converter=_items, validator=_all(ShapeFunction, "what `@shape` makes")
    )
    observers: tuple[Observer, ...] = attrs.field(
        default=(), converter=_items, validator=_all(Observer, "observers")
    )
    verify_each: bool = False
    rewrite_limit: int | None = attrs.field(default=None, validator=_count)

    @property
    def may_fail_midway(self) -> bool:
        """Whether an option that is marked `ALL_OR_NOTHING` is given."""
        marked = (field for field in attrs.fields(Options) if field.metadata == ALL_OR_NOTHING)
        return any(getattr(self, field.name) != field.default for field in marked)

    @staticmethod
    def of(given: Mapping[str, Any]) -> Options:
        valid = attrs.fields_dict(Options)
        for name in given:
            if name not in valid:
                raise OptionError(f"unknown option '{name}'; the options are {', '.join(sorted(valid))}")
        return Options(**given)
