"""A pytest plugin that records the cases that the tests give to `check`.

It replaces `check` by a plain run of the optimizer, so the outcomes of the tests mean nothing.
"""

import contextlib
import os
import pickle
import random

import onnxlathe
from onnxlathe import testing

_cases = []


def _record(model, expect=None, *, fires=None, stays=None, opset=18, feeds=None, **options):
    source = testing.parse(model, opset) if isinstance(model, str) else model
    options.setdefault("enable", (stays or "").split())
    observers, fired = options.pop("observers", ()), testing.Fired()
    result = onnxlathe.optimize(source, observers=[fired, *observers], **options)
    if options.keys().isdisjoint({"rules", "kernels", "shapes"}):
        test = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        rules = fires.split() if fires else [] if stays else list(dict.fromkeys(fired.rules))
        serialized = source.SerializeToString()
        _cases.append(
            {"test": test, "serialized": serialized, "options": options, "fires": rules, "feeds": feeds}
        )
    return result


def pytest_addoption(parser):
    parser.addoption("--record", required=True, help="the file to write")
    parser.addoption("--sample", type=int, help="run only this many tests, always the same ones")


def pytest_configure():
    testing.check = _record


def pytest_collection_modifyitems(config, items):
    if config.option.sample:
        items[:] = random.Random(0).sample(items, config.option.sample)


def pytest_runtest_setup(item):
    """The decompositions are also tested on onnx's node tests, which do not go through `check`."""
    if item.path.name == "test_node_cases.py":
        item.module.fault = _record_node_case


def _record_node_case(model, feeds, wanted, **options):
    with contextlib.suppress(onnxlathe.OptionError):
        _record(model, feeds=feeds, **options)


def pytest_sessionfinish(session):
    with open(session.config.option.record, "wb") as file:
        pickle.dump(_cases, file)
