"""`simplify`, with the arguments of onnxsim's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from ..api import optimize
from ..frontend.loader import read
from ..ir.errors import OptionError
from ..ir.graph.module import Module
from ..ir.graph.op import NEWEST_OPSET
from .arguments import NEEDS_INFERENCE, Path, refuse, refuse_unknown, shapes, size, words
from .check import FILLS, Check
from .results import as_proto, write
from .skips import ONNXSIM, skipped

if TYPE_CHECKING:
    from onnx import ModelProto

# onnxsim's default asks for no limit, so the usual size budget applies.
_ANY_SIZE = "1.5GB"
_FOLDING_ONLY = ("inline", "dead-code", "fold")
_OWN_RULES = "write a rule, and pass it to onnxlathe.optimize"
_OWN_ANALYSIS = "run onnxsim's analysis on the result"
_STATS = "pass onnxlathe.debug.Stats to onnxlathe.optimize"


def simplify(
    model: Path | ModelProto,
    check_n: int = 0,
    perform_optimization: bool = True,
    skip_fuse_bn: bool = False,
    overwrite_input_shapes: Mapping[Any, Sequence[int]] | None = None,
    test_input_shapes: Mapping[Any, Sequence[int]] | None = None,
    skipped_optimizers: str | Iterable[str] | None = None,
    skip_constant_folding: bool = False,
    skip_shape_inference: bool = False,
    input_data: Mapping[str, Any] | None = None,
    dynamic_input_shape: bool = False,
    custom_lib: Path | None = None,
    include_subgraph: bool = False,
    unused_output: str | Iterable[str] | None = None,
    tensor_size_threshold: int | str = _ANY_SIZE,
    mutable_initializer: bool = False,
    *,
    initializers_as_constants: bool = True,
    inline_functions: bool = False,
    import_custom_schemas: bool = True,
    input_shapes: Mapping[Any, Sequence[int]] | None = None,
    target_opset_version: int | Literal["latest"] | None = None,
    extra_optimizers: Iterable[str] | None = None,
    custom_rewriter: object = None,
    function_rewrite_rules: object = None,
    check_rtol: float | None = None,
    check_atol: float | None = None,
    input_fill: str = "random",
    providers: Sequence[object] | None = None,
    gemm_fusion_backend: str = "ort_cpu",
    profile: str | None = None,
    ort_profile: str | None = None,
    merge_ort_profile: bool = False,
    output_path: Path | None = None,
    external_data_threshold: int | str = "100MB",
    range_opt: bool = False,
    certify: bool | None = None,
    check_hazards: bool = False,
    check_gradients: bool = False,
    gradient_precision: str = "fp32",
    **unknown: object,
) -> tuple[ModelProto, bool]:
    """Return the optimized model, and False if `check_n` asks for a check and that finds a difference.

    Subgraphs are always optimized, and operators of other domains need no schema.
    """
    refuse_unknown("simplify", unknown)
    refuse("skip_shape_inference", skip_shape_inference, NEEDS_INFERENCE)
    refuse("initializers_as_constants=False", not initializers_as_constants, "list them as graph inputs")
    refuse("extra_optimizers", extra_optimizers, "see `enable` and `avoid_ops` of onnxlathe.optimize")
    refuse("custom_rewriter", custom_rewriter is not None, _OWN_RULES)
    refuse("function_rewrite_rules", function_rewrite_rules, _OWN_RULES)
    refuse("providers", not all(map(_is_cpu, providers or ())), "NumPy folds here")
    refuse("gemm_fusion_backend", gemm_fusion_backend != "ort_cpu", "see `enable` of onnxlathe.optimize")
    refuse("profile", profile is not None, _STATS)
    refuse("ort_profile", ort_profile is not None, _STATS)
    refuse("merge_ort_profile", merge_ort_profile, _STATS)
    refuse("range_opt", range_opt, "every rewrite here holds for all inputs, so leave it out")
    refuse("certify", certify, "compare the outputs with `check_n`")
    refuse("check_hazards", check_hazards, _OWN_ANALYSIS)
    refuse("check_gradients", check_gradients, _OWN_ANALYSIS)
    refuse("gradient_precision", gradient_precision != "fp32", _OWN_ANALYSIS)
    refuse(f"input_fill={input_fill!r}", input_fill not in ("random", *FILLS), f"use {', '.join(FILLS)}")
    if not isinstance(check_n, int) or check_n < 0:
        raise OptionError(f"`check_n` takes the number of checks, not {check_n!r:.60}")
    if not isinstance(input_data, Mapping | None):
        raise OptionError("`input_data` takes a mapping from the names of inputs to arrays")
    inline_up_to = size(external_data_threshold, "external_data_threshold")
    threshold = size(tensor_size_threshold, "tensor_size_threshold")
    skip = skipped(skipped_optimizers, ONNXSIM, "skipped_optimizers")
    skip += ONNXSIM["fuse_bn_into_conv"].split() if skip_fuse_bn else []

    module = read(model)
    _remove_outputs(module, words(unused_output, "unused_output"))
    # The older argument sets the shapes of the check, and those of the model unless it is to stay dynamic.
    older = shapes(input_shapes, module, "input_shapes", least=1)
    fixed = shapes(overwrite_input_shapes, module, "overwrite_input_shapes", least=1)
    tested = older | shapes(test_input_shapes, module, "test_input_shapes")
    options: dict[str, Any] = {
        "passes": None if perform_optimization else _FOLDING_ONLY,
        "skip": [*skip, "fold"] if skip_constant_folding else skip,
        "input_shapes": fixed if dynamic_input_shape else older | fixed,
        "size_threshold": None if tensor_size_threshold == _ANY_SIZE else threshold,
        "freeze_initializers": not mutable_initializer,
        "keep_functions": not inline_functions,
        "target_opset": _latest_opset() if target_opset_version == "latest" else target_opset_version,
    }
    source = module.copy() if check_n else None
    optimize(module, **options)
    check = Check(
        shapes=tested,
        data=input_data or {},
        sets=check_n,
        fill=input_fill,
        rtol=check_rtol,
        atol=check_atol,
        custom_ops=custom_lib,
    )
    ok = source is None or check.passes(source, module, options)
    if output_path is not None and write(module, output_path, inline_up_to) and not check_n:
        import onnx

        return onnx.load(output_path, load_external_data=False), ok
    return as_proto(module), ok


def _is_cpu(provider: object) -> bool:
    """A provider is a name, or a pair of a name and its options."""
    name = provider[0] if isinstance(provider, tuple | list) and provider else provider
    return name == "CPUExecutionProvider"


def _remove_outputs(module: Module, names: list[str]) -> None:
    """The `outputs` option would also remove the inputs that only these need, which onnxsim keeps."""
    graph = module.graph
    present = [str(port.name) for port in graph.ports]
    for name in names:
        if name not in present:
            raise OptionError(
                f"`unused_output`: '{name}' is not an output; give some of {', '.join(present)}"
            )
    if names and set(names) == set(present):
        raise OptionError("`unused_output` names every output; keep at least one")
    for index in reversed(range(len(present))):
        if present[index] in names:
            del graph.outputs[index]


def _latest_opset() -> int:
    import onnx.defs

    return min(onnx.defs.onnx_opset_version(), NEWEST_OPSET)
