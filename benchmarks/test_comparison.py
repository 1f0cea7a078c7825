"""The comparison itself: it must notice a wrong result, and never rank one."""

import numpy as np
import onnx
import pytest

from . import tables, tools
from .graphs import generate
from .measure import SOURCE, error, measure_model
from .parts import Results


def test_a_wrong_result_fails(tmp_path, monkeypatch):
    onnx.save(generate("chain", 4), tmp_path / "model.onnx")
    np.savez(tmp_path / "feeds0.npz", v0=np.ones((2, 4), np.float32), c=np.array(True))
    wrong = "open(result, 'wb').write(open(source, 'rb').read().replace(b'Cos', b'Tan'))"
    monkeypatch.setitem(tools.PROGRAMS, "wrong", wrong)
    rows = measure_model(tmp_path / "model.onnx", [tools.EXACT, "wrong"])
    assert (rows[SOURCE]["ops"], rows[tools.EXACT]["ops"], rows[tools.EXACT]["identical"]) == (5, 3, True)
    assert "output y is off" in rows["wrong"]["failed"]
    assert "latency" not in rows["wrong"]


@pytest.mark.parametrize(("got", "want"), [([4, 1], 0.25), ([4, np.nan], np.inf), ([4], np.inf)])
def test_error(got, want):
    assert error(np.array([4, 2], float), np.array(got, float)) == want


def test_only_correct_peers_are_rivals():
    rows = {tools.OURS: {"ops": 5}, "onnxsim": {"ops": 1, "failed": "wrong"}, "onnxslim": {"ops": 10}}
    assert tables.ratios({"m": rows}, "ops") == {"m": 0.5}


def test_the_prose_and_the_other_tables_stay(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("a\n<!-- x -->old<!-- /x -->\nb\n<!-- y -->old<!-- /y -->\n")
    tables.write_page(page, {"x": "new"})
    assert page.read_text() == "a\n<!-- x -->\n\nnew\n\n<!-- /x -->\nb\n<!-- y -->old<!-- /y -->\n"


def test_a_failed_result_earns_no_latency():
    results = {"a": {"tool": {"latency": 0.25}}, "b": {"tool": {"failed": "wrong"}}}
    assert tables.mean(tables.shares(results, "tool").values()) == "0.50"


def test_an_interrupted_run_resumes(tmp_path):
    measured = []

    def measure(name):
        measured.append(name)
        if measured == ["a", "b"]:
            raise KeyboardInterrupt
        return len(measured)

    with pytest.raises(KeyboardInterrupt):
        Results(tmp_path, "part").complete("abc", measure)
    Results(tmp_path, "part").complete("abc", measure)
    Results(tmp_path, "part").forget("c")
    assert (measured, Results(tmp_path, "part").figures) == (list("abbc"), {"a": 1, "b": 3})
