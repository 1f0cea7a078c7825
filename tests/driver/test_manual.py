"""The examples in the manual run, and its sessions give the output that they show."""

import doctest
import importlib
import re
import runpy
import shlex
import sys
from pathlib import Path

import attrs
import onnx
import pytest

import onnxlathe
from onnxlathe.cli.main import main
from onnxlathe.passes.options import Options

DOCS = Path(__file__).parents[2] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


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


@pytest.mark.parametrize(
    ("page", "code"),
    [(page.name, code) for page in PAGES for code in blocks(page, "python")],
    ids=lambda text: text if text.endswith(".md") else "example",
)
def test_python_example(folder, page, code):
    names = {}
    exec(compile(code, page, "exec"), names)
    if "module" in names:
        onnx.checker.check_model(onnxlathe.emit(names["module"]))


def test_the_page_of_rules_is_current():
    script = runpy.run_path(DOCS / "rules_page.py")
    assert script["PAGE"].read_text() == script["page"](), "run python docs/rules_page.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"\\\[.*", "", page.read_text())
    ):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_every_public_name_and_option_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    packages = ["onnxlathe", "onnxlathe.ir", "onnxlathe.ir.analysis", "onnxlathe.debug"]
    names = [name for package in packages for name in importlib.import_module(package).__all__]
    assert [
        name for name in [*names, *attrs.fields_dict(Options)] if not re.search(rf"\b{name}\b", manual)
    ] == []
