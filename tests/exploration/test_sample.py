"""A fixed sample of the rules' own cases has no faulty variant. `everything.py` explores them all."""

import itertools

from exploration.cases import in_turns, recorded

from onnxlathe.debug.search.exploration import _Judge
from onnxlathe.testing import explore


def test_a_sample_of_the_firing_cases(tmp_path):
    sources = ["passes/rules", "passes/convert/decompose/test_decompositions.py"]
    pairs = in_turns(recorded(tmp_path / "cases.pickle", sources, sample=120), seed=0)
    # Some cases run only on the feeds of their tests, and `explore` generates its own.
    runnable = ((rule, case) for rule, case in pairs if _Judge(case.model, rule, {}).runs(case.model))
    sample = itertools.islice(runnable, 25)
    found = [explore(case.model, fires=rule, tries=20, **case.options) for rule, case in sample]
    assert len(found) == 25 and sum(exploration.fired for exploration in found) > 150
