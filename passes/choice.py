"""Which passes and rules a run uses."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import attrs

from ..ir.errors import OptionError
from .observer import Candidate
from .options import Options
from .pipeline import INLINE, RETYPINGS, SETTLE, available, lowering_pass, plain
from .rule import Pass, Rule

if TYPE_CHECKING:
    from .convert.targets.target import Target


class Choice(NamedTuple):
    """The passes to run, each with just the rules that may fire."""

    normal: list[Pass]
    late: list[Pass]
    # The pass `lower`, unless no op is ruled out or it is skipped.
    lowering: list[Pass]
    retypings: list[Pass]
    settles: bool

    @property
    def rules(self) -> list[Rule]:
        return [rule for pass_ in (*self.normal, *self.late, *self.lowering) for rule in pass_.rules]


def choose(options: Options, *, lowering: bool = False) -> Choice:
    """`lowering` says that an option rules out ops. That runs `lower`, whatever `passes` lists."""
    names = [*(options.passes or ()), *options.skip, *options.enable]
    passes = available(options, lowering=bool(names))
    if names:
        check_names(options, names)
    skip = [*options.skip, INLINE.name] if options.keep_functions else options.skip
    skipped = _with_their_rules(skip, passes)
    enabled = _with_their_rules(options.enable, passes) | set(map(plain, options.passes or ()))
    if options.passes is not None:
        passes = _listed(options, passes, lowering)
    # Their own options run these.
    passes = [pass_ for pass_ in passes if pass_ not in RETYPINGS and not _decomposes(pass_)]

    def allowed(item: Pass | Rule) -> bool:
        return plain(item.name) not in skipped and (item.exact or not options.exact)

    def trimmed(given: list[Pass]) -> list[Pass]:
        chosen = [_with_rules(pass_, filter(allowed, pass_.rules), enabled) for pass_ in given]
        return [pass_ for pass_ in chosen if allowed(pass_) and (pass_.rules or pass_.off is None)]

    return Choice(
        normal=trimmed([pass_ for pass_ in passes if pass_.stage == "normal"]),
        late=trimmed([pass_ for pass_ in passes if pass_.stage == "late"]),
        lowering=trimmed([lowering_pass()] if lowering else []),
        retypings=[each for each in RETYPINGS if getattr(options, each.name) and each.name not in skipped],
        settles=SETTLE not in skipped,
    )


def check_names(options: Options, names: list[str]) -> None:
    """Refuse a name that belongs to no pass or rule."""
    passes = available(options)
    pass_names = [*(pass_.name for pass_ in passes), SETTLE]
    rule_names = [rule.name for pass_ in passes for rule in pass_.rules]
    known = set(map(plain, pass_names + rule_names))
    for name in names:
        if plain(name) not in known:
            raise OptionError(
                f"unknown pass or rule '{name}'; the passes are {', '.join(pass_names)}, "
                f"and the rules are {', '.join(rule_names)}"
            )


def candidates(options: Options, choice: Choice, opset: int) -> list[Candidate]:
    """Every rule, with the reason why a run leaves it out."""
    running = {rule.name for rule in choice.rules}

    def reason(pass_: Pass, rule: Rule) -> str | None:
        if rule.name in running:
            return f"it needs opset {rule.since}" if rule.since > opset else None
        if options.exact and not rule.exact:
            return "it is not exact, so exact mode skips it"
        if rule.decomposes and plain(rule.name) not in _with_their_rules(options.skip, [pass_]):
            return "no option rules out an op"
        is_off = pass_.off is not None or (rule.off is not None and not rule.off.partly)
        return "it is off by default" if is_off else "it was not chosen"

    rules = [(pass_, rule) for pass_ in available(options) for rule in pass_.rules]
    return [Candidate(rule.name, rule.kinds, reason(pass_, rule)) for pass_, rule in rules]


def with_target(options: Options, target: Target) -> Options:
    """The options with the target's own, and with its choice of rules. What the user gave wins."""
    by_name = _by_name(available(options))
    for key, listed in (("enable", target.enable), ("skip", target.skip)):
        if unknown := next((f"'{name}'" for name in listed if plain(name) not in by_name), None):
            fault = f'"{key}": unknown pass or rule {unknown}'
            raise OptionError(f"target '{target.name}': {fault}; --list-passes names them")

    def parts(names: Iterable[str]) -> list[str]:
        """A pass stands for its rules, if it has any."""
        passes = [by_name[plain(name)] for name in names if plain(name) in by_name]
        return [part.name for pass_ in passes for part in pass_.rules or (pass_,)]

    wanted = set(parts([*options.enable, *(options.passes or ())]))
    skip = [name for name in parts(target.skip) if name not in wanted]
    unset = {name: value for name, value in target.options.items() if not getattr(options, name)}
    return attrs.evolve(
        options, enable=(*options.enable, *target.enable), skip=(*options.skip, *skip), **unset
    )


def _by_name(passes: list[Pass]) -> dict[str, Pass]:
    """The name of a rule gives a pass of that rule alone."""
    alone = [attrs.evolve(pass_, name=rule.name, rules=(rule,)) for pass_ in passes for rule in pass_.rules]
    return {plain(pass_.name): pass_ for pass_ in alone + passes}


def _listed(options: Options, passes: list[Pass], lowering: bool) -> list[Pass]:
    by_name = _by_name(passes)
    listed = [by_name[plain(name)] for name in options.passes or () if plain(name) != SETTLE]
    for name in (each.name for each in RETYPINGS if each in listed and not getattr(options, each.name)):
        raise OptionError(f"the pass {name} runs only with its option; give --{name}")
    if not lowering and any(map(_decomposes, listed)):
        raise OptionError("no op is to be lowered; give --avoid-ops, --target or a lower --target-opset")
    return listed


def _decomposes(pass_: Pass) -> bool:
    return any(rule.decomposes for rule in pass_.rules)


def _with_rules(pass_: Pass, rules: Iterable[Rule], enabled: set[str]) -> Pass:
    """The pass with those of `rules` that are on by default or enabled."""
    runs = pass_.off is None or plain(pass_.name) in enabled
    kept = []
    for rule in rules:
        if plain(rule.name) in enabled:
            kept.append(attrs.evolve(rule, enabled=True))
        elif runs and (rule.off is None or rule.off.partly):
            kept.append(rule)
    return attrs.evolve(pass_, rules=tuple(kept))


def _with_their_rules(names: Iterable[str], passes: list[Pass]) -> set[str]:
    found = set(map(plain, names))
    return found | {
        plain(rule.name) for pass_ in passes if plain(pass_.name) in found for rule in pass_.rules
    }
