"""The passes in their order."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import attrs

from .options import Options
from .rule import Off, Pass, Rule, Stage, rules_in
from .rules import dead_code, inline, shape_values, siblings
from .rules.algebra import arithmetic, layout, reductions, relayout
from .rules.cleanup import ceil_mode, duplicates, identities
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
    no_ops,
    quantizers,
    reshapes,
    resizes,
    slices,
    transposes,
)
from .rules.tuning import images, products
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

PREPARE, USER, SETTLE, LATE, LOWER = "prepare", "user-rules", "settle", "late-rules", "lower"


def _saving(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    return tuple(attrs.evolve(each, saves_work=True) for each in rules)


# The rules of a pass stay in force through the later ones, for the ops that those touch.
INLINE = Pass(
    "inline",
    "Inline local functions.",
    rules_in(inline),
    when=lambda module: bool(module.functions),
    needs_facts=False,
    inlines=True,
)
# These remove the calls, dead branches, sequences and no-ops that hide what a model computes.
CLEARING = (
    INLINE,
    Pass(
        "dead-code",
        "Remove dead code: everything that no output depends on.",
        rules_in(dead_code),
        needs_facts=False,
        tidies=True,
    ),
    Pass(
        "fold",
        "Fold constants: evaluate ops whose results are known ahead of time.",
        rules_in(static_shapes, constants, steps, sparse),
        tidies=True,
    ),
    Pass(
        "cleanup",
        "Remove ops that change nothing, and merge duplicate ops and constants.",
        rules_in(identities, duplicates, ceil_mode),
    ),
    Pass(
        "control-flow",
        "Simplify If, Loop, Scan, sequences and optionals.",
        rules_in(branches, loops, constant_loops, sequences),
    ),
    Pass(
        "shapes",
        "Remove unnecessary data movement, and replace computed shapes with constants.",
        rules_in(no_ops, casts, reshapes, transposes, slices, indices, gathers, resizes, quantizers),
    ),
)
_BEFORE_USER = (
    *CLEARING,
    Pass(
        "shape-values",
        "Compute each remaining shape value once, with the fewest ops.",
        rules_in(shape_values),
    ),
)
_AFTER_USER = (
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
# Late, since the other rules would undo these.
TUNING = Pass(
    "tuning",
    "Use forms that suit the kernels of onnxruntime on some processors.",
    rules_in(products, images),
    stage="late",
    tidied_by=frozenset(
        rule.name for rule in (*rules_in(duplicates, shape_values), reshapes.constant_reshape_target)
    ),
    off=Off("whether a form is faster depends on the processor, which --tune measures"),
)
PASSES = (*_BEFORE_USER, *_AFTER_USER, TUNING)
FLOAT16 = Pass(
    "float16",
    "With --float16, convert weights and computation to float16 wherever that type can hold the values.",
    exact=False,
    stage="late",
    needs_facts=False,
)
FLOAT32 = Pass(
    "float32",
    "With --float32, convert float16 and bfloat16 weights and computation to float32.",
    exact=False,
    needs_facts=False,
)
INT32 = Pass("int32", "With --int32, compute indices and sizes in int32.", stage="late", needs_facts=False)
# The option of the same name runs each of these.
RETYPINGS = (FLOAT32, INT32, FLOAT16)
SETTLE_DOC = "Repeat shape inference from scratch, and run all selected rules until none fires."


@functools.cache
def plain(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def lowering_pass() -> Pass:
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

    early = [*_BEFORE_USER, *given("normal", USER), *_AFTER_USER]
    return [*early, TUNING, *given("late", LATE), *([lowering_pass()] if lowering else []), *RETYPINGS]
