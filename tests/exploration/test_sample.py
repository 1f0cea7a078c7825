"""A fixed sample of the rules' own cases has no faulty variant. `everything.py` explores them all."""

from exploration.cases import in_turns, recorded

from onnxlathe.testing import explore


def test_a_sample_of_the_firing_cases(tmp_path):
    sources = ["passes/rules", "passes/convert/decompose/test_decompositions.py"]
    pairs = in_turns(recorded(tmp_path / "cases.pickle", sources, sample=120), seed=0)[:25]
    found = [explore(case.model, fires=rule, tries=20, **case.options) for rule, case in pairs]
    assert len(found) == 25 and sum(exploration.fired for exploration in found) > 150
