"""The words, numbers and signs of the IR's text, and errors that say where one stands."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

from ..errors import ModelError
from ..graph.literals import WORD
from ..graph.module import MAX_NESTING
from ..graph.printer import NAME

T = TypeVar("T")

# The closing quote is optional here, so that a line of unclosed strings is read only once.
_STRING = r'"[^"\\\r\n]*(?:\\[^\r\n][^"\\\r\n]*)*"?'
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
# A name may hold colons, but in `%x:f32[2]` the last one starts a type.
_VALUE = rf"%(?:{_STRING}|{NAME}(?=:\w+\s*[\[<])|{NAME})?(?:#[0-9]+)?"
_TOKEN = re.compile(rf"(?:\s+|#[^\r\n]*)*({_VALUE}|{_STRING}|{_NUMBER}|{WORD}|[?!][0-9]*|\.\.\.|::|//|\S|\Z)")
_IS_WORD, _IS_NUMBER = re.compile(WORD).fullmatch, re.compile(f"{_NUMBER}|inf|nan").fullmatch
_ESCAPE = re.compile(r'\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[\\"nrt])|\\|"')
_LONGEST_NUMBER, _SHOWN = 100, 40


class Tokens:
    """`next` is the token that is to be read, and "" at the end."""

    def __init__(self, text: str) -> None:
        self._text = text.removeprefix("\ufeff")
        self._tokens: list[str] = [*_TOKEN.findall(self._text), ""]
        self.position, self.next, self._depth = 0, self._tokens[0], 0

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        """Raise an error about the next token, or that at a position."""
        matches = itertools.islice(
            _TOKEN.finditer(self._text), self.position if position is None else position, None
        )
        lines = re.split(r"\r\n?|\n", self._text[: next(matches).start(1)])
        raise ModelError(f"line {len(lines)}, column {len(lines[-1]) + 1}: {message}")

    def wanted(self, what: str) -> NoReturn:
        found = f"'{self.next[:_SHOWN]}'" if self.next else "the end of the text"
        self.fail(f"expected {what}, but found {found}")

    def seek(self, position: int) -> None:
        self.position, self.next = position, self._tokens[position]

    @property
    def second(self) -> str:
        return self._tokens[self.position + 1]

    def find_notes(self) -> int:
        """The position of the notes, which follow the last region."""
        tokens = self._tokens
        starts = (at for at, token in enumerate(tokens) if token[:1] == "!" and tokens[at - 1] == "}")
        return next((at for at in starts if tokens[at + 1 : at + 3] == ["=", "{"]), tokens.index(""))

    def take(self) -> str:
        if not (token := self.next):
            self.wanted("more")
        self.position += 1
        self.next = self._tokens[self.position]
        return token

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.wanted(f"'{token}'")

    def listed(self, read: Callable[[], T], opening: str, closing: str) -> list[T]:
        """Items between two brackets, with commas between them and perhaps after the last."""
        self.expect(opening)
        items = []
        while not self.accept(closing):
            items.append(read())
            if self.next != closing and not self.accept(","):
                self.wanted(f"',' or '{closing}'")
        return items

    def several(self, read: Callable[[], T]) -> list[T]:
        items = [read()]
        while self.accept(","):
            items.append(read())
        return items

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        """Regions, types and parentheses each take one level."""
        self._depth += 1
        if self._depth > 2 * MAX_NESTING:
            self.fail(f"this is nested more than {2 * MAX_NESTING} deep; flatten it")
        yield
        self._depth -= 1

    def number(self) -> int | float:
        sign = -1 if self.accept("-") else 1
        if not _IS_NUMBER(token := self.next):
            self.wanted("a number")
        if len(token) > _LONGEST_NUMBER:
            self.fail(f"a number has at most {_LONGEST_NUMBER} characters")
        self.take()
        return sign * (int(token) if token.isdigit() else float(token))

    def integer(self, low: int = 0, high: int = 2**63 - 1) -> int:
        start, number = self.position, self.number()
        if not isinstance(number, int) or not low <= number <= high:
            self.fail(f"expected an integer from {low:,} to {high:,}", start)
        return number

    def unquoted(self, token: str) -> str:
        """The text of a string that is, or is part of, the next token."""

        def unescaped(escape: re.Match[str]) -> str:
            if len(escape[0]) == 1:
                raise ValueError
            return escape[0].encode().decode("unicode_escape")

        try:
            text = _ESCAPE.sub(unescaped, token[1:-1])
            text.encode(errors="surrogateescape")
        except ValueError:
            self.fail(r"a string takes the escapes \\, \", \n, \r, \t, \xHH, \uHHHH and \UHHHHHHHH")
        if len(token) < 2 or token[-1] != '"':
            self.fail("the string does not end on its line")
        return text

    def string(self) -> str:
        if self.next[:1] != '"':
            self.wanted("a string")
        text = self.unquoted(self.next)
        self.take()
        return text

    def word(self, what: str = "a name") -> str:
        """A word, or a string for one with other characters."""
        if self.next[:1] == '"':
            return self.string()
        return self.take() if _IS_WORD(self.next) else self.wanted(what)
