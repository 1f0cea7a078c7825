"""The options of a run, checked against each other. `option_table.py` declares them."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from ..ir.errors import OptionError
from .option_table import DECLARED, VALUE_INFO_MODES, OptionTable


@attrs.frozen(kw_only=True, these={name: attrs.field(**option) for name, option in DECLARED.items()})
class Options(OptionTable):
    """What `optimize` takes."""

    def __attrs_post_init__(self) -> None:
        if self.value_info not in VALUE_INFO_MODES:
            raise OptionError(
                f"`value_info` takes one of {', '.join(VALUE_INFO_MODES)}, not {self.value_info!r}"
            )
        if self.batch_axes and self.batch is None:
            raise OptionError("--batch-axes says where to change the batch size; give --batch too")
        if (self.float16 or self.float32) and self.exact:
            name = "float16" if self.float16 else "float32"
            raise OptionError(
                f"{name} rounds differently, so it conflicts with exact mode; choose one of them"
            )
        if not self.float16 and (self.keep_float32 or self.ranges):
            given = "--keep-float32" if self.keep_float32 else "`ranges`"
            raise OptionError(f"{given} guides the conversion to float16; give --float16 too")
        for name, pair in (self.ranges or {}).items():
            is_pair = isinstance(pair, Sequence) and len(pair) == 2
            if not (is_pair and all(isinstance(end, numbers.Real) for end in pair) and pair[0] <= pair[1]):
                raise OptionError(f"the range of '{name}' must be a pair (least, greatest), not {pair!r:.60}")

    @property
    def may_fail_midway(self) -> bool:
        """Whether an option is given that may prove not to fit only once the module is edited."""
        conversions = (
            self.target,
            self.target_opset,
            self.batch,
            self.only_ops,
            self.max_rank,
            self.ir_version,
        )
        mappings = (self.dims, self.input_values, self.io_types, self.rename)
        return any(given is not None for given in (*conversions, *mappings)) or any(
            (self.avoid_ops, self.float32, self.int32)
        )

    @staticmethod
    def of(given: Mapping[str, Any]) -> Options:
        for name in given:
            if name not in DECLARED:
                raise OptionError(f"unknown option '{name}'; the options are {', '.join(sorted(DECLARED))}")
        return Options(**given)
