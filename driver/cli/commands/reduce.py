"""`onnxlathe reduce IN`."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ...debug import reduce
from ...debug.search.reproducer import inputs_path
from ...frontend.loader import load
from ...ir.errors import printable, warn
from ...ir.graph.module import Module
from ...tables import operators, plural
from .. import settings
from ..terminal import Bar, print_json


def run(args: argparse.Namespace) -> int:
    module, path = load(args.input), args.output or f"{Path(args.input).stem}.reduced.onnx"
    written = (path, inputs_path(path))[: 1 + bool(args.test_data)]
    settings.refuse_overwrite(args, "the reduced model", written, settings.model_files(args, module))
    before = len(module.walk())
    with Bar(True) as bar:

        def show(best: Module) -> None:
            bar.begin(f"reducing: {plural(len(best.walk()), 'op')} of {before:,} left")

        bar.begin("reducing")
        given = {name: getattr(args, name) for name in ("match", "timeout", "test_data")}
        reduced = reduce(module, args.judge, output=path, progress=show, **given)
    data = inputs_path(path) if args.test_data and os.path.exists(inputs_path(path)) else None
    if args.test_data and data is None:
        warn("the values of the new inputs cannot be computed or stored")
    kinds = operators(reduced)
    if args.json:
        print_json({"input": args.input, "written": path, "test_data": data, "operators": kinds})
    else:
        left = f"Reduced {plural(before, 'op')} to {len(reduced.walk()):,}: {', '.join(kinds) or 'none'}."
        print(printable(f"{left} Wrote {path}{f' and {data}' if data else ''}."))
    return 0
