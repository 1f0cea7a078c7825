"""What `onnxlathe diff --layers` prints."""

from __future__ import annotations

from typing import Any

import attrs

from ..debug.compare.divergence import Layer, Trace
from ..ir.errors import printable
from ..tables import plural, table

_ROWS = 40
# In a long table, a row is shown if its error is this many times that of every row above it.
_GROWTH = 2


def as_data(trace: Trace) -> dict[str, Any]:
    first = trace.first_divergence
    return {
        "first_divergence": first and attrs.asdict(first),
        "layers": [attrs.asdict(layer) for layer in trace.layers.values()],
        "layers_stopped": trace.stopped,
    }


def as_text(trace: Trace) -> str:
    layers, first = list(trace.layers.values()), trace.first_divergence
    shown, lines = _notable(trace), []
    if first is not None:
        lines.append(f"First divergence: '{first.tensor}'{_origin(first)} {first.fault}")
    elif layers:
        lines.append(f"No divergence in the {plural(len(layers), 'tensor')} compared.")
    if shown and len(shown) < len(layers):
        lines.append(f"The table has {len(shown)} of the {len(layers):,} tensors compared; --json has all.")
    if trace.stopped is not None:
        lines.append(f"The comparison is incomplete, since {trace.stopped}.")
    elif not layers:
        lines.append("The models have no tensor name in common.")
    rows = [("Tensor", "Op", "Error", "Local error", ""), *(_row(layer, first) for layer in shown)]
    text = "\n".join(map(printable, lines))
    return f"{table('<<>><', rows)}\n\n{text}" if shown else text


def _origin(layer: Layer) -> str:
    if layer.op == layer.other_op:
        return f", from {layer.op}," if layer.op else ""
    return f", from {layer.op or 'no op'} in A and {layer.other_op or 'no op'} in B,"


def _notable(trace: Trace) -> list[Layer]:
    layers = list(trace.layers.values())
    if len(layers) <= _ROWS:
        return layers
    marked, shown, highest = (trace.first_divergence, trace.first_fault, layers[-1]), [], 0.0
    for layer in layers:
        if (layer.error or 0.0) > _GROWTH * highest or layer in marked:
            shown.append(layer)
            highest = max(highest, layer.error or 0.0)
    return shown


def _row(layer: Layer, first: Layer | None) -> tuple[str, ...]:
    errors = map(_error_text, (layer.error, layer.local_error))
    marks = ["first divergence"] * (layer is first) + ["not rounding"] * (not layer.holds)
    return layer.tensor, (layer.op or "").partition(" ")[0], *errors, ", ".join(marks)


def _error_text(error: float | None) -> str:
    if error is None:
        return "-"
    return f"{error:.1e}" if error else "0"
