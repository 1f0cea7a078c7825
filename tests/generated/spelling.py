"""Recipes write one form of each operator. This turns it into the form that the program's opset has."""

# The opset from which these are operands. Before it they are attributes.
_WERE_ATTRIBUTES = {
    "Clip": (11, ("min", "max")),
    "Pad": (11, ("pads", "value")),
    "Slice": (10, ("starts", "ends", "axes", "steps")),
    "TopK": (10, ("k",)),
    "Upsample": (9, ("scales",)),
}
_SCALARS = ("min", "max", "value", "k")


def respelled(s, kind, operands, attributes):
    """The operands and attributes, or None if the opset cannot express them."""
    operands, attributes = list(operands), dict(attributes)
    since, names = _WERE_ATTRIBUTES.get(kind, (0, ()))
    if s.opset < since:
        for name, value in zip(names, operands[1:], strict=False):
            if value and not value.is_constant:
                return None
            if value:
                data = value.first.astype(float) if name in ("min", "max", "value") else value.first
                attributes[name] = data.item() if name in _SCALARS else data.tolist()
        del operands[1:]
    if s.opset < 11 and operands and operands[0] and operands[0].rank:
        _count_from_the_front(kind, operands[0].rank, attributes)
    since = 18 if kind.startswith("Reduce") and kind != "ReduceSum" else 13
    for name in ("axes", "split"):
        if name in attributes and s.opset >= since:
            operands.append(s.constant(attributes.pop(name)))
    return None if [] in attributes.values() else (operands, attributes)


def _count_from_the_front(kind, rank, attributes):
    """Negative axes came with opset 11."""
    rank += len(attributes["axes"]) if kind == "Unsqueeze" else kind == "OneHot"
    if attributes.get("axis", 0) < 0:
        attributes["axis"] += rank
    if "axes" in attributes:
        attributes["axes"] = [axis + rank * (axis < 0) for axis in attributes["axes"]]
