"""Option values as people type them. A mistake raises `ArgumentTypeError` with the right form."""

from __future__ import annotations

import json
import math
import re
from argparse import ArgumentTypeError
from collections.abc import Collection, Mapping, Sequence

UNIT = re.compile(r"([kmgt]?)(?:i?b|bytes?)?", re.IGNORECASE)
_NUMBER = r"\d{1,3}(?:,\d{3})+|(?:\d[\d_]*\.?\d*|\.\d+)(?:e\+?\d{1,2})?"
_SHAPE_FORM = "write x:1,3,224,224 or x:batch,3,h,w"
_UNKNOWN_SIZES = ("-1", "?", "none", "*")


def size(text: str) -> int:
    """Bytes from `4096`, `10MB` or `1.5 GiB`. Each unit is 1,024 of the one before."""
    found = re.fullmatch(rf"\s*({_NUMBER})\s*{UNIT.pattern}\s*", text[:40], re.IGNORECASE | re.ASCII)
    if found is None or len(text) > 40:
        raise ArgumentTypeError(f"'{text}' is not a size; write 4096, 64KB or 10MB")
    return int(float(re.sub("[,_]", "", found[1])) * (1 << 10 * " kmgt".index(found[2].lower() or " ")))


def count(text: str) -> int:
    if not re.fullmatch(r"\s*\d[\d,_]{0,24}\s*", text, re.ASCII):
        raise ArgumentTypeError(f"'{text}' is not a whole number; write one such as 18")
    return int(re.sub("[,_]", "", text))


def tolerance(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ArgumentTypeError(f"'{text}' is not a tolerance; write a number such as 1e-4 or 0")
    return number


def names(words: Sequence[str] | None, known: Collection[str | None] = ()) -> list[str]:
    """Names separated by commas or spaces. A `known` name is not split, whatever it contains."""
    pieces = [piece for word in words or () for piece in ([word] if word in known else word.split(","))]
    return [name for piece in pieces for name in ([piece] if piece in known else _spaced(piece, known))]


def _spaced(piece: str, known: Collection[str | None]) -> list[str]:
    return [piece.strip()] if piece.strip() in known and piece.strip() else piece.split()


def pairs(words: Sequence[str] | None) -> dict[str, str]:
    """`NAME=VALUE` or `NAME:VALUE`, as separate words or separated by commas.

    With `=`, both may hold colons.
    """
    found: dict[str, str] = {}
    for word in words or ():
        sign = "=" if "=" in word else ":"
        for piece in re.split(rf",\s*(?=[^,{sign}]+{sign})", word) if word.count(sign) > 1 else [word]:
            name, _, value = (part.strip() for part in piece.rpartition(sign))
            if not name or not value:
                raise ArgumentTypeError(f"'{piece}' is not a name with a value; write NAME=VALUE")
            if found.setdefault(name, value) != value:
                raise ArgumentTypeError(f"'{name}' has two values; give one")
    return found


def axis(text: str) -> int | None:
    if not re.fullmatch(r"-?\d{1,2}|none", text, re.ASCII | re.IGNORECASE):
        raise ArgumentTypeError(f"'{text}' is not an axis; write a number such as 1, or none")
    return None if text.lower() == "none" else int(text)


def data(text: str) -> object:
    """`true`, `0.5`, `1,2,3` or `[[1, 2], [3, 4]]`. Anything else is the text itself."""
    for form in (text, text.lower(), f"[{text.lower()}]"):
        try:
            return json.loads(form)
        except (ValueError, RecursionError):
            continue
    return text


def shapes(words: Sequence[str], ranks: Mapping[str, int | None]) -> dict[str, list[int | str | None]]:
    """Shapes by input name. `ranks` are the model's inputs; a single one need not be named."""
    text = " ".join(words).strip()
    name = "|".join([*map(re.escape, sorted(ranks, key=len, reverse=True)), r"[^\s,;]+"])
    # A name may hold colons, so it ends at the last one before its shape.
    bare, *parts = re.split(rf"(?:^|[\s,;]+)({name})\s*[:=](?![^\s,;]*[:=])", text)
    if bare or not parts:
        if parts or len(ranks) != 1 or not bare or bare in ranks:
            raise ArgumentTypeError(
                f"'{bare}' is not NAME:SHAPE for one of {', '.join(ranks)}; {_SHAPE_FORM}"
            )
        parts = [*ranks, bare]
    found: dict[str, list[int | str | None]] = {}
    for key, shape in zip(parts[::2], parts[1::2], strict=True):
        dims = _shape(shape, ranks.get(key))
        if found.setdefault(key, dims) != dims:
            raise ArgumentTypeError(f"'{key}' has two shapes; give one")
    return found


def _shape(text: str, rank: int | None) -> list[int | str | None]:
    inner = text.strip(" ,;").strip("[]() ").removesuffix(",")
    words = re.split(r"\s*,\s*|\s+", inner) if inner else []
    if "," not in inner and rank != 1 and re.search(r"[\d?]\s*[xX\xd7]|[xX\xd7]\s*\d+$", inner):
        words = re.split(r"\s*[xX\xd7]\s*", inner)
    dims: list[int | str | None] = []
    for word in words:
        if word.lower() in _UNKNOWN_SIZES:
            dims.append(None)
        elif re.fullmatch(r"\d{1,18}", word, re.ASCII):
            dims.append(int(word))
        elif re.fullmatch(r"[^\W\d][\w.]*", word):
            dims.append(word)
        else:
            raise ArgumentTypeError(f"'{word}' in '{text.strip()}' is not a number or a name; {_SHAPE_FORM}")
    return dims
