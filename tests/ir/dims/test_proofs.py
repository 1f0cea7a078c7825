"""`at_most` on products of quotients, as the sizes of feature maps are."""

import itertools
import math
import random

from onnxlathe.ir.dims.expressions import ceildiv, maximum, named
from onnxlathe.ir.dims.proofs import at_most, with_quotients_from

H, W = named("h"), named("w")


def area(stride):
    return ceildiv(H, stride) * ceildiv(W, stride)


def test_coarser_feature_maps_are_no_larger():
    assert at_most(area(8) + area(16) + area(32), 3 * area(4), sizes_from=1)
    assert at_most((H // 2) * (W // 2), H * W)
    assert not at_most(area(4), area(32), sizes_from=1)
    pooled = math.prod(maximum(side - 2, 0) // 2 + 1 for side in (H, W))
    assert at_most(pooled, H * W, sizes_from=1) and not at_most(pooled, H * W)


def test_they_are_smaller_by_a_factor_only_for_large_images():
    gap = area(4) - 2 * area(8)
    assert not at_most(1, gap, sizes_from=4)
    assert at_most(1, with_quotients_from(gap, 4))


def test_what_is_proved_holds_for_every_size():
    rng, proved, offsets = random.Random(0), 0, [-4, -2, -2, *range(-4, 8)]

    def side(size, offset, divisor):
        """The windows of a pool, of two pools in a row, or a plain quotient."""
        if offset == -4:
            return side(side(size, -2, 2), -2, divisor)
        return maximum(size + offset, 0) // divisor + 1 if offset == -2 else (size + offset) // divisor

    def value(terms, sizes):
        return sum(c * math.prod(side(sizes[k], offset, d) for k, offset, d in parts) for c, parts in terms)

    def term(sign):
        axes = rng.choice([(0, 1), (0, 1), (0, 0), (0,), ()])
        return sign * rng.randint(1, 4), [(k, rng.choice(offsets), rng.choice([1, 2, 3, 8])) for k in axes]

    for _ in range(700):
        terms, start = [term(sign) for sign in (1, -1, rng.choice([1, -1]))], rng.choice([0, 1, 4, 16])
        if at_most(0, value(terms, (H, W)), sizes_from=start):
            proved += 1
            for sizes in itertools.product([*range(start, start + 12), 1000], repeat=2):
                assert value(terms, sizes) >= 0, (terms, sizes)
    assert proved > 90
