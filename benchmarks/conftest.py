"""`--model` and `--plugin`, which aim the benchmarks of the stages at the user's own work."""

from pathlib import Path

import pytest

import onnxlathe
from onnxlathe.cli.plugins import load_plugins
from onnxlathe.passes.options import Options
from onnxlathe.passes.pipeline import RETYPINGS, available

_PLUGINS = pytest.StashKey[dict]()


def pytest_addoption(parser):
    add = parser.getgroup("onnxlathe").addoption
    repeated = {"action": "append", "default": [], "metavar": "FILE"}
    add("--model", type=Path, **repeated, help="time the stages on this model, and not on the built-in ones")
    add("--plugin", **repeated, help="also time the rules, passes and kernels of this Python file")


def pytest_configure(config):
    try:
        for path in config.getoption("model"):
            onnxlathe.load(path)
        config.stash[_PLUGINS] = load_plugins(config.getoption("plugin"))
    except onnxlathe.Error as failure:
        raise pytest.UsageError(str(failure)) from None


def _pass_names(config):
    """Those of a default run and of the plugins. The others run only with an option of their own."""
    passes = available(Options.of(config.stash[_PLUGINS]), lowering=False)
    return [each.name for each in passes if each not in RETYPINGS]


def pytest_generate_tests(metafunc):
    if "source" in metafunc.fixturenames:
        sources = metafunc.config.getoption("model") or metafunc.module.BUILT_IN
        metafunc.parametrize("source", sources, ids=lambda each: Path(each).name, scope="module")
    if "pass_name" in metafunc.fixturenames:
        metafunc.parametrize("pass_name", _pass_names(metafunc.config))


def pytest_collection_modifyitems(config, items):
    """Benchmarks that bring their own models say nothing about the user's model or plugin."""
    if config.getoption("model") or config.getoption("plugin"):
        config.hook.pytest_deselected(items=[item for item in items if "source" not in item.fixturenames])
        items[:] = [item for item in items if "source" in item.fixturenames]


@pytest.fixture
def plugins(pytestconfig):
    """The `rules` and `kernels` options."""
    return pytestconfig.stash[_PLUGINS]


@pytest.fixture
def earlier_passes(pytestconfig, pass_name):
    names = _pass_names(pytestconfig)
    return names[: names.index(pass_name)]
