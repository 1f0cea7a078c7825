"""`onnxlathe IN OUT`."""

from __future__ import annotations

import argparse
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from ...api import optimize
from ...backend.files import check_destination, chosen_data_path, write_files
from ...backend.layout import as_ir_text
from ...frontend.loader import load
from ...ir.errors import RuleError, printable
from ...ir.graph.module import Module
from ...ir.graph.value import ABSENT, TRACKED_TYPES
from ...passes.manager import PassManager
from ...passes.options import Options
from ...passes.pipeline import SETTLE, SETTLE_DOC, available
from ...passes.rewrite.run import RuleFailure
from ...passes.rule import Pass, Rule
from ...tables import plural, table
from .. import settings
from ..costs import MultiplyAdds
from ..observers import AssumptionLog, Precision, Watchers
from ..plugins import load_plugins
from ..summary import comparison, figures
from ..terminal import Bar, print_json

if TYPE_CHECKING:
    from ...debug import Verdict
    from ...debug.validate.validator import Failure


def run(args: argparse.Namespace) -> int:
    if args.list_passes:
        return _list_passes(args)
    start, destination = time.perf_counter(), None if args.destination == "-" else args.destination
    module = load(args.input)
    if destination is not None:
        check_destination(destination)
        if args.data_file is not None:
            data_path = chosen_data_path(module, destination, args.data_file)
            settings.refuse_overwrite(args, "the data file", [data_path], [args.report])
    options, tuning = settings.options(args, module), None
    if args.tune:
        from ..tuning import as_data, as_text, tuned

        options, tuning = tuned(args, module, options)
    watchers, before = Watchers(args, module, options), figures(module, module.source_size)
    written: list[str] = []
    work, precision = MultiplyAdds(), Precision()
    observers = [*watchers.observers, *[precision] * bool(args.float16)]
    if args.json or not args.quiet:
        observers.append(work)
    assumptions = AssumptionLog(is_passed_on=args.quiet and not args.json)
    with assumptions, Bar(not args.quiet and not watchers.prints) as bar:
        if bar.enabled:
            stages = PassManager(module, Options.of(options)).stage_count
            bar.begin("optimizing", stages, is_slow=args.validate)
            observers.append(bar)
        try:
            optimize(module, observers=observers, **options)
        except RuleFailure as failure:
            raise RuleError(f"{failure}, or get a reproducer from `onnxlathe bisect`") from failure
        failures = watchers.validate.failures if watchers.validate else []
        verdict = _check(args, module, options, bar) if args.check and not failures else None
        failed = verdict is not None and (not verdict if args.require_check else verdict.status == "failed")
        failed = failed or bool(failures)
        watchers.write_report()
        if destination is not None and not failed:
            bar.begin("writing", module.source_size)
            external = args.save_as_external_data or (False if args.inline_data else None)
            written = write_files(module, destination, external, bar.advance, args.data_file)
    if args.destination == "-" and not failed:
        args.stream.buffer.write(as_ir_text(module).to_bytes())
    after = figures(module, sum(map(os.path.getsize, written)) if written else None)
    before["multiply_adds"], after["multiply_adds"] = work.before, work.after
    seconds, hints = time.perf_counter() - start, _hints(module)
    if args.json:
        check = None if verdict is None else attrs.asdict(verdict)
        head = {"input": args.input, "written": written, "seconds": round(seconds, 3), "check": check}
        notes: dict[str, Any] = {"assumptions": assumptions.lines, "hints": hints, "float32": precision.left}
        notes["tuning"] = tuning and as_data(tuning)
        print_json(head | {"before": before, "after": after} | notes | watchers.data())
    else:
        lines = [] if verdict is None or failed else [f"Check: {verdict}"]
        lines += [f"Validation: {watchers.validate}."] if watchers.validate else []
        what = "the text" if args.destination == "-" and not failed else " and ".join(written)
        lines.append(f"Wrote {what or 'nothing'} in {seconds:.2f} s.")
        lines += [*precision.lines, *assumptions.lines, *hints]
        summary = [comparison(("Before", "After"), before, after), "\n".join(map(printable, lines))]
        summary += [as_text(tuning)] if tuning else []
        if parts := watchers.texts() + ([] if args.quiet else summary):
            print("\n\n".join(parts), flush=True)
    if verdict is not None:
        _complain(args, verdict)
    if failures:
        _blame(args, module, failures[0])
    return int(failed)


