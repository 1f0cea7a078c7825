"""The facts that hold for an operator whatever its attributes and its opset are."""

from __future__ import annotations

import enum


class Trait(enum.Flag):
    """A fact about an operator that holds for all its attributes and opsets."""

    # One operand, and each element of the result depends on the same element of it alone.
    UNARY = enum.auto()
    # Elementwise over operands that all broadcast against each other.
    BROADCASTS = enum.auto()
    # Two operands, which may be swapped.
    COMMUTES = enum.auto()
    COMPARES = enum.auto()
    # Each element of a result is an element of an operand.
    MOVES = enum.auto()
    # One result, which takes elements of the first operand to other places.
    SELECTS = enum.auto()
    # The same elements in the same order under another shape.
    RESHAPES = enum.auto()
    # The first result has the shape and element type of the first operand, and inference knows no more.
    KEEPS_TYPE = enum.auto()
    # Sums of products of the first operand with weights, which are the second.
    WEIGHS = enum.auto()
    # The weights are a matrix, which quantizers give one scale by default.
    MULTIPLIES_MATRICES = enum.auto()
    # Works along the one axis that `axis` names, and keeps the rank.
    ALONG_AXIS = enum.auto()
    # Reduces a window of each channel of an image.
    POOLS = enum.auto()
    # Runtimes look for these around an op to run it in integers, so they must not be moved.
    QUANTIZES = enum.auto()
    # Vector and scalar code give the same bits, so the layout changes none. That holds for all movement too.
    ROUNDS_ALIKE = enum.auto()
    # Inference can track the result element by element.
    TRACKED = enum.auto()
    # Two runs on the same operands may differ. Every other operator in the schemas is pure.
    RANDOM = enum.auto()
    # Each result element is an operand element or a constant, and the op is monotone in its operands.
    PICKS = enum.auto()
    # Runtimes approximate it with an error that is absolute, and not relative, near a result of zero.
    SATURATES = enum.auto()
    # A small difference in the first operand may become a large one in the result.
    MAGNIFIES = enum.auto()
    # Repeats with a period, so the last bit of a huge operand decides the result.
    PERIODIC = enum.auto()
    # The third operand is a bias, which is added last.
    ADDS_BIAS = enum.auto()
    # May take a weighted mean, so a shift passes through, but the sum then rounds at the shift's magnitude.
    AVERAGES = enum.auto()
    # Reads only the shape of its operand.
    MEASURES = enum.auto()
    # Divides its first operand by a statistic that it computes from that operand.
    NORMALIZES = enum.auto()
    # Gives the position of an extreme along the one axis that `axis` names, and reduces that axis.
    LOCATES = enum.auto()
    # Carries a hidden state along a sequence.
    RECURS = enum.auto()
    # That it runs proves lower bounds on dimensions.
    BOUNDS = enum.auto()
    # Its result can jump when an operand changes in the last bit. Quantizers, ArgMax and TopK are left out:
    # they would stop BatchNormalization from folding in every classifier.
    STEPS = enum.auto()
    # No runtime fixes how it rounds, as for a sum over data, or it does not read its operand's elements.
    ROUNDS_FREELY = enum.auto()
    # A NaN in its operand may be passed over, while an infinity is not.
    IGNORES_NAN = enum.auto()
    # Some opset or runtime lacks it for a narrow type, and a wider type gives the same results.
    WIDENS = enum.auto()
    # On integers it fails for some values, such as a divisor of zero.
    DIVIDES = enum.auto()
    # Reads only as many elements of its first operand as it returns.
    READS_PART = enum.auto()
    # Adds up positions with equal weights.
    SUMS = enum.auto()
    # onnxruntime may write a result over an operand.
    OVERWRITES = enum.auto()
