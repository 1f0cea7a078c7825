"""Pairs of models that differ in one thing, which a guard of the rule must notice.

They are in near_misses.toml, in the notation of `layer_models.model`. Only the pair's rule runs.

    «a|b»        is `a` in the model on which the rule fires, and `b` in the one that it leaves alone
    ((text))*n   repeats the text, in which `$` counts from 0 and `$+` from 1
    both, when   are options for both models, and for the second alone
    given        are inputs, where random ones do not fit
    unrunnable   says that the second model is malformed, or that onnxruntime lacks its types
    partly       says that the guard only limits how far the rule goes, so the result must just be right
"""

import re
from pathlib import Path

import numpy as np
import pytest
import tomllib
from harness import check
from layer_models import feeding, model

import onnxlathe
from onnxlathe.testing import Fired

PAIRS = tomllib.loads(Path(__file__).with_name("near_misses.toml").read_text("utf-8"))["pair"]


def repeated(match):
    return "".join(match[1].replace("$+", str(k + 1)).replace("$", str(k)) for k in range(int(match[2])))


def side(pair, which, infer=True):
    def spelled(key, default=None):
        choices = str(pair.get(key, default))
        text = re.sub(r"«(.*?)\|(.*?)»", lambda match: match[which], choices, flags=re.DOTALL)
        return re.sub(r"\(\((.*?)\)\)\*(\d+)", repeated, text, flags=re.DOTALL)

    opset, dtype = int(spelled("opset", 18)), spelled("dtype", "float")
    return model(spelled("inputs"), spelled("nodes"), opset, dtype, infer=infer)


def fires(pair, source, options):
    fired = Fired()
    onnxlathe.optimize(source, observers=[fired], **options)
    return pair["rule"] in fired.rules


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair["rule"])
def test_near_miss(pair):
    options = {"passes": [pair["rule"]], **pair.get("both", {})}
    assert pair.get("partly") or fires(pair, side(pair, 1), options)
    options |= pair.get("when", {})
    if pair.get("unrunnable"):
        assert not fires(pair, side(pair, 2, infer=False), options) or pair.get("partly")
        return
    source, feeds = side(pair, 2), None
    if given := pair.get("given"):
        ones = {name: np.ones(data["ones"], "f") for name, data in given.items() if isinstance(data, dict)}
        feeds = feeding(source, **given | ones)
    check(source, feeds=feeds, stays=None if pair.get("partly") else pair["rule"], **options)
