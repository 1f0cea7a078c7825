"""What must hold for every valid program."""

import contextlib
import logging
import re

import numpy as np
import onnx
from generated.scope import ORDINARY, SPECIAL
from harness import assert_same, op_types, session
from reality import contradictions

import onnxlathe
from onnxlathe.debug import Validate
from onnxlathe.ir import verify
from onnxlathe.passes.rewrite.worklist import MISTAKE


class Fired(onnxlathe.Observer):
    def __init__(self):
        self.rules, self.over_budget = [], False

    def refused(self, rule, op, reason):
        assert not reason.startswith(MISTAKE), f"{rule}: {reason}"
        self.over_budget |= "would grow" in reason

    def rewritten(self, rewrite, module):
        self.rules.append(rewrite.rule)


class _NothingMalformed(logging.Handler):
    def emit(self, record):
        assert "is malformed" not in record.getMessage(), record.getMessage()


@contextlib.contextmanager
def _nothing_malformed():
    log, handler = logging.getLogger("onnxlathe"), _NothingMalformed()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def reference_results(case):
    """The source's results in each trial that it runs in; none if onnx or onnxruntime rejects it."""
    results = {}
    with contextlib.suppress(Exception):
        onnx.checker.check_model(case.model, full_check=True)
        source = session(case.model)
        for trial, feeds in case.feeds.items():
            with contextlib.suppress(Exception):
                results[trial] = source.run(None, feeds)
    return results


def check_facts(case, results):
    """Inferred types, shapes and contents are true, and a symbol is one number in a run."""
    module = onnxlathe.infer(onnxlathe.lower(case.model))
    values = [v for region in module.graph.regions() for v in region.values() if not v.is_constant]
    pairs = [
        (value, case.values[value.name]) for value in values if value.dtype and value.name in case.values
    ]
    for trial in results.keys() - {SPECIAL}:
        computed = [
            (v, known.data[trial]) for v, known in pairs if trial in known.data and known.scope.runs_in(trial)
        ]
        assert not (false := list(contradictions(computed))), f"trial {trial}: {false}"


def check_round_trip(case, results):
    module = onnxlathe.lower(case.model)
    verify(module)
    assert onnxlathe.emit(module) == case.model, "the round trip changes the model"


def _assert_same_to_half_precision(want, got):
    if isinstance(want, list):
        for a, b in zip(want, got, strict=True):
            _assert_same_to_half_precision(a, b)
    elif want.dtype.kind == "f":
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        # A few units in the last place of the largest rounded value.
        np.testing.assert_allclose(got, want, rtol=1e-2, atol=2**-4)
    else:
        assert_same(want, got)


def _has_empty_tensor(case, trial):
    arrays = (value.data.get(trial) for value in case.values.values())
    return any(isinstance(array, np.ndarray) and not array.size for array in arrays)


def check_optimized(case, results, **options):
    """Returns the names of the rules that fired."""
    fired, exact, options = Fired(), options.get("exact", False), case.options | options
    validate = Validate()
    module = onnxlathe.optimize(onnxlathe.lower(case.model), observers=[fired, validate], **options)
    assert not validate.failures, str(validate.failures[0])
    verify(module)
    result = onnxlathe.emit(module)
    onnx.checker.check_model(result, full_check=True)
    try:
        optimized = session(result)
    except Exception as failure:
        # onnxruntime lacks some kernels, such as Relu for int64, and finds the function body that stands in
        # for one under some opsets only.
        lacking = re.search(r"Could not find an implementation for (\w+)", str(failure))
        if "target_opset" in options and lacking and lacking[1] in op_types(case.model):
            return fired.rules
        raise
    trials = results.keys() if exact else results.keys() - {SPECIAL}
    # A target opset is the user's consent to Attention, which onnxruntime does not run on empty tensors.
    may_refuse_empties = "attention" in fired.rules and "target_opset" in options
    for trial in trials & ORDINARY if may_refuse_empties else trials:
        try:
            got = optimized.run(None, case.feeds[trial])
        except Exception as failure:
            if may_refuse_empties and "Attention node" in str(failure) and _has_empty_tensor(case, trial):
                continue
            raise
        if case.computes_half and not exact:
            _assert_same_to_half_precision(results[trial], got)
        else:
            assert_same(results[trial], got, exact)
    if "rewrite_limit" not in options and onnxlathe.optimize(result, **options) != result:
        # Each run has a size budget of its own, so a second may afford what the first could not.
        assert fired.over_budget and options.get("size_threshold") != 0, "a second run changes the model"
    return fired.rules


def check_exact(case, results):
    return check_optimized(case, results, exact=True)


PROPERTIES = (check_round_trip, check_facts, check_optimized, check_exact)


def check(case, results, properties=PROPERTIES):
    """Returns the names of the rules that fired."""
    with _nothing_malformed(), np.errstate(all="ignore"):
        return {rule for each in properties for rule in each(case, results) or ()}
