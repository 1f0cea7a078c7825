"""A pytest plugin that fails a run of all tests if some guard of a rule never objected in it.

PYTHONPATH=tests pytest -p exploration.triggers
"""

import pytest
from exploration.instrument import GUARDS, instrument_rules

instrument_rules()


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    GUARDS.all.update(node.workeroutput["guards"])
    GUARDS.objected.update(node.workeroutput["objected"])


def pytest_sessionfinish(session):
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput.update(guards=list(GUARDS.all), objected=list(GUARDS.objected))
    elif GUARDS.all - GUARDS.objected:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    untriggered = sorted(GUARDS.all - GUARDS.objected)
    terminalreporter.section(f"{len(untriggered)} of {len(GUARDS.all)} guards have no test")
    for guard in untriggered:
        terminalreporter.line(guard)
