"""The sessions in the pages on the command line and on debugging give the output that they show."""

import doctest
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from onnxlathe.cli.main import main

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)


def without_figures(text):
    """Times and rounding differ between machines."""
    return re.sub(r"\d[\d,]*(\.\d+)?(e-\d+)?", "0", text)


@pytest.mark.parametrize(
    "session",
    blocks("command-line.md", "console") + blocks("debugging.md", "console"),
    ids=lambda text: text.split("\n")[0],
)
def test_session(folder, capsys, monkeypatch, session):
    for step in re.split(r"^\$ ", session, flags=re.M)[1:]:
        line, _, shown = step.partition("\n")
        program, *words = shlex.split(line)
        if program == "python":
            monkeypatch.setattr(sys, "argv", words)
            runpy.run_path(words[0])
        else:
            main(words)
        printed = "".join(capsys.readouterr())
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(*map(without_figures, (shown, printed)), flags), printed


def test_python_example(folder):
    (code,) = blocks("debugging.md", "python")
    exec(code, {})
    assert "Gelu" in Path("report.html").read_text()
