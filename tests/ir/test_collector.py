"""Runs that overlap leave the cyclic collector as it was."""

import gc

import pytest

from onnxlathe.ir.collector import age_all, collector_paused


@pytest.fixture(autouse=True)
def collector_restored():
    yield
    gc.enable()


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_runs_end_in_any_order(enabled, order):
    (gc.enable if enabled else gc.disable)()
    runs = [collector_paused(), collector_paused()]
    for run in runs:
        run.__enter__()
        assert not gc.isenabled()
    for run in runs[::order]:
        run.__exit__(None, None, None)
    assert gc.isenabled() == enabled


def test_a_run_ends_just_as_another_has_looked(monkeypatch):
    first, isenabled = collector_paused(), gc.isenabled
    first.__enter__()

    def look():
        answer = isenabled()
        first.__exit__(None, None, None)
        return answer

    monkeypatch.setattr(gc, "isenabled", look)
    with collector_paused():
        pass
    assert isenabled()


def test_ageing_leaves_frozen_objects_frozen():
    gc.freeze()
    try:
        age_all()
        assert gc.get_freeze_count()
    finally:
        gc.unfreeze()
    age_all()
    assert not gc.get_freeze_count()
