"""`slim`, with the arguments of onnxslim's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..api import optimize
from ..frontend.loader import read
from ..ir.errors import OptionError
from ..ir.graph.module import Module
from ..ir.types.dtypes import DType
from ..ir.wire.codec import MAX_MESSAGE
from .arguments import NEEDS_INFERENCE, Path, refuse, refuse_unknown, shapes, size, words
from .check import Check
from .results import as_proto, write
from .skips import ONNXSLIM_PATTERNS, ONNXSLIM_STAGES, skipped

if TYPE_CHECKING:
    from onnx import ModelProto

_TYPES = {"fp16": DType.FLOAT16, "fp32": DType.FLOAT, "int32": DType.INT32, "bool": DType.BOOL}


def slim(
    model: Path | ModelProto,
    output_model: Path | None = None,
    *,
    model_check: bool = False,
    input_shapes: str | Iterable[str] | Mapping[str, Sequence[int]] | None = None,
    inputs: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
    no_shape_infer: bool = False,
    no_constant_folding: bool = False,
    skip_optimizations: str | Iterable[str] | None = None,
    skip_fusion_patterns: str | Iterable[str] | None = None,
    dtype: str | None = None,
    size_threshold: int | str | None = None,
    save_as_external_data: bool = False,
    model_check_inputs: str | Iterable[str] | None = None,
    inspect: bool = False,
    dump_to_disk: bool = False,
    verbose: bool = False,
    **unknown: object,
) -> ModelProto | None:
    """Optimize a model, and return it or write it to `output_model`.

    If `model_check` finds a difference, it logs a warning, writes nothing and returns None.
    """
    refuse_unknown("slim", unknown)
    refuse("no_shape_infer", no_shape_infer, NEEDS_INFERENCE)
    refuse("inspect", inspect or isinstance(model, list), "run `onnxlathe inspect` or `onnxlathe diff`")
    refuse("dump_to_disk", dump_to_disk, "run `onnxlathe inspect --json`")
    refuse(f"dtype={dtype!r}", dtype and dtype not in ("fp16", "float16"), "the only conversion is to 'fp16'")
    skip = skipped(skip_optimizations, ONNXSLIM_STAGES, "skip_optimizations")
    skip += skipped(skip_fusion_patterns, ONNXSLIM_PATTERNS, "skip_fusion_patterns")
    module = read(model)
    options: dict[str, Any] = {
        **_interface(module, words(inputs, "inputs"), words(outputs, "outputs")),
        "input_shapes": shapes(input_shapes, module, "input_shapes"),
        "skip": [*skip, "fold"] if no_constant_folding else skip,
        "size_threshold": size(size_threshold, "size_threshold") if size_threshold else None,
        "freeze_initializers": True,
        "keep_functions": True,
        "drop_unused_inputs": True,
    }
    if dtype:
        options |= {"float16": True, "io_types": _halved(module, options) | options["io_types"]}
    check, source = _check(module, model_check_inputs), module.copy() if model_check else None
    _optimize(module, options, verbose)
    if source is not None and not check.passes(source, module, options):
        return None
    if not output_model:
        return as_proto(module)
    write(module, output_model, 0 if save_as_external_data else MAX_MESSAGE)
    return None


def _optimize(module: Module, options: dict[str, Any], verbose: bool) -> None:
    if not verbose:
        optimize(module, **options)
        return
    from ..debug.observe.stats import Stats

    optimize(module, observers=(stats := Stats()), **options)
    print(stats)


def _interface(module: Module, inputs: list[str], outputs: list[str]) -> dict[str, Any]:
    """The options for words of the form `NAME` or `NAME:TYPE`. A name may hold colons."""
    known = {value.name for value in module.graph.values()} if inputs or outputs else set()
    options: dict[str, Any] = {"inputs": [], "outputs": [], "io_types": {}}
    for side, given in (("inputs", inputs), ("outputs", outputs)):
        for word in given:
            name, _, type_ = word.rpartition(":")
            if word in known or name not in known:
                name = word
            elif type_ in _TYPES:
                options["io_types"][name] = _TYPES[type_]
            else:
                raise OptionError(f"`{side}` gives '{name}' the type '{type_}'; use {', '.join(_TYPES)}")
            options[side].append(name)
    return options


def _halved(module: Module, options: dict[str, Any]) -> dict[str, DType]:
    """onnxslim converts the inputs and outputs too."""
    cut = {name: options[name] for name in ("inputs", "outputs", "input_shapes", "freeze_initializers")}
    graph = optimize(module.copy(), passes=(), **cut).graph
    ends = [(param.name, param) for param in graph.params]
    ends += [(port.name, value) for port, value in zip(graph.ports, graph.outputs, strict=True)]
    return {str(name): DType.FLOAT16 for name, value in ends if value.dtype == DType.FLOAT}


def _check(module: Module, given: str | Iterable[str] | None) -> Check:
    """Each word is `NAME:SHAPE` or `NAME:FILE.npy`."""
    data, texts = {}, []
    for word in words(given, "model_check_inputs"):
        if not word.endswith(".npy"):
            texts.append(word)
            continue
        # Both the name and the path may hold colons.
        names = [str(value.name) for value in module.graph.values() if word.startswith(f"{value.name}:")]
        if not names:
            raise OptionError(f"`model_check_inputs`: '{word}' does not name an input; write NAME:FILE.npy")
        name = max(names, key=len)
        try:
            data[name] = np.load(path := word[len(name) + 1 :])
        except (OSError, ValueError, EOFError):
            raise OptionError(f"{path}: cannot be read as an array; write it with numpy.save") from None
    return Check(shapes=shapes(texts, module, "model_check_inputs"), data=data)
