"""`onnxlathe print IN`."""

from __future__ import annotations

import argparse
import sys

from ...ir.analysis import liveness
from ...ir.graph.printer import Printer
from ...ir.graph.value import Value
from ..settings import load_to_view
from ..terminal import Highlighted


def run(args: argparse.Namespace) -> int:
    module = load_to_view(args)
    comments: dict[Value, str] = {}
    if args.live_ranges:
        ranges = liveness(module).ranges
        for value in (value for region in module.regions() for value in region.values() if value.name != ""):
            comments[value] = "live {}..{}".format(*ranges[value]) if value in ranges else "dead"
    out = Highlighted(sys.stdout)
    for line in Printer(short_names=args.short_names).lines(module, comments):
        out.write(f"{line}\n")
    return 0
