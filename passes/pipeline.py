"""The passes in their order, and the choice among them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import attrs

from ..ir.errors import OptionError
from .observer import Candidate
from .options import Options
from .rule import Off, Pass, Rule, Stage, rules_in
from .rules import dead_code, inline, shape_values, siblings
from .rules.algebra import arithmetic, layout, reductions, relayout
from .rules.cleanup import duplicates, identities
from .rules.control_flow import branches, constant_loops, loops, sequences
from .rules.fold import constants, sparse, static_shapes, steps
from .rules.operators import (
    activations,
    attention,
    attention_operands,
    folded_heads,
    normalization,
    pixel_shuffle,
    rotary,
)
from .rules.shapes import (
    casts,
    gathers,
    indices,
    merged_batches,
    no_ops,
    reshapes,
    resizes,
    slices,
    transposes,
)
from .rules.weights import linear, pads, scales
from .rules.work import (
    broadcasts,
    chains,
    enlargements,
    one_hot,
    parallel,
    permutations,
    pools,
    unread,
    vectorize,
)

INLINE, USER, SETTLE, LATE, LOWER = "inline", "user-rules", "settle", "late-rules", "lower"
# The passes that tidy up after late rules. They undo no decomposition.
TIDYING = ("dead-code", "fold")


def _saving(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    return tuple(attrs.evolve(each, saves_work=True) for each in rules)


# The rules of a pass stay in force through the later ones, for the ops that those touch.
PASSES = (
    Pass(INLINE, "Inline local functions.", rules_in(inline), needs_facts=False),
    Pass(
        "dead-code",
        "Remove dead code: everything that no output depends on.",
        rules_in(dead_code),
        needs_facts=False,
    ),
    Pass(
        "fold",
        "Fold constants: evaluate ops whose results are known ahead of time.",
        rules_in(static_shapes, constants, steps, sparse),
    ),
    Pass(
        "cleanup",
        "Remove ops that change nothing, and merge duplicate ops and constants.",
        rules_in(identities, duplicates),
    ),
    Pass(
        "control-flow",
        "Simplify If, Loop, Scan, sequences and optionals.",
        rules_in(branches, loops, constant_loops, sequences),
    ),
    Pass(
        "shapes",
        "Remove unnecessary data movement, and replace computed shapes with constants.",
        rules_in(no_ops, casts, reshapes, merged_batches, transposes, slices, indices, gathers, resizes),
    ),
    Pass(
        "shape-values",
        "Compute each remaining shape value once, with the fewest ops.",
        rules_in(shape_values),
    ),
    # Before algebra, which would take these patterns apart.
    Pass(
        "operators",
        "Fuse decomposed operators into single ops.",
        rules_in(
            normalization, activations, pixel_shuffle, rotary, attention, attention_operands, folded_heads
        ),
    ),
    Pass(
        "algebra",
        "Simplify chains of arithmetic, and cancel Transposes across them.",
        rules_in(relayout, layout, arithmetic, reductions),
    ),
    Pass(
        "weights",
        "Fold neighbouring ops into convolutions and linear layers.",
        rules_in(scales, pads, linear),
    ),
    # After the scales have gone into the weights, which leaves plain layers to merge, move and cut.
    Pass(
        "work",
        "Reduce the arithmetic that the model does and the bytes that it moves.",
        _saving(
            rules_in(
                vectorize, broadcasts, parallel, unread, enlargements, pools, chains, permutations, one_hot
            )
        ),
    ),
    # Last, so that scales reach the narrow weights first.
    Pass(
        "siblings",
        "Merge linear layers that share an input into one layer.",
        rules_in(siblings),
        off=Off(
            "the added Split is slower in onnxruntime, and quantization recipes look up each layer by name"
        ),
    ),
)
FLOAT16 = Pass(
    "float16",
    "With --float16, convert weights and computation to float16 wherever that type can hold the values.",
    exact=False,
    stage="late",
    needs_facts=False,
)
SETTLE_DOC = "Repeat shape inference from scratch, and run all selected rules until none fires."
_BEFORE_USER = 1 + [each.name for each in PASSES].index("shape-values")


def plain(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def _lowering() -> Pass:
    """Most runs rule out no op, and need not wait for the decompositions to be imported."""
    from .convert.decompose.table import LOWERING

    return LOWERING


def available(options: Options, *, lowering: bool = True) -> list[Pass]:
    """The built-in passes with the user's among them: between simplification and the fusions, or late."""

    def given(stage: Stage, name: str) -> list[Pass]:
        items = [item for item in options.rules if item.stage == stage]
        passes = [item for item in items if isinstance(item, Pass)]
        if rules := tuple(item for item in items if isinstance(item, Rule)):
            passes.append(Pass(name, "Run the rules that the user gave.", rules, stage=stage))
        return passes

    early = [*PASSES[:_BEFORE_USER], *given("normal", USER), *PASSES[_BEFORE_USER:]]
    return [*early, *given("late", LATE), *([_lowering()] if lowering else []), FLOAT16]


