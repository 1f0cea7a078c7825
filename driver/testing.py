"""Testing a rule: optimize a small model, and judge the result by onnxruntime.

docs/testing.md is the manual. A failure is an AssertionError, so any test runner will do.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeAlias

import attrs
from onnx import ModelProto

from .api import optimize
from .debug.compare.agreement import Tolerance
from .debug.inputs.small import TRIALS, make_feeds
from .debug.inputs.text import as_model, nodes, parse
from .debug.runtime.mixed import Mixed, needs_kernels
from .debug.runtime.runner import on_inputs, onnxruntime, session
from .debug.search.exploration import explore
from .debug.search.reduction import invalidity
from .debug.validate.validator import Validate
from .frontend.loader import lower
from .ir.errors import OptionError
from .ir.graph.module import Module
from .ir.graph.op import Op
from .ir.graph.verifier import verify
from .passes.observer import Observer, Rewrite
from .passes.options import Options
from .passes.pipeline import available, plain
from .passes.rewrite.worklist import MISTAKE
from .passes.rule import Kernel

__all__ = ["assert_equivalent", "check", "explore", "op_types", "parse"]

Feeds: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

P = ParamSpec("P")
# Unlike those of `--check`, these do not grow with an output's magnitude. All other types must be equal.
_TOLERANCES = {
    "float16": Tolerance(1e-2, 1e-3),
    "float32": Tolerance(1e-4, 1e-5),
    "float64": Tolerance(1e-4, 1e-5),
}
_EQUAL, _EXACT = Tolerance(0.0, 0.0), Tolerance(0.0, 0.0, signed_zeros=True)
_MAX_KEPT = 6


def op_types(model: ModelProto) -> list[str]:
    """The operators other than Constant, in order, through subgraphs and functions."""
    every = [*nodes(model.graph), *(node for function in model.functions for node in nodes(function))]
    return [node.op_type for node in every if node.op_type != "Constant"]


@attrs.frozen
class _Arguments(Options):
    """The parameters of `check`, for type checkers and editors."""

    model: str | ModelProto
    expect: str | None = None
    fires: str | None = attrs.field(default=None, kw_only=True)
    stays: str | None = attrs.field(default=None, kw_only=True)
    opset: int = attrs.field(default=18, kw_only=True)
    feeds: Feeds = attrs.field(default=None, kw_only=True)


def _taking(arguments: Callable[P, object]) -> Callable[[Callable[..., ModelProto]], Callable[P, ModelProto]]:
    return lambda function: function


@_taking(_Arguments)
def check(
    model: str | ModelProto,
    expect: str | None = None,
    *,
    fires: str | None = None,
    stays: str | None = None,
    opset: int = 18,
    feeds: Feeds = None,
    **options: Any,
) -> ModelProto:
    """Optimize, and require a valid model that computes the same and that a second run leaves alone.

    Each rewrite must also pass the validator.

    `expect` lists the operators left, `fires` names rules that must fire, and `stays` names rules
    that must not; each is a string of words. With `expect` or `fires`, the model is also optimized
    with some of its inner tensors kept. The options are those of `optimize`. Returns the result.
    """
    source = as_model(model, opset)
    options.setdefault("enable", (stays or "").split())  # or a rule that is off would stay for no reason
    chosen = Options.of(options)
    wanted, unwanted = _rules(fires, chosen), _rules(stays, chosen)
    fired, validate = Fired(), Validate(chosen.kernels)
    result = _optimized(source, chosen, observers=[fired, validate, *chosen.observers])
    try:
        for name in wanted:
            _require(name in fired.rules, f"{name} did not fire; {fired}")
        for name in unwanted:
            _require(name not in fired.rules, f"{name} fired")
        if expect is not None:
            left = op_types(result)
            _require(left == expect.split(), f"the operators left are '{' '.join(left)}', not '{expect}'")
        _require(not validate.failures, "".join(f"{failure}\nResult:" for failure in validate.failures[:1]))
        _require_valid(result)
        assert_equivalent(source, result, feeds, chosen.exact, kernels=chosen.kernels)
        again = Fired()
        is_settled = _optimized(result, chosen, observers=[again]) == result
        _require(is_settled, f"a second run changes the model; {again}")
    except AssertionError as failure:
        raise AssertionError(f"{failure}\n{lower(result)}") from None
    if expect is not None or fires:
        for name in _inner_tensors(source):
            _require_kept(source, name, feeds, chosen)
    return result


def assert_equivalent(
    source: ModelProto,
    result: ModelProto,
    feeds: Feeds = None,
    exact: bool = False,
    *,
    kernels: Sequence[Kernel] = (),
) -> None:
    """Require equal outputs in onnxruntime, on one set of inputs, on several, or on generated ones.

    Generated inputs that the source rejects are passed over, but it must take the first. A model with a
    vendor op that one of the `kernels` computes runs in our interpreter.
    """
    before, after = _loaded(source, "source", kernels), _loaded(result, "result", kernels)
    given = [feeds] if isinstance(feeds, Mapping) else feeds
    for trial, inputs in enumerate(given or [make_feeds(source, trial) for trial in range(TRIALS)]):
        where = on_inputs(inputs, " on")
        try:
            want = before(inputs)
        except Exception as failure:  # onnxruntime's errors share no base class
            if given or not trial:
                raise AssertionError(
                    f"the source fails{where}; give `feeds` that suit it: {failure}"
                ) from None
            continue
        try:
            got = after(inputs)
        except Exception as failure:
            raise AssertionError(f"the result fails{where}: {failure}") from None
        _require(len(got) == len(want), f"the result has {len(got)} outputs, not {len(want)}")
        for output, a, b in zip(source.graph.output, want, got, strict=True):
            try:
                assert_same(a, b, exact)
            except AssertionError as failure:
                raise AssertionError(f"output '{output.name}' differs{where}: {failure}") from None


def assert_same(want: Any, got: Any, exact: bool = False) -> None:
    """Compare two outputs of onnxruntime, or two lists of them."""
    if isinstance(want, list) and isinstance(got, list) and len(got) == len(want):
        for a, b in zip(want, got, strict=True):
            assert_same(a, b, exact)
        return
    tolerance = _EXACT if exact else _TOLERANCES.get(str(getattr(want, "dtype", None)), _EQUAL)
    fault, _ = tolerance.differ(want, got)
    _require(not fault, f"it {fault}")


class Fired(Observer):
    """Lists the rules that fire, and verifies the IR after each."""

    def __init__(self) -> None:
        self.rules: list[str] = []

    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        verify(module)
        self.rules.append(rewrite.rule)

    def refused(self, rule: str, op: Op, reason: str) -> None:
        _require(not reason.startswith(MISTAKE), f"{rule}: {reason}")

    def __str__(self) -> str:
        return f"the rules that fired: {', '.join(dict.fromkeys(self.rules)) or 'none'}"


def _require(holds: bool, message: str) -> None:
    """Not an `assert`, which `python -O` would drop."""
    if not holds:
        raise AssertionError(message)


def _rules(words: str | None, options: Options) -> list[str]:
    """The rules of these names. A misspelled one would never fire, and so would always stay."""
    known = {plain(rule.name): rule.name for pass_ in available(options) for rule in pass_.rules}
    for name in (words or "").split():
        if plain(name) not in known:
            raise OptionError(f"'{name}' is not a rule; name a built-in one, or one that is in `rules`")
    return [known[plain(name)] for name in (words or "").split()]


def _optimized(model: ModelProto, options: Options, **changed: Any) -> ModelProto:
    return optimize(model, **attrs.asdict(options, recurse=False) | changed)


def _loaded(model: ModelProto, role: str, kernels: Sequence[Kernel]) -> Callable[[Any], list[Any]]:
    onnxruntime()  # its absence is no fault of the model
    if kernels and needs_kernels(module := lower(model), kernels):
        return lambda feeds: list(Mixed(module, kernels).run(feeds).values())
    try:
        return functools.partial(session(model).run, None)
    except Exception as failure:
        raise AssertionError(f"onnxruntime rejects the {role}: {failure}") from None


def _require_valid(result: ModelProto) -> None:
    _require(not (cause := invalidity(result)), f"onnx's checker rejects the result: {cause}")


def _inner_tensors(model: ModelProto) -> list[str]:
    """A few results of the main graph's nodes that are not outputs, evenly spaced."""
    outputs = {"", *(info.name for info in model.graph.output)}
    names = [name for node in model.graph.node for name in node.output if name not in outputs]
    return names[:: -(-len(names) // _MAX_KEPT) or 1]


def _require_kept(source: ModelProto, name: str, feeds: Feeds, options: Options) -> None:
    """With `keep`, the tensor survives under its name and with its values, and the outputs stay right."""
    result = _optimized(source, options, keep=[name, *options.keep], observers=())
    try:
        _require_valid(result)
        assert_equivalent(_exposing(source, name), _exposing(result, name), feeds, kernels=options.kernels)
    except AssertionError as failure:
        raise AssertionError(f"with keep={name!r}: {failure}\n{lower(result)}") from None


def _exposing(model: ModelProto, name: str) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    copy.graph.output.add(name=name)
    return copy
