"""Write rules.md from the rules' docstrings: python docs/rules_page.py"""

from pathlib import Path

from onnxlathe.passes.lowering.table import LOWERING
from onnxlathe.passes.pipeline import PASSES, SETTLE, SETTLE_DOC
from onnxlathe.passes.rule import REGION

PAGE = Path(__file__).with_name("rules.md")
INTRODUCTION = """\
# Passes and rules

`python docs/rules_page.py` writes this page from the source. The passes run in this order, and the rules of
each stay in force through the later ones. `--passes` and `--skip` take any name here. A rule marked exact
keeps every bit, and runs under `--exact`. What is
[off by default](guarantees.md#rewrites-that-are-off-by-default) runs with `--enable NAME`.
"""
MOST_KINDS_SHOWN = 6


def tried_on(rule):
    if not rule.kinds or rule.kinds == (REGION,):
        return "each region" if rule.kinds else "every op"
    names = [kind.rpartition("::")[2] for kind in rule.kinds]
    shown = ", ".join(names[:MOST_KINDS_SHOWN])
    return shown if len(names) <= MOST_KINDS_SHOWN else f"{shown}, ..."


def escaped(text):
    return "".join("\\" + c if c in "\\*|<[_~" else c for c in text)


def with_default(item):
    """The description, and why the pass or rule waits until it is enabled."""
    if item.off is None:
        return escaped(item.doc)
    return (
        f"{escaped(item.doc)} **{'Partly off' if item.off.partly else 'Off'} by default:** {item.off.reason}."
    )


def page():
    lines = [INTRODUCTION]
    for each in [*PASSES, LOWERING]:
        lines += [
            f"## {each.name}\n",
            f"{with_default(each)}\n",
            "| Rule | Tried on | Exact | Rewrite |",
            "|---|---|---|---|",
        ]
        for rule in each.rules:
            lines.append(
                f"| `{rule.name}` | {tried_on(rule)} | {'yes' * rule.exact} | {with_default(rule)} |"
            )
        lines.append("")
    return "\n".join([*lines, f"## {SETTLE}\n", f"{SETTLE_DOC}\n"])


if __name__ == "__main__":
    PAGE.write_text(page())
