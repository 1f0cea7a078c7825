"""The lists and dicts of the IR, which forward in-place edits to their owner, and how parts are copied."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, NoReturn, TypeVar

from ..errors import OptionError

K = TypeVar("K")
T = TypeVar("T")


def _as_assignment(method: Callable[..., Any]) -> Any:
    def edit(self: Members[Any], *arguments: Any, **keywords: Any) -> Any:
        owner, member = self.owner, self.member
        if getattr(owner, member, None) is not self:
            raise OptionError(f"this list no longer belongs to {owner}; read the member again")
        items = list(self)
        outcome = method(items, *arguments, **keywords)
        setattr(owner, member, items)
        list.__init__(self, list(getattr(owner, member)))
        object.__setattr__(owner, member, self)
        return self if outcome is items else outcome

    return edit


class Members(list[T]):
    """Operands, results or parameters. An edit in place is an assignment of the edited list."""

    __slots__ = ("member", "owner")
    owner: object
    # The name under which the owner holds the list.
    member: str

    __setitem__ = _as_assignment(list.__setitem__)
    __delitem__ = _as_assignment(list.__delitem__)
    __iadd__ = _as_assignment(list.__iadd__)
    __imul__ = _as_assignment(list.__imul__)
    append = _as_assignment(list.append)
    clear = _as_assignment(list.clear)
    extend = _as_assignment(list.extend)
    insert = _as_assignment(list.insert)
    pop = _as_assignment(list.pop)
    remove = _as_assignment(list.remove)
    reverse = _as_assignment(list.reverse)
    sort = _as_assignment(list.sort)

    def __reduce_ex__(self, protocol: object) -> Any:
        return list, (list(self),)


def members(items: Iterable[T], owner: object, member: str) -> Members[T]:
    made = Members(items)
    made.owner, made.member = owner, member
    return made


class Snapshot(list[T]):
    """A list of ops that was made to be read. An edit would not reach the IR, so it raises."""

    __slots__ = ()

    def _refuse(self, *arguments: Any, **keywords: Any) -> Any:
        raise OptionError(
            "this list is a copy; change the module with a Builder and `op.erase()`, "
            "or make a list of your own with `list` or `sorted`"
        )

    __setitem__ = __delitem__ = append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce_ex__(self, protocol: object) -> Any:
        return list, (list(self),)


class Part:
    """A value, op, region or function. It is linked to the rest of its module, so it is copied with that."""

    __slots__ = ()

    def __copy__(self) -> NoReturn:
        raise OptionError(
            f"a shallow copy of {self!r} would share its parts; use `build.clone` or `module.copy`"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        from .copier import copy_part

        return copy_part(self, memo)


class Table(dict[K, T]):
    """A dict whose every edit goes through `__setitem__` or `__delitem__`, for a subclass to override."""

    __slots__ = ()

    def update(self, *arguments: Any, **keywords: Any) -> None:
        """Set all the entries or, if one is refused, none."""
        before: dict[K, T] = dict(self)
        done: list[K] = []
        try:
            for key, item in dict(*arguments, **keywords).items():
                self[key] = item
                done.append(key)
        except OptionError:
            for key in reversed(done):
                if key in before:
                    self[key] = before[key]
                else:
                    del self[key]
            raise

    def __ior__(self, other: Any) -> Any:  # type: ignore[misc]
        self.update(other)
        return self

    def setdefault(self, key: K, default: Any = None, /) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: K, /, *default: Any) -> Any:
        if key not in self:
            return super().pop(key, *default)
        item = self[key]
        del self[key]
        return item

    def popitem(self) -> tuple[K, T]:
        if not self:
            return super().popitem()
        key = next(reversed(self))
        return key, self.pop(key)

    def clear(self) -> None:
        self._replace({}, ())

    def _replace(self, changed: Mapping[K, Any], kept: Container[K]) -> None:
        """Set the `changed` entries and remove those that are not `kept`. A refusal changes nothing."""
        gone = [key for key in self if key not in kept]
        for key in gone:
            self.check_removal(key)
        self.update(changed)
        for key in gone:
            del self[key]

    def check_removal(self, key: K) -> None:
        """Raise if the entry is still needed."""

    def __reduce_ex__(self, protocol: object) -> Any:
        return dict, (dict(self),)


class View(MutableMapping[str, T]):
    """A mapping that is stored in another form. A subclass gives its entries, and sets and removes one."""

    def _entries(self) -> dict[str, T]:
        raise NotImplementedError

    def __getitem__(self, key: str) -> T:
        return self._entries()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __len__(self) -> int:
        return len(self._entries())

    def __reduce_ex__(self, protocol: object) -> Any:
        """A copy is a plain dict, so that it does not write through."""
        return dict, (self._entries(),)

    def __repr__(self) -> str:
        return repr(self._entries())
