"""The decisions of `--tune`. The clock is replaced, so that no test depends on the machine."""

import json
import sys

import numpy as np
import pytest
from harness import parse

import onnxlathe
from onnxlathe.debug.tuning import search, timing
from onnxlathe.debug.tuning.timing import Ratio

TEXT = """g (float[n,8,3,4] x) => (float[n,8,3,4] y) <float two = {2}, float k = {0.3}>
    { p = Pow(x, two)  s = Sin(p)  y = Add(s, k) }"""
WIN, WITHIN_NOISE = Ratio(0.8, 0.01), Ratio(0.98, 0.03)


@pytest.fixture
def timed(monkeypatch):
    def answer(*ratios, memory=(1, 1, 1)):
        times, peaks = iter(ratios), iter(memory)
        monkeypatch.setattr(search, "compared", lambda *_: next(times))
        monkeypatch.setattr(search, "peak_memory", lambda *_: next(peaks))

    return answer


def test_only_a_gain_beyond_the_noise_is_kept(timed):
    timed(WITHIN_NOISE, WIN)
    assert onnxlathe.tune(parse(TEXT), strip_metadata=True) == {
        "strip_metadata": True,
        "enable": ["small_power"],
    }


def test_a_winner_that_needs_much_memory_is_dropped(timed):
    timed(WIN, WIN, memory=(100, 151, 150))
    assert onnxlathe.tune(parse(TEXT)) == {"enable": ["small_power"]}


@pytest.mark.parametrize(
    "options", [{"exact": True}, {"skip": "tuning"}, {"only_ops": ["Pow", "Sin", "Add"]}]
)
def test_the_options_still_hold(timed, options):
    timed()
    assert onnxlathe.tune(parse(TEXT), **options) == options


def test_a_candidate_that_differs_is_not_timed(timed, monkeypatch):
    @onnxlathe.rule("Pow")
    def wrong(op, build):
        return op.operands[0]

    def optimized(module, **options):
        return onnxlathe.optimize(module, **options | {"rules": [wrong] * (len(options["enable"]) == 1)})

    timed()
    monkeypatch.setattr(search, "optimize", optimized)
    assert onnxlathe.tune(parse(TEXT)) == {}


def test_the_flags_give_the_same_bytes(timed, cli, write, folder):
    write(TEXT, "m.onnx")
    np.savez("data.npz", x=np.ones((5, 8, 3, 4), np.float32))
    timed(WIN, WIN)
    found = json.loads(cli("m.onnx tuned.onnx --tune --sample-data data.npz --json").out)["tuning"]
    assert found["shapes"] == {"x": [5, 8, 3, 4]} and found["time"]["share"] == pytest.approx(0.64)
    cli(f"m.onnx again.onnx {' '.join(found['flags'])}")
    assert (folder / "tuned.onnx").read_bytes() == (folder / "again.onnx").read_bytes()


def test_without_time_the_result_is_the_default_one(cli, write, folder):
    write(TEXT, "m.onnx")
    out = cli("m.onnx tuned.onnx --tune --tune-seconds 0.000001").out
    assert "out of time" in out and "generated inputs x[" in out and "default result" in out
    cli("m.onnx default.onnx")
    assert (folder / "tuned.onnx").read_bytes() == (folder / "default.onnx").read_bytes()


def test_the_real_clock_and_memory_give_figures(write, folder, monkeypatch):
    write(TEXT, "m.onnx")
    feeds = {"x": np.ones((1, 8, 3, 4), np.float32)}
    with search.Runner("m.onnx") as old, search.Runner("m.onnx") as new:
        assert timing.compared(old, new, feeds, float("inf")).share > 0
    assert timing.peak_memory("m.onnx", feeds, 1, None) > 1000


def test_errors(cli, write, monkeypatch):
    write(TEXT, "m.onnx")
    assert "--tune" in cli("m.onnx o.onnx --threads 2", 2).err
    assert "positive" in cli("m.onnx o.onnx --tune --threads 0", 1).err
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in cli("m.onnx o.onnx --tune", 1).err
