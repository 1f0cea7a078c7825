"""Parsing, partitioning and planning, at two sizes. `python -m benchmarks.toolkit` prints their ratio."""

import pytest

from .toolkit import SIZES, jobs


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("name", ["parse", "partition", "plan_memory"])
def test_growth(benchmark, name, count):
    benchmark.group = name
    assert len(benchmark.pedantic(jobs("chain", count)[name], rounds=2)) >= count // 16
