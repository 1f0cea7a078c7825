"""The errors and warnings of onnxlathe, and the escaping that keeps a message on one line."""

from collections.abc import Mapping


def printable(text: str) -> str:
    """Escape whatever a terminal would act on, so that text from a model stays text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def warn(message: str, *, is_debug: bool = False, extra: Mapping[str, object] | None = None) -> None:
    """Log one line to the logger `onnxlathe`. Most runs have none, and need not import `logging`."""
    import logging

    level = logging.DEBUG if is_debug else logging.WARNING
    logging.getLogger("onnxlathe").log(level, printable(message), extra=extra, stacklevel=2)


class Error(Exception):
    """Base of every error that onnxlathe raises. The message is one line."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class ModelError(Error):
    """A model or its data cannot be read, or is not valid."""


class OptionError(Error):
    """An option is unknown or malformed, or does not fit the model."""


class SaveError(Error):
    """A module cannot be written."""


class VerifyError(Error):
    """A module breaks an invariant of the IR."""


class RuleError(Error):
    """A rule or pass raised, or rules keep undoing each other."""
