"""`onnxlathe bisect IN`."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

import attrs

from ...debug import Culprit, bisect
from ...debug.search.reproducer import inputs_path
from ...frontend.loader import load
from ...ir.errors import printable
from ...ir.graph.module import Module
from ...passes.observer import Observer, Rewrite
from .. import settings
from ..terminal import Bar, print_json


class _Guard(Observer):
    """Keeps the reproducer off the files that the run reads, to which a plugin adds by inlining a model."""

    def __init__(self, args: argparse.Namespace, path: str) -> None:
        self._args, self._paths, self._borrowed = args, (path, inputs_path(path)), 0

    def check(self, module: Module) -> None:
        settings.refuse_overwrite(
            self._args, "the reproducer", self._paths, settings.model_files(self._args, module)
        )

    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        if len(module.borrowed) != self._borrowed:
            self._borrowed = len(module.borrowed)
            self.check(module)


def run(args: argparse.Namespace) -> int:
    module = load(args.input)
    path = args.output or f"{Path(args.input).stem}.repro.onnx"
    guard = _Guard(args, path)
    guard.check(module)
    options = settings.options(args, module)
    with Bar(True) as bar:
        bar.begin("bisecting")
        culprit = bisect(
            args.input,
            reproducer=path,
            test_data=args.test_data,
            rtol=args.rtol,
            atol=args.atol,
            custom_ops=args.custom_ops,
            command=args.judge,
            observers=[guard],
            **options,
        )
    if args.json:
        print_json({"input": args.input, "culprit": culprit and attrs.asdict(culprit)})
    elif culprit is None:
        judge = "check" if args.judge is None else "command"
        print(f"The {judge} passes after all rewrites, so there is nothing to find.")
    else:
        print(culprit, *map(printable, _advice(args, culprit)), sep="\n")
    return int(culprit is not None)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _advice(args: argparse.Namespace, culprit: Culprit) -> list[str]:
    if culprit.reproducer is None or culprit.rule is None:
        return []
    words = ["onnxlathe"] if args.judge is None else ["onnxlathe", "bisect"]
    words += [culprit.reproducer, "--passes", culprit.rule]
    words += [_flag(name) for name in ("exact", "float16", "float32", "int32") if getattr(args, name)]
    for name in ("enable", "plugin", "custom_ops"):
        words += [word for given in getattr(args, name) or () for word in (_flag(name), given)]
    for name in ("value_info", "size_threshold", "max_rank", "rtol", "atol"):
        if getattr(args, name) is not None:
            words += [_flag(name), str(getattr(args, name))]
    words += ["--check"] if args.judge is None else ["--command", args.judge]
    words += ["--test-data", culprit.test_data] if culprit.test_data else []
    if culprit.reproduces:
        return [f"Reproduce it with: {shlex.join(words)}"]
    return [
        f"The rule alone passes on {culprit.reproducer}, the model before the rewrite: {shlex.join(words)}"
    ]
