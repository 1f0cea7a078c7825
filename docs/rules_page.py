"""Write rules.md from the rules' docstrings: python docs/rules_page.py"""

from pathlib import Path

from onnxlathe.ir.graph.schemas import first_opset
from onnxlathe.passes.convert.decompose.table import LOWERING
from onnxlathe.passes.pipeline import PASSES, RETYPINGS, SETTLE, SETTLE_DOC
from onnxlathe.passes.rule import REGION

PAGE = Path(__file__).with_name("rules.md")
INTRODUCTION = """\
# Passes and rules

The passes run in the order below, and the rules of each pass stay active during the later ones. `--passes`,
`--skip` and `--enable` accept the name of any pass or rule. `python docs/rules_page.py` generates this page
from the source.

- **Rule** links to the file that defines the rule.
- **Opset** is the lowest opset of a model on which the rule is tried. What it matches may need a later one.
- **Default** says whether a default run uses the rule. A rule that is
  [off](guarantees.md#rewrites-that-are-off-by-default) needs `--enable NAME`. One that is partly on skips
  only the rewrites that some runtime cannot handle. One that runs on request needs an option that rules out
  the op.
- **Exact** marks the rules that preserve every bit of the result. Only these run under `--exact`.
- **Rewrite** uses `a -> b` for "a is replaced with b", and `@` for a matrix product. A constant *broadcasts*
  x if it makes the result's shape larger than that of x.
"""
MOST_KINDS_SHOWN = 6


def tried_on(rule):
    if not rule.kinds or rule.kinds == (REGION,):
        return "each region" if rule.kinds else "every op"
    names = [kind.rpartition("::")[2] for kind in rule.kinds]
    shown = ", ".join(names[:MOST_KINDS_SHOWN])
    return shown if len(names) <= MOST_KINDS_SHOWN else f"{shown} and others"


def link(rule):
    path = rule.function.__module__.removeprefix("onnxlathe.").replace(".", "/")
    return f"[`{rule.name}`](../{path}.py)"


def lowest_opset(rule):
    """A rule needs its own opset, and one in which an operator that it is tried on exists."""
    return max(rule.since, min((first_opset(kind) or 1 for kind in rule.kinds), default=1))


def default(each, rule):
    if rule.decomposes:
        return "on request"
    off = each.off or rule.off
    if off is None:
        return "on"
    return "partly on" if off.partly else "off"


def escaped(text):
    return "".join("\\" + c if c in "\\*|<[_~" else c for c in text)


def with_default(item):
    """The description, followed by the reason why the pass or rule is off by default."""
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
            "| Rule | Opset | Default | Exact | Rewrite |",
            "|---|---|---|---|---|",
        ]
        for rule in each.rules:
            exact = "yes" if rule.exact else "no"
            rewrite = f"{with_default(rule)}<br>*Tried on {tried_on(rule)}.*"
            lines.append(
                f"| {link(rule)} | {lowest_opset(rule)} | {default(each, rule)} | {exact} | {rewrite} |"
            )
        lines.append("")
    lines += [f"## {SETTLE}\n", f"{SETTLE_DOC}\n"]
    for each in RETYPINGS:
        lines += [f"## {each.name}\n", f"{escaped(each.doc)} [Deploying](deploying.md) describes it.\n"]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
