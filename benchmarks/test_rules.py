"""The latency of each inexact rule's result, beside that of the model without the rule."""

import pytest
from harness import make_feeds, session

from .rules import TIMED, pair


@pytest.mark.parametrize("side", [0, 1], ids=["without", "with"])
@pytest.mark.parametrize("name", TIMED)
def test_result(benchmark, name, side):
    benchmark.group = f"result of {name}"
    model = pair(name, "small")[side]
    assert benchmark(session(model).run, None, make_feeds(model, 0))[0].size
