"""Generated programs. Set ONNXLATHE_PROGRAMS for a longer run, and ONNXLATHE_SEED for other programs."""

import os
import subprocess
import sys
from collections import Counter

import onnx
import pytest
from generated import reducer
from generated.generator import generate
from generated.properties import PROPERTIES, check, check_optimized, reference_results
from harness import op_types
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import onnxlathe

PROGRAMS = int(os.environ.get("ONNXLATHE_PROGRAMS", 120))
SEED = int(os.environ.get("ONNXLATHE_SEED", 0))


def test_every_property_holds():
    counts, rules = Counter(), set()

    # A smaller number is no smaller program, so the reducer does the shrinking.
    @seed(SEED)
    @settings(
        max_examples=PROGRAMS,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(st.binary(min_size=7, max_size=7).map(int.from_bytes))
    def holds(number):
        case = generate(number)
        results = reference_results(case)
        counts.update(programs=1, ran=bool(results), runs=len(results))
        try:
            rules.update(check(case, results) if results else ())
        except Exception as failure:
            failure.add_note(
                f"{case.options}\n{onnx.printer.to_text(reducer.reduce(case, PROPERTIES).model)}"
            )
            raise

    holds()
    print(f"{dict(counts)}; {len(rules)} rules fired")
    assert counts["ran"] >= 0.95 * PROGRAMS
    assert len(rules) >= min(PROGRAMS // 3, 50)


_DIGESTS = """
import hashlib, pathlib, sys, onnxlathe
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.onnx")):
    result = onnxlathe.emit(onnxlathe.optimize(onnxlathe.load(path)))
    print(path.name, hashlib.sha256(result.SerializeToString()).hexdigest())
"""


def test_the_hash_seed_does_not_matter(tmp_path):
    numbers = range(SEED * PROGRAMS, SEED * PROGRAMS + max(PROGRAMS // 3, 1))
    for number in numbers:
        onnx.save(generate(number).model, tmp_path / f"{number}.onnx")
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", _DIGESTS, tmp_path], env=os.environ | {"PYTHONHASHSEED": each}, text=True
        ).splitlines()
        for each in ("1", "2")
    )
    assert len(first) == len(numbers)
    assert first == second


def test_a_wrong_rule_is_found_and_reduced():
    @onnxlathe.rule("Relu")
    def drop_relu(op, build):
        return op.operands[0]

    cases = (generate(number)._replace(options={"rules": [drop_relu]}) for number in range(300))
    failing = next(
        case
        for case in cases
        if "Relu" in op_types(case.model) and reducer.failure_of(case, [check_optimized])
    )
    reduced = reducer.reduce(failing, [check_optimized])
    assert "Relu" in op_types(reduced.model)
    assert len(reduced.model.graph.node) <= 2


@pytest.mark.parametrize("number", [104846, 116379])
def test_programs_that_misled_the_loader_at_opset_10(number):
    case = generate(number)
    assert check(case, reference_results(case))
