"""Every command and flag, as data."""

from __future__ import annotations

from typing import Any, NamedTuple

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


_SHAPES = Flag("--input-shapes", "NAME:SHAPE", "set input sizes, as x:1,3,224,224 or x:batch,3,h,w", True)
_JSON = Flag("--json", None, "print JSON instead of text")
_TRACEBACK = Flag("--traceback", None, "show Python's traceback with an error")
_SHORT_NAMES = Flag("--short-names", None, "shorten the long names of values in printed IR")
_INTERFACE = (
    _SHAPES,
    Flag("--dims", "NAME=SIZE", "set dimensions by their names, as batch_size=1", True),
    Flag("--batch", "N", "change a fixed batch size to a number, or to a name for any size"),
    Flag("--batch-axes", "NAME:AXIS", "where --batch finds the batch in these inputs, or none", True),
    Flag("--input-values", "NAME=VALUE", "make inputs constant, as use_cache=true or sizes=1,2", True),
    Flag("--io-types", "NAME:TYPE", "cast inputs or outputs, as image:uint8", True),
    Flag("--rename", "OLD=NEW", "rename inputs or outputs", True),
    Flag("--drop-unused-inputs", None, "remove the inputs that the result does not read"),
    Flag("--strip-metadata", None, "remove doc strings and metadata"),
    Flag("--inputs", "NAME", "cut the model at these tensors, which become its inputs", True),
    Flag("--outputs", "NAME", "cut the model at these tensors, which become its outputs", True),
    Flag("--keep", "NAME", "preserve these tensors", True),
    Flag("--freeze-initializers", None, "treat initializers that are also inputs as constants"),
    Flag("--keep-functions", None, "do not inline local functions"),
    Flag("--target", "NAME", "fit the model to onnxruntime, openvino, opencv, tract, mnn or a target file"),
    Flag("--target-opset", "N", "convert to this opset, up or down to 11", extra={"type": values.count}),
    Flag("--avoid-ops", "OP", "leave none of these operators in the result", True),
    Flag("--float16", None, "convert to float16 where that is safe; --test-data gives measured ranges"),
    Flag("--keep-float32", "NAME", "leave these operators or nodes out of --float16", True),
)
_REWRITES = (
    Flag("--exact", None, "run only rewrites that keep every bit"),
    Flag("--passes", "NAME", "run just these passes or rules, in this order", True),
    Flag("--skip", "NAME", "leave out these passes or rules", True),
    Flag("--enable", "NAME", "also run these passes or rules, which are off by default", True),
    Flag(
        "--size-threshold",
        "SIZE",
        "how much folding may grow the file, as 10MB (default: 1%% or 4KB, whichever is larger)",
        extra={"type": values.size},
    ),
    Flag(
        "--plugin",
        "FILE.py",
        "add the rules, passes and kernels of a Python file",
        extra={"action": "append"},
    ),
    Flag("--rewrite-limit", "N", "stop after N rewrites", extra={"type": values.count}),
)
_VALUE_INFO = Flag(
    "--value-info",
    "{static,all,none}",
    "which inner tensors get their type written (default: static)",
    extra={"choices": ("static", "all", "none")},
)
_CHECK = Flag("--check", None, "run both models in onnxruntime and compare their outputs")
_LAYERS = Flag("--layers", None, "check, and name the first tensor that differs")
_CHECKING = (
    Flag("--require-check", None, "check, and fail if the models cannot be checked"),
    Flag("--test-data", "FILE.npz", "inputs to check on (default: generated at several sizes)", True),
    Flag("--rtol", "X", "relative tolerance (default: 1e-4)", extra={"type": values.tolerance}),
    Flag(
        "--atol", "X", "absolute tolerance (default: scaled to each output)", extra={"type": values.tolerance}
    ),
    Flag(
        "--custom-ops", "LIBRARY", "register a custom-op library with onnxruntime", extra={"action": "append"}
    ),
)
_OUTPUT = (
    Flag("-o --output", "OUT", "another way to give OUT"),
    Flag("--save-as-external-data", None, "write the weights to OUT.data"),
    Flag("--data-file", "NAME", "write the weights to this file, beside OUT"),
    Flag("--inline-data", None, "write the weights into OUT"),
    _VALUE_INFO,
    _JSON,
    Flag("-q --quiet", None, "print no summary"),
)
_DEBUGGING = (
    Flag("--list-passes", None, "list the passes and their rules, and exit"),
    Flag("--stats", None, "show time and ops for each pass, rules fired and rewrites refused"),
    Flag("--explain", "NAME", "tell what became of these nodes or tensors", True),
    Flag("--print-after", "PASS", "print the IR after these passes", True),
    Flag("--print-after-all", None, "print the IR of the source and after every pass"),
    Flag("--print-changed", None, "print what each pass changed, as a diff"),
    Flag("--dump-dir", "DIR", "write the IR to numbered files instead of printing it"),
    Flag(
        "--dump-format", "FORMAT", "text (default), or onnx for models", extra={"choices": ("text", "onnx")}
    ),
    _SHORT_NAMES,
    Flag("--verify-each", None, "run the verifier after every pass"),
    Flag("--report", "FILE.html", "write a page with operators, passes, rules and diffs"),
    _TRACEBACK,
)
_INPUT = ("input", "IN", "an ONNX model: binary, text, JSON or textproto")

COMMANDS = {
    "optimize": Command(
        "IN OUT",
        "Optimize an ONNX model.",
        (_INPUT, ("destination", "OUT", "where the result goes; it may be IN")),
        {
            "output": _OUTPUT,
            "the model's interface": _INTERFACE,
            "rewrites": _REWRITES,
            "checking": (_CHECK, *_CHECKING),
            "debugging": _DEBUGGING,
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
                Flag("--live-ranges", None, "show how long each value lives"),
                _SHORT_NAMES,
                _TRACEBACK,
            )
        },
    ),
    "diff": Command(
        "diff A B",
        "Compare two models: interface, operators and, with --check, results and latency.",
        (("input", "A", "the model that counts as right"), ("other", "B", "the model to compare with it")),
        {"flags": (_CHECK, _LAYERS, *_CHECKING, _JSON, _TRACEBACK)},
    ),
    "bisect": Command(
        "bisect IN",
        "Find the first rewrite that breaks a model, and write a reproducer.",
        (_INPUT,),
        {
            "output": (
                Flag("-o --output", "FILE", "the reproducer (default: NAME.repro.onnx)"),
                _VALUE_INFO,
                _JSON,
                _TRACEBACK,
            ),
            "the model's interface": _INTERFACE,
            "rewrites": _REWRITES,
            "checking": (
                Flag("--check", None, "implied, so that a failed command can be pasted"),
                Flag(
                    "--command",
                    "'CMD {}'",
                    "judge by the exit status of a shell command, with {} for the model's path",
                    extra={"dest": "judge"},
                ),
                *_CHECKING,
            ),
        },
    ),
}
