"""The observers that the debugging flags ask for."""

from __future__ import annotations

import argparse
import logging
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..backend.files import check_destination
from ..ir.graph.module import Module
from ..ir.graph.op import Op
from ..passes.choice import check_names
from ..passes.observer import Observer
from ..passes.options import Options
from ..passes.pipeline import PREPARE, plain
from ..passes.rules.operators.assumptions import MARK
from ..tables import plural
from . import settings, values
from .terminal import Highlighted

if TYPE_CHECKING:
    from ..debug import Explain, Report, Stats, Validate


class AssumptionLog(logging.Filter):
    """Collects the warnings about what a run assumed. They are printed as warnings only if `is_passed_on`."""

    def __init__(self, *, is_passed_on: bool) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._is_passed_on = is_passed_on

    def __enter__(self) -> AssumptionLog:
        logging.getLogger("onnxlathe").addFilter(self)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("onnxlathe").removeFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        if not hasattr(record, MARK):
            return True
        self.lines.append(f"{record.getMessage()}.")
        return self._is_passed_on


class Precision(Observer):
    """What a conversion to float16 left in float32."""

    def __init__(self) -> None:
        self.left: list[dict[str, str]] | None = None
        self.lines: list[str] = []

    def chose_float32(self, reasons: Mapping[Op, str], inputs: str) -> None:
        self.left = [
            {"op": op.op_type, "name": op.name or op.results[0].name or "", "reason": reason}
            for op, reason in reasons.items()
        ]
        origin = (
            "estimated, since no inputs could be made" if inputs == "no" else f"measured on {inputs} inputs"
        )
        self.lines = [f"{plural(len(reasons), 'op')} stayed in float32, by ranges {origin}."]


class Watchers:
    """Without such a flag there is no observer, and `onnxlathe.debug` is not even imported."""

    def __init__(self, args: argparse.Namespace, module: Module, options: dict[str, Any]) -> None:
        self._args, self._module = args, module
        self._stats: Stats | None = None
        self._report: Report | None = None
        self._stories: list[Explain] = []
        self.observers: list[Observer] = []
        dumping = args.print_after or args.print_after_all or args.print_changed or args.dump_dir is not None
        self.prints = bool(dumping) and args.dump_dir is None
        self.validate: Validate | None = None
        if not (
            dumping or args.validate or args.stats or args.json or args.explain or args.report is not None
        ):
            return
        from .. import debug

        if args.validate:
            self.validate = debug.Validate(options.get("kernels") or (), custom_ops=args.custom_ops)
        if args.report is not None:
            check_destination(args.report)
            self._check_report()
            self._report = debug.Report(self.validate)
        self._stats = self._report or debug.Stats()
        self._stories = [debug.Explain(name) for name in settings.tensor_names(args.explain, module)]
        # The clock comes first, so that a pass's time leaves out the others' work after it.
        self.observers = [self._stats, *self._stories, *filter(None, [self.validate])]
        if dumping:
            after = values.names(args.print_after)
            check_names(Options.of(options), [name for name in after if plain(name) != PREPARE])
            stream = Highlighted(sys.stderr if args.json else sys.stdout)
            dumps = debug.Dumps(
                stream if self.prints else args.dump_dir,
                after=after if after and not args.print_after_all else None,
                changed=args.print_changed,
                format=args.dump_format or "text",
                short_names=args.short_names,
            )
            self.observers.append(dumps)

    def _check_report(self) -> None:
        args = self._args
        settings.refuse_overwrite(args, "the report", [args.report], settings.model_files(args, self._module))

    def write_report(self) -> None:
        if self._report is not None:
            # A plugin may have inlined a model since the first check.
            self._check_report()
            self._report.write(self._args.report)

    def texts(self) -> list[str]:
        stories = list(map(str, self._stories))
        return [str(self._stats), *stories] if self._args.stats else stories

    def data(self) -> dict[str, Any]:
        stats = self._stats.to_dict() if self._stats else {}
        stories = [story.to_dict() for story in self._stories]
        return stats | {"explain": stories, "validation": self.validate and self.validate.to_dict()}