def _blame(args: argparse.Namespace, module: Module, failure: Failure) -> None:
    """Name the first wrong rewrite, and write its old ops and their inputs beside OUT."""
    from ...debug.search.reproducer import inputs_path, write_reproducer
    from ...debug.validate.validator import INFERENCE

    remedy = "please report it" if failure.rule == INFERENCE else f"avoid it with --skip {failure.rule}"
    print(f"onnxlathe: error: {failure.summary}; {printable(remedy)}", file=sys.stderr)
    path = str(Path(args.destination or "").parent / f"{Path(args.input).stem}.repro.onnx")
    settings.refuse_overwrite(
        args, "the reproducer", (path, inputs_path(path)), settings.model_files(args, module)
    )
    files = filter(None, [path, write_reproducer(failure.model, failure.inputs, path)])
    print(printable(f"onnxlathe: wrote the reproducer {' and '.join(files)}"), file=sys.stderr)


def _complain(args: argparse.Namespace, verdict: Verdict) -> None:
    """Report anything other than a full pass, even with --quiet."""
    if verdict.status == "failed":
        remedy = "`onnxlathe bisect` with the same flags names the rewrite"
        if verdict.output is not None and args.float16:
            remedy = "keep the ops at fault with --keep-float32, or give typical inputs with --sample-data"
        elif verdict.output is not None and not (args.exact or args.float32):
            remedy += ", and --exact rules out rounding"
        print(f"onnxlathe: error: check {verdict}; {remedy}", file=sys.stderr)
    elif not verdict and args.require_check:
        print(f"onnxlathe: error: --require-check is not met: {printable(verdict.detail)}", file=sys.stderr)
    elif args.quiet and (not verdict or verdict.skipped or verdict.amplifier):
        print(f"onnxlathe: warning: {'check ' * bool(verdict)}{verdict}", file=sys.stderr)


def _check(args: argparse.Namespace, module: Module, options: dict[str, Any], bar: Bar) -> Verdict:
    from ...debug.compare.reference import Reference

    bar.begin("checking")
    scratch = settings.scratch(args)
    reference = Reference(args.input, args.test_data, args.rtol, args.atol, options, scratch, args.custom_ops)
    return reference.judge(module)


def _hints(module: Module) -> list[str]:
    """Overridable initializers matter where they block the folding of an op, a shape or a normalization."""
    graph = module.graph
    defaults = {param for param in graph.params if param in graph.initializers}
    blocking = any(
        value.dtype in TRACKED_TYPES
        or op.kind == "BatchNormalization"
        or all(
            operand is ABSENT or operand.tensor is not None or operand in defaults for operand in op.operands
        )
        for value in defaults
        for op in value.users
        if not op.is_terminator
    )
    hint = f"{plural(len(defaults), 'initializer')} can be overridden as inputs, which blocks folding"
    return [f"{hint}; --freeze-initializers makes them constants."] if blocking else []


def _list_passes(args: argparse.Namespace) -> int:
    passes: list[dict[str, Any]] = [
        _entry(pass_) | {"rules": [_entry(rule) | {"exact": rule.exact} for rule in pass_.rules]}
        for pass_ in [*available(Options.of(load_plugins(args.plugin or ()))), Pass(SETTLE, SETTLE_DOC)]
    ]
    if args.json:
        print_json({"passes": passes})
        return 0
    rows = []
    for entry in passes:
        rows += [_row("", entry), *(_row("  ", rule) for rule in entry["rules"])]
    print(table("<<<", rows))
    return 0


def _entry(item: Pass | Rule) -> dict[str, Any]:
    return {"name": item.name, "doc": item.doc, "off": item.off and attrs.asdict(item.off)}


def _row(indent: str, entry: dict[str, Any]) -> tuple[str, str, str]:
    marks, doc = ["exact"] * entry.get("exact", False), entry["doc"]
    if off := entry["off"]:
        marks.append("partly off" if off["partly"] else "off")
        doc += f" (Needs --enable: {off['reason']})"
    return indent + entry["name"], ", ".join(marks), doc
