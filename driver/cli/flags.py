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


_SHAPES = Flag(
    "--input-shapes", "NAME:SHAPE", "set input shapes, such as x:1,3,224,224 or x:batch,3,h,w", True
)
_JSON = Flag("--json", None, "print JSON instead of text")
_TRACEBACK = Flag("--traceback", None, "show Python's traceback with an error")
_SHORT_NAMES = Flag("--short-names", None, "shorten the long names of values in printed IR")
_INTERFACE = (
    _SHAPES,
    Flag("--dims", "NAME=SIZE", "set named dimensions, such as batch_size=1", True),
    Flag("--batch", "N", "change a fixed batch size to another number, or to a name to make it dynamic"),
    Flag(
        "--batch-axes",
        "NAME:AXIS",
        "the batch axis of these inputs for --batch, or none if they have none",
        True,
    ),
    Flag(
        "--input-values",
        "NAME=VALUE",
        "replace inputs with constants, such as use_cache=true or sizes=1,2",
        True,
    ),
    Flag(
        "--io-types", "NAME:TYPE", "change the element type of inputs or outputs, such as image:uint8", True
    ),
    Flag("--rename", "OLD=NEW", "rename inputs or outputs", True),
    Flag("--drop-unused-inputs", None, "remove the inputs that the result does not read"),
    Flag("--strip-metadata", None, "remove doc strings and metadata"),
    Flag("--inputs", "NAME", "cut the model at these tensors, which become its inputs", True),
    Flag("--outputs", "NAME", "cut the model at these tensors, which become its outputs", True),
    Flag("--keep", "NAME", "keep these tensors in the result, under their names", True),
    Flag("--freeze-initializers", None, "treat initializers that are also inputs as constants"),
    Flag("--keep-functions", None, "do not inline local functions"),
    Flag("--target", "NAME", "adapt the model to onnxruntime, openvino, opencv, tract, mnn or a target file"),
    Flag(
        "--target-opset",
        "N",
        "convert to this opset, which may be lower than the model's, down to 11",
        extra={"type": values.count},
    ),
    Flag("--avoid-ops", "OP", "decompose these operators, so that the result contains none of them", True),
    Flag(
        "--float16",
        None,
        "convert to float16 where that is safe; with --test-data, value ranges are measured",
    ),
    Flag("--keep-float32", "NAME", "keep these operators or nodes in float32 under --float16", True),
)
_REWRITES = (
    Flag("--exact", None, "run only rewrites that preserve every bit of the outputs"),
    Flag("--passes", "NAME", "run only these passes or rules, in this order", True),
    Flag("--skip", "NAME", "do not run these passes or rules", True),
    Flag("--enable", "NAME", "also run these passes or rules, which are off by default", True),
    Flag(
        "--size-threshold",
        "SIZE",
        "how much folding may grow the file, such as 10MB (default: 1%% or 4KB, whichever is larger)",
        extra={"type": values.size},
    ),
    Flag(
        "--plugin",
        "FILE.py",
        "load the rules, passes, kernels and shape functions that a Python file defines",
        extra={"action": "append"},
    ),
    Flag("--rewrite-limit", "N", "stop after N rewrites", extra={"type": values.count}),
)
_VALUE_INFO = Flag(
    "--value-info",
    "{static,all,none}",
    "which intermediate tensors get a value_info entry (default: static)",
    extra={"choices": ("static", "all", "none")},
)
_CHECK = Flag("--check", None, "run both models in onnxruntime and compare their outputs")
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
_OUTPUT = (
    Flag("-o --output", "OUT", "the output path, as an alternative to OUT"),
    Flag("--save-as-external-data", None, "write the weights to OUT.data"),
    Flag("--data-file", "NAME", "write the weights to this file, in the folder of OUT"),
    Flag("--inline-data", None, "write the weights into OUT"),
    _VALUE_INFO,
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
        "text (default), or onnx to dump models",
        extra={"choices": ("text", "onnx")},
    ),
    _SHORT_NAMES,
    Flag("--verify-each", None, "run the verifier after every pass"),
    Flag("--report", "FILE.html", "write an HTML report of operators, passes, rules and diffs"),
    _TRACEBACK,
)
_INPUT = ("input", "IN", "an ONNX model: binary, text, JSON or textproto")

COMMANDS = {
    "optimize": Command(
        "IN OUT",
        "Optimize an ONNX model.",
        (_INPUT, ("destination", "OUT", "the path of the result, which may be the same as IN")),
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
            "output": (
                Flag("-o --output", "FILE", "where to write the reproducer (default: NAME.repro.onnx)"),
                _VALUE_INFO,
                _JSON,
                _TRACEBACK,
            ),
            "the model's interface": _INTERFACE,
            "rewrites": _REWRITES,
            "checking": (
                Flag("--check", None, "always on; accepted so that a failed command line can be reused"),
                Flag(
                    "--command",
                    "'CMD {}'",
                    "test each model with a shell command, where {} is its path and exit status 0 is a pass",
                    extra={"dest": "judge"},
                ),
                *_CHECKING,
            ),
        },
    ),
}
