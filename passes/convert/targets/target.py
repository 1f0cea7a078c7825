"""Targets: what one runtime or toolchain requires of a model, as read from a JSON file."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import attrs

from ....ir.errors import OptionError
from ....ir.graph.op import NEWEST_OPSET
from ....ir.graph.schemas import first_opset, unknown_operator
from ..decompose.forms import NAMED_FORMS

_SHIPPED = Path(__file__).parent
_OPSETS = ("min", "preferred", "max")
_OPERATORS, _RULES = ("avoid", "forbid", "only", "lacks"), ("enable", "skip")
_OPTIONS = {"max_rank": int, "int32": bool, "ir_version": int}


@attrs.frozen(kw_only=True)
class Target:
    """The mappings go from an operator, form or rule to the reason for it, which may be empty."""

    name: str
    opsets: Mapping[str, int]
    avoid: Mapping[str, str]
    forbid: Mapping[str, str]
    # None allows all operators.
    only: Mapping[str, str] | None
    enable: Mapping[str, str]
    skip: Mapping[str, str]
    # The options of `optimize` that it sets.
    options: Mapping[str, Any]


def shipped_targets() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.json"))


def read_target(given: str | os.PathLike[str]) -> Target:
    """The shipped target of this name, or the one in this file."""
    name = os.fspath(given)
    is_shipped = isinstance(given, str) and name.lower() in shipped_targets()
    try:
        text = (_SHIPPED / f"{name.lower()}.json" if is_shipped else Path(name)).read_bytes()
    except (OSError, ValueError) as failure:
        cause = failure.strerror if isinstance(failure, OSError) else failure
        choices = ", ".join(shipped_targets())
        raise OptionError(f"target '{name}': {cause}; give one of {choices}, or a JSON file") from None
    try:
        return _target(name, json.loads(text, object_pairs_hook=_without_repeats))
    except json.JSONDecodeError as failure:
        fault = f"line {failure.lineno}, column {failure.colno} is not JSON: {failure.msg}"
    except UnicodeDecodeError:
        fault = "the file is not Unicode text; save it as UTF-8"
    except (ValueError, RecursionError) as failure:
        fault = str(failure)
    raise OptionError(f"target '{name}': {fault}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f'"{key}" is given twice; merge the two')
        found[key] = value
    return found


def _target(name: str, data: object) -> Target:
    fields = _object(data, "the file", ("measured_on", "opsets", *_OPERATORS, *_RULES, *_OPTIONS))
    named = {key: _reasons(key, fields.get(key, {})) for key in (*_OPERATORS, *_RULES)}
    for key in _OPERATORS:
        for each in named[key]:
            if each not in NAMED_FORMS and "::" not in each and first_opset(each) is None:
                forms = ", ".join(form for form in NAMED_FORMS if first_opset(form) is None)
                remedy = f"write domain::Name for a vendor operator, or one of the forms {forms}"
                raise ValueError(f'"{key}": {unknown_operator(each, 1)}; {remedy}')
    only = named.pop("only")
    named["avoid"] = dict.fromkeys(named.pop("lacks"), "it has no such operator") | named["avoid"]
    options = {key: fields[key] for key in _OPTIONS if key in fields}
    for key, given in options.items():
        if type(given) is not _OPTIONS[key] or fields[key] < 0:
            what = "true or false" if _OPTIONS[key] is bool else "a non-negative integer"
            raise ValueError(f'"{key}" takes {what}, not {json.dumps(given):.40}')
    opsets = _opsets(fields.get("opsets", {}))
    return Target(name=name, opsets=opsets, only=only if "only" in fields else None, options=options, **named)


def _object(data: object, what: str, keys: Collection[str]) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise ValueError(f"{what} must be an object with some of the keys {', '.join(keys)}")
    for key in data:
        if key not in keys:
            raise ValueError(f'{what} has the unknown key "{key}"; the keys are {", ".join(keys)}')
    return data


def _reasons(key: str, data: object) -> dict[str, str]:
    if isinstance(data, list) and all(isinstance(each, str) for each in data):
        return dict.fromkeys(data, "")
    if isinstance(data, dict) and all(isinstance(each, str) for each in data.values()):
        return data
    raise ValueError(f'"{key}" takes a list of names, or an object with a reason for each name')


def _opsets(data: object) -> dict[str, int]:
    fields = _object(data, '"opsets"', (*_OPSETS, "reason"))
    opsets = {key: fields[key] for key in _OPSETS if key in fields}
    for key, opset in opsets.items():
        # A runtime may take more opsets than are known here.
        if type(opset) is not int or opset < 1 or (opset > NEWEST_OPSET and key != "max"):
            raise ValueError(f'"opsets": "{key}" takes 1 to {NEWEST_OPSET}, not {json.dumps(opset):.40}')
    if list(opsets.values()) != sorted(opsets.values()):
        raise ValueError(f'"opsets" must have {" <= ".join(opsets)}')
    return opsets
