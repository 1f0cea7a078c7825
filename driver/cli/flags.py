"""Every command and flag, as data."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..passes.option_table import DEBUGGING, INTERFACE, OUTPUT, REWRITES, USAGES, VALUE_INFO_MODES
from . import values


class Flag(NamedTuple):
    """A switch, or a flag with a value if it has a `metavar`. `many` takes several, and may be repeated."""

    names: str
    metavar: str | None
    help: str
    many: bool = False
    extra: dict[str, Any] | None = None


class Command(NamedTuple):
    """`files` are its positional arguments: the attribute that gets each, its name and its help."""

    usage: str
    summary: str
    files: tuple[tuple[str, str, str], ...]
    groups: dict[str, tuple[Flag, ...]]


def _flag_of(option: str) -> Flag:
    _, metavar, form, help = USAGES[option]
    extra = {"count": {"type": values.count}, "size": {"type": values.size}, "mode": _MODES}.get(form)
    return Flag(f"--{option.replace('_', '-')}", metavar, help, form != "text" and extra is None, extra)


def _options_in(group: str) -> tuple[Flag, ...]:
    return tuple(_flag_of(option) for option, usage in USAGES.items() if usage.group == group)


_MODES: dict[str, Any] = {"choices": VALUE_INFO_MODES}
_SHAPES = _flag_of("input_shapes")
_JSON = Flag("--json", None, "print JSON instead of text")
_TRACEBACK = Flag("--traceback", None, "show Python's traceback with an error")
_SHORT_NAMES = Flag("--short-names", None, "shorten the long names of values in printed IR")
_PLUGIN = Flag(
    "--plugin",
    "FILE.py",
    "load the rules, passes, kernels and shape functions that a Python file defines",
    extra={"action": "append"},
)
_SAMPLE_DATA = Flag("--sample-data", "FILE.npz", "typical inputs to measure on, without a check", True)
_OPTIONS = {INTERFACE: (*_options_in(INTERFACE), _SAMPLE_DATA), REWRITES: (*_options_in(REWRITES), _PLUGIN)}
_CHECK = Flag("--check", None, "run both models in onnxruntime and compare their outputs")
_VALIDATE = Flag("--validate", None, "run the old and new ops of each rewrite, and compare their results")
_LAYERS = Flag("--layers", None, "run --check, and name the first tensor that differs")
_CHECKING = (
    Flag("--require-check", None, "run --check, and fail if the models cannot be checked"),
    Flag("--test-data", "FILE.npz", "inputs for the check (default: generated in several shapes)", True),
    Flag("--rtol", "X", "relative tolerance (default: 1e-4)", extra={"type": values.tolerance}),
    Flag(
        "--atol", "X", "absolute tolerance (default: scaled to each output)", extra={"type": values.tolerance}
    ),
    Flag(
        "--custom-ops", "LIBRARY", "register a custom-op library with onnxruntime", extra={"action": "append"}
    ),
)
_TUNING = (
    Flag("--tune", None, "time rules that are off by default in onnxruntime, and keep those that win here"),
    Flag("--threads", "N", "the runtime's threads while tuning (default: 1)", extra={"type": values.count}),
    Flag(
        "--tune-seconds",
        "SECONDS",
        "stop the search after this (default: 120)",
        extra={"type": values.tolerance},
    ),
)
_COMMAND = Flag(
    "--command",
    "'CMD {}'",
    "test each model with a shell command, where {} is its path and exit status 0 is a pass",
    extra={"dest": "judge"},
)
_OUTPUT = (
    Flag("-o --output", "OUT", "the output path, as an alternative to OUT"),
    Flag("--save-as-external-data", None, "write the weights to OUT.data"),
    Flag("--data-file", "NAME", "write the weights to this file, in the folder of OUT"),
    Flag("--inline-data", None, "write the weights into OUT"),
    *_options_in(OUTPUT),
    _JSON,
    Flag("-q --quiet", None, "print no summary"),
)
_DEBUGGING = (
    Flag("--list-passes", None, "list the passes and their rules, and exit"),
    Flag(
        "--stats",
        None,
        "show the time and op count of each pass, the rules that fired and the rewrites that were refused",
    ),
    Flag("--explain", "NAME", "show what happened to these nodes or tensors, or what these rules did", True),
    Flag("--print-after", "PASS", "print the IR after these passes", True),
    Flag("--print-after-all", None, "print the IR of the source and after every pass"),
    Flag("--print-changed", None, "print what each pass changed, as a diff"),
    Flag("--dump-dir", "DIR", "write the IR to numbered files instead of printing it"),
    Flag(
        "--dump-format",
        "FORMAT",
        "text (default), or onnx or lir to dump models",
        extra={"choices": ("text", "onnx", "lir")},
    ),
    _SHORT_NAMES,
    *_options_in(DEBUGGING),
    Flag("--report", "FILE.html", "write an HTML report of operators, passes, rules and diffs"),
    _TRACEBACK,
)
_INPUT = ("input", "IN", "a model in one of ONNX's forms or as IR text, or - for standard input")

COMMANDS = {
    "optimize": Command(
        "IN OUT",
        "Optimize an ONNX model.",
        (
            _INPUT,
            ("destination", "OUT", "the path of the result, which may be IN, or - to print it as IR text"),
        ),
        {
            OUTPUT: _OUTPUT,
            **_OPTIONS,
            "tuning": _TUNING,
            "checking": (_CHECK, _VALIDATE, *_CHECKING),
            DEBUGGING: _DEBUGGING,
        },
    ),
    "inspect": Command(
        "inspect IN",
        "Show a model's interface, operators, regions, memory and cost.",
        (_INPUT,),
        {"flags": (_SHAPES, _JSON, Flag("--dot", None, "print the graph for Graphviz instead"), _TRACEBACK)},
    ),
    "print": Command(
        "print IN",
        "Print a model as IR, with inferred types.",
        (_INPUT,),
        {
            "flags": (
                _SHAPES,
                Flag("--live-ranges", None, "show the live range of each value"),
                _SHORT_NAMES,
                _TRACEBACK,
            )
        },
    ),
    "diff": Command(
        "diff A B",
        "Compare two models: interface, operators and, with --check, results and latency.",
        (("input", "A", "the reference model"), ("other", "B", "the model to compare with it")),
        {"flags": (_CHECK, _LAYERS, *_CHECKING, _JSON, _TRACEBACK)},
    ),
    "bisect": Command(
        "bisect IN",
        "Find the first rewrite that breaks a model, and write a reproducer.",
        (_INPUT,),
        {
            OUTPUT: (
                Flag("-o --output", "FILE", "where to write the reproducer (default: NAME.repro.onnx)"),
                *_options_in(OUTPUT),
                _JSON,
                _TRACEBACK,
            ),
            **_OPTIONS,
            "checking": (
                Flag("--check", None, "always on; accepted so that a failed command line can be reused"),
                _COMMAND,
                *_CHECKING,
            ),
        },
    ),
    "reduce": Command(
        "reduce IN",
        "Shrink a model on which a command fails to the few ops at fault.",
        (_INPUT,),
        {
            "flags": (
                _COMMAND,
                Flag("--match", "TEXT", "count only a failure whose output holds this text"),
                Flag(
                    "--timeout",
                    "SECONDS",
                    "count a longer run as a failure",
                    extra={"type": values.tolerance},
                ),
                Flag(
                    "--test-data",
                    "FILE.npz",
                    "inputs of IN, from which those of the result are computed",
                    True,
                ),
                Flag("-o --output", "OUT", "where to write the result (default: NAME.reduced.onnx)"),
                _JSON,
                _TRACEBACK,
            )
        },
    ),
}
