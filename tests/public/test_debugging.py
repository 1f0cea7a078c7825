"""`onnxlathe.debug`: observers, checking and bisecting."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from samples import X, basic, cli, file, has_keys, same, wrong_rule

from onnxlathe import load, optimize
from onnxlathe.debug import Culprit, Dumps, Explain, Report, Stats, Verdict, bisect, check
from onnxlathe.testing import parse

pytestmark = pytest.mark.usefixtures("empty_folder")


def test_observers_do_not_change_the_result():
    stats, story, report, after, changed = Stats(), Explain("a"), Report(), io.StringIO(), io.StringIO()
    watchers = [
        stats,
        story,
        report,
        Dumps(after, after=["fold"]),
        Dumps(changed, changed=True),
        Dumps("text"),
        Dumps("models", format="onnx"),
    ]
    assert optimize(basic(), observers=watchers) == optimize(basic())
    has_keys(json.loads(json.dumps(stats.to_dict())), "passes rules refused")
    assert (
        "multiply_by_one" in str(stats)
        and "multiply_by_one" in str(story)
        and "multiply_by_one" in json.dumps(story.to_dict())
    )
    assert "Relu" in after.getvalue() and "Sqrt" not in after.getvalue()
    assert any(line.startswith("-") and "Sqrt" in line for line in changed.getvalue().splitlines())
    assert (
        "Sqrt" in min(Path("text").iterdir()).read_text()
        and "Sqrt" not in max(Path("text").iterdir()).read_text()
    )
    same(next(Path("models").glob("*after-fold.onnx")), basic(), x=X)
    report.write("r.html")
    assert (
        isinstance(report, Stats)
        and "multiply_by_one" in Path("r.html").read_text()
        and "<script" not in Path("r.html").read_text()
    )


def test_checking():
    path, bad = file(basic()), optimize(basic(), rules=wrong_rule())
    np.savez("data.npz", x=X)
    good = check(path, optimize(load(path)))
    assert isinstance(good, Verdict) and good and good.status == "passed" and good.detail
    for data in (None, "data.npz", {"x": X}, ["data.npz", {"x": -X}]):
        verdict = check(basic(), bad, test_data=data)
        assert (
            not verdict and (verdict.status, verdict.output) == ("failed", "y") and verdict.difference > 0.1
        )
    assert check(basic(), bad, atol=10) and check(basic(), bad, test_data={"x": X}, rtol=1e6, atol=0)
    vendor = parse("g (float[2] x) => (float[2] y) { y = my.Op(x) }", my=1)
    unknown = check(vendor, vendor)
    assert not unknown and unknown.status == "not checked"


def test_bisecting():
    path = file(basic())
    np.savez("data.npz", x=X)
    assert bisect(path) is None and bisect(basic(), rules=wrong_rule(), rtol=1, atol=10) is None
    culprit = bisect(path, rules=[wrong_rule()], reproducer="repro.onnx", test_data="data.npz")
    assert (
        isinstance(culprit, Culprit)
        and culprit.rule == "wrong"
        and "wrong" in str(culprit)
        and "Sigmoid" in culprit.op
    )
    assert (
        culprit.failure
        and culprit.runs > 0
        and culprit.reproduces
        and "Sigmoid" in str(culprit.before)
        and "Tanh" in str(culprit.after)
    )
    assert not check(
        culprit.reproducer,
        optimize(load(culprit.reproducer), rules=wrong_rule()),
        test_data=culprit.test_data,
    )
    assert check(path, optimize(basic(), rules=wrong_rule(), rewrite_limit=culprit.number - 1))
    assert not check(path, optimize(basic(), rules=wrong_rule(), rewrite_limit=culprit.number))


def test_short_names():
    wordy = parse(
        "g (float[2] x) => (float[2] y) { a_rather_long_name = Exp(x)  y = Neg(a_rather_long_name) }"
    )
    optimize(wordy, observers=Dumps(stream := io.StringIO(), short_names=True))
    for text in (stream.getvalue(), cli("print", file(wordy), "--short-names")[0]):
        assert "Exp" in text and "a_rather_long_name" not in text