def candidates(options: Options, chosen: Iterable[Pass], opset: int) -> list[Candidate]:
    """Every rule, with the reason why a run leaves it out."""
    running = {rule.name for each in chosen for rule in each.rules}

    def reason(each: Pass, rule: Rule) -> str | None:
        if rule.name in running:
            return f"it needs opset {rule.since}" if rule.since > opset else None
        if options.exact and not rule.exact:
            return "it is not exact, so exact mode skips it"
        if rule.decomposes and plain(rule.name) not in _with_their_rules(options.skip, [each]):
            return "no option rules out an op"
        is_off = each.off is not None or (rule.off is not None and not rule.off.partly)
        return "it is off by default" if is_off else "it was not chosen"

    return [Candidate(r.name, r.kinds, reason(each, r)) for each in available(options) for r in each.rules]


def select(options: Options, *, lowering: bool = False) -> list[Pass]:
    """The passes to run, each with just the rules that may fire.

    Whether `lower` is among them follows from the options that rule out ops, and not from `passes`.
    """
    has_names = bool(options.passes or options.skip or options.enable)
    passes = available(options, lowering=has_names)
    by_name = {
        plain(rule.name): attrs.evolve(each, name=rule.name, rules=(rule,))
        for each in passes
        if has_names
        for rule in each.rules
    }
    by_name |= {plain(each.name): each for each in passes}
    for name in [*(options.passes or ()), *options.skip, *options.enable]:
        if plain(name) not in by_name and plain(name) != SETTLE:
            raise OptionError(
                f"unknown pass or rule '{name}'; the passes are {', '.join(each.name for each in passes)}, "
                f"{SETTLE}, and the rules are {', '.join(r.name for each in passes for r in each.rules)}"
            )
    skipped = _with_their_rules([*options.skip, INLINE] if options.keep_functions else options.skip, passes)
    enabled = _with_their_rules(options.enable, passes) | set(map(plain, options.passes or ()))
    if options.passes is not None:
        passes = [by_name[plain(name)] for name in options.passes if plain(name) != SETTLE]
        if FLOAT16 in passes and not options.float16:
            raise OptionError("the pass float16 runs only with its option; give --float16")
        if not lowering and any(rule.decomposes for each in passes for rule in each.rules):
            raise OptionError("no op is to be lowered; give --avoid-ops, --target or a lower --target-opset")
    passes = [each for each in passes if not any(rule.decomposes for rule in each.rules)]
    passes += [_lowering()] if lowering else []
    passes = [each for each in passes if each is not FLOAT16]  # its own option runs it

    def allowed(item: Pass | Rule) -> bool:
        return plain(item.name) not in skipped and (item.exact or not options.exact)

    def chosen_rules(each: Pass) -> Iterator[Rule]:
        runs = each.off is None or plain(each.name) in enabled
        for rule in filter(allowed, each.rules):
            if plain(rule.name) in enabled:
                yield attrs.evolve(rule, enabled=True)
            elif runs and (rule.off is None or rule.off.partly):
                yield rule

    chosen = (attrs.evolve(each, rules=tuple(chosen_rules(each))) for each in passes if allowed(each))
    return [each for each in chosen if each.rules or each.off is None]


def _with_their_rules(names: Iterable[str], passes: list[Pass]) -> set[str]:
    found = set(map(plain, names))
    return found | {plain(rule.name) for each in passes if plain(each.name) in found for rule in each.rules}
