"""The module after each pass, as text, as a diff or as a model."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from ...backend.encoder import Encoder
from ...backend.layout import Layout, as_ir_text, read_at_load
from ...ir.errors import OptionError, SaveError, printable, warn
from ...ir.graph.module import Module, files_read
from ...passes.observer import Observer, Rewrite
from ...passes.option_table import as_tuple
from ...passes.pipeline import plain
from ...tables import plural
from .changes import History

_WEIGHTS = "dump-weights.data"
_DUMP = re.compile(rf"\d{{3}}-(source|after-[\w-]+)\.(txt|diff|onnx|lir)|{re.escape(_WEIGHTS)}")


class Dumps(Observer):
    """Writes the module to a text stream, or to numbered files in a folder that it clears of older dumps.

    `after` names passes, or rules for the passes in which they fire; by default the source and every pass are
    written. `changed` leaves out passes that change nothing, and writes text as a diff. With the `format`
    onnx or lir, the files are models that share one data file. `short_names` shortens the long names of
    values in text.
    """

    def __init__(
        self,
        to: TextIO | str | os.PathLike[str],
        *,
        after: str | Iterable[str] | None = None,
        changed: bool = False,
        format: str = "text",
        short_names: bool = False,
    ) -> None:
        if format not in ("text", "onnx", "lir"):
            raise OptionError(f"unknown dump format '{format}'; the formats are text, onnx and lir")
        self._to = Path(to) if isinstance(to, str | os.PathLike) else to
        if format != "text" and not isinstance(self._to, Path):
            raise OptionError(f"{format} dumps are files; give a folder with --dump-dir")
        self._after = None if after is None else {*map(plain, as_tuple(after))}
        self._changed, self._format = changed, format
        self._short_names = short_names

    def started(self, module: Module) -> None:
        needs_text = self._changed or self._format == "text"
        self._history = History(module, short_names=self._short_names) if needs_text else None
        self._layout = Layout(_WEIGHTS)
        self._number = 0
        self._fired: set[str] = set()
        self._unseen = set(self._after or ())
        if isinstance(self._to, Path):
            with self._writing():
                _clear(self._to, module)
        if self._after is None and (isinstance(self._to, Path) or not self._changed):
            self._dump("source", module, None)

    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        self._fired.add(rewrite.rule)

    def pass_finished(self, name: str, module: Module) -> None:
        self._number += 1
        names, self._fired = {*map(plain, [name, *self._fired])}, set()
        self._unseen -= names
        wanted = self._after is None or not self._after.isdisjoint(names)
        diff = self._history.advance() if self._history and (wanted or self._changed) else []
        if wanted and (diff or not self._changed):
            self._dump(f"after {name}", module, diff if self._changed else None)

    def finished(self, module: Module) -> None:
        for name in sorted(self._unseen):
            warn(f"nothing was dumped for '{name}': no such pass ran, and no such rule fired")

    def _dump(self, title: str, module: Module, diff: list[str] | None) -> None:
        stem = f"{self._number:03}-" + re.sub(r"[^\w-]", "-", title, flags=re.ASCII)
        lines = diff or (self._history.lines if self._history and self._format == "text" else [])
        heading = f"# ---- {printable(title)}: {plural(len(module.walk()), 'op')} ----"
        text = "\n".join([heading, *map(str, lines)]) + "\n"
        if not isinstance(self._to, Path):
            self._to.write(text)
            return
        with self._writing():
            if self._format != "text":
                self._write_model(module, self._to / f"{stem}.{self._format}")
            else:
                (self._to / f"{stem}.{'diff' if diff else 'txt'}").write_text(text, encoding="utf-8")

    def _write_model(self, module: Module, path: Path) -> None:
        """Only the tensors that no earlier step had are added to the data file."""
        layout = self._layout
        written, is_text = len(layout.offsets), self._format == "lir"
        layout.inline = set() if is_text else read_at_load(module)
        model = as_ir_text(module, layout) if is_text else Encoder(module, layout).model()
        if len(layout.offsets) > written:
            with path.with_name(_WEIGHTS).open("r+b" if written else "xb") as data:
                for tensor, offset in itertools.islice(layout.offsets.items(), written, None):
                    data.seek(offset)
                    data.writelines(tensor.chunks())
        path.write_bytes(model.to_bytes())

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as failure:
            raise SaveError(
                f"{self._to}: cannot write dumps ({failure.strerror}); give another folder"
            ) from None


def _clear(folder: Path, module: Module) -> None:
    """Dumps of two runs must not mix: older models would point into the new data file."""
    folder.mkdir(parents=True, exist_ok=True)
    older = [path for path in folder.iterdir() if _DUMP.fullmatch(path.name)]
    needed = {os.path.realpath(file.path) for file in files_read(module)}
    if not needed.isdisjoint(map(os.path.realpath, older)):
        raise OptionError(f"{folder}: the model is one of the dumps in this folder; give another folder")
    for path in older:
        path.unlink()
