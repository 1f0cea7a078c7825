"""`--tune`: running the search, and showing what it found."""

from __future__ import annotations

import argparse
from typing import Any

from ..debug.runtime.runner import on_inputs
from ..debug.tuning.search import DEFAULT_SECONDS, Search, Tuning, with_winners
from ..debug.tuning.timing import Ratio
from ..ir.errors import printable
from ..ir.graph.module import Module
from ..tables import table
from . import settings
from .terminal import Bar


def tuned(args: argparse.Namespace, module: Module, options: dict[str, Any]) -> tuple[dict[str, Any], Tuning]:
    """The options with the rules that won."""
    threads = 1 if args.threads is None else args.threads
    seconds = DEFAULT_SECONDS if args.tune_seconds is None else args.tune_seconds
    with Bar(not args.quiet) as bar:
        bar.begin("tuning")
        search = Search(module, options, threads, args.custom_ops, settings.scratch(args), bar.begin)
        tuning = search.run(args.sample_data or args.test_data, seconds)
    return with_winners(options, tuning), tuning


def _flags(tuning: Tuning) -> list[str]:
    return ["--enable", ",".join(tuning.rules)] if tuning.rules else []


def _text_of(ratio: Ratio | None) -> str:
    return "" if ratio is None else f"{ratio.share:.3f} ± {ratio.noise:.3f}"


def as_text(tuning: Tuning) -> str:
    rows = [(", ".join(trial.rules), _text_of(trial.ratio), trial.outcome) for trial in tuning.trials]
    origin = "generated" if tuning.is_generated else "given"
    lines = [printable(f"Timed on {origin} inputs{on_inputs(tuning.feeds, '')}.")]
    if tuning.rules:
        lines.append(f"The result takes {_text_of(tuning.ratio)} of the default result's time.")
        lines.append(f"In place of --tune, {' '.join(_flags(tuning))} gives the same result.")
    else:
        lines.append(f"No rule {'won' if rows else 'applies'}, so this is the default result.")
    parts = [table("<><", [("Tried", "Time", "Outcome"), *rows])] if rows else []
    return "\n\n".join([*parts, "\n".join(lines)])


def as_data(tuning: Tuning) -> dict[str, Any]:
    trials = [
        {"rules": trial.rules, "outcome": trial.outcome, "time": trial.ratio and trial.ratio._asdict()}
        for trial in tuning.trials
    ]
    shapes = {name: getattr(data, "shape", None) for name, data in tuning.feeds.items()}
    return {"shapes": shapes, "trials": trials, "time": tuning.ratio._asdict(), "flags": _flags(tuning)}
