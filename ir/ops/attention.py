"""Attention. Its decomposition has the form that exporters write."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..dims.expressions import Dim, at_least, floordiv, product
from ..graph.op import Op
from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value
from ..types.dtypes import INTEGERS, Array, DType
from ..types.value_types import Shape
from .base.axes import last_two_swapped
from .base.axis_map import AxisMap, by_equation, rebuilt
from .base.construction import cast, dtype_of, rank_of, scaled, size_of, static_size
from .base.conversion import Earlier, Editor, Steps
from .base.facts import Inferred, known_shape, like, unknowns
from .base.kernels import (
    Deferred,
    in_floats,
    together,
)
from .base.marks import decomposition, lowers_from, raises_to
from .base.operator import Operator, Uncounted, kernel, operator
from .base.refusal import known, require, supported
from .base.traits import Trait
from .clip import bounds_of, finite_range

# Between [batch, length, heads, size] and [batch, heads, length, size].
SWAP_HEADS = (0, 2, 1, 3)
# From this opset on, the mask is padded with -inf to the number of keys, and not broadcast.
_PADDED_MASK_SINCE = 24
# From this opset on, onnxruntime runs the function body. Its kernel for the earlier ones pads no mask, and
# takes the lowest number in a mask for -inf.
_BODY_SINCE = 25
# Any other attribute may tie a query to its position, unless it is -1.
_POSITIONLESS = {*"kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision".split()}
# In multiplications, what masking and normalizing one score costs.
_WORK_PER_SCORE = 64

operator("LinearAttention")(Uncounted)


def cached_length(cache: Value) -> Dim:
    return 0 if cache is ABSENT else known_shape(cache)[-2]


@operator("Attention", Trait.ROUNDS_FREELY)
class Attention(Operator):
    def __init__(self, op: Op) -> None:
        super().__init__(op)
        self.query, self.key, self.value, self.mask = map(op.operand, range(4))
        self.past_key, self.past_value, self.lengths = map(op.operand, range(4, 7))
        self.is_causal = bool(op.attr("is_causal"))
        self.softcap: float = op.attr("softcap", 0)
        # Which stage of the scores is the fourth result.
        self.scores_stage: int = op.attr("qk_matmul_output_mode", 0)
        # How far a query sees behind and ahead of itself. A negative number sets no limit.
        self.behind: int = op.attr("left_window_size", -1)
        self.ahead: int = 0 if self.is_causal else op.attr("right_window_size", -1)

    @property
    def _result_width(self) -> Dim:
        """Of operands of rank 3, whose last axis holds all heads."""
        return floordiv(known_shape(self.value)[2], self.positive_attr("kv_num_heads")) * self.positive_attr(
            "q_num_heads"
        )

    @property
    def has_runtime_kernel(self) -> bool:
        return self.has_kernel_at(self.op.version)

    def has_kernel_at(self, opset: int) -> bool:
        """Whether onnxruntime computes it with a kernel, and not by its function. An unknown type will do."""
        dtype, unknown = self.query.dtype, DType.UNDEFINED
        takes_mask = self.mask.dtype in (DType.BOOL, dtype, unknown) or dtype == unknown
        return dtype in (DType.FLOAT, DType.FLOAT16, unknown) and takes_mask and opset < _BODY_SINCE

    @property
    def may_hide_keys(self) -> bool:
        return self.mask is not ABSENT or self.lengths is not ABSENT or max(self.ahead, self.behind) >= 0

    @property
    def _covers_keys(self) -> bool:
        """Whether the mask, if there is one, provably has a column for each key."""
        if self.mask is ABSENT:
            return True
        shapes, mask = [x.shape for x in (self.key, self.past_key) if x is not ABSENT], self.mask.shape
        lengths = [shape[-2] for shape in shapes if shape is not None and len(shape) > 1]
        return len(lengths) == len(shapes) and mask is not None and mask[-1:] == (sum(lengths),)

    @property
    def _pairs_keys_with_values(self) -> bool:
        """Whether it is known that a single value does not stand for several keys."""
        keys, values = (known(x.shape, "its rank")[-2] for x in (self.key, self.value))
        return keys == values or at_least(values, 2)

    @property
    def _hiding_limit(self) -> float | None:
        """The number below which onnxruntime's kernel hides a key, if the mask may hold a finite one."""
        mask = self.mask
        if mask.dtype not in (DType.FLOAT, DType.FLOAT16):
            return None
        lowest = mask.dtype.numpy.type(finite_range(mask.dtype)[0])
        may_hold = bounds_of(mask)[0] <= lowest
        if (tensor := mask.tensor) is not None:
            may_hold = (tensor.array() == lowest).any()
        return float(np.nextafter(lowest, np.zeros_like(lowest))) if may_hold else None

    def infer(self) -> Inferred:
        query, key, value = self.op.operands[:3]
        shape = None
        if query.shape and value.shape and query.rank == value.rank:
            shape = (*query.shape[:-1], self._result_width if query.rank == 3 else value.shape[-1])
        keys, values = _present(key, self.past_key), _present(value, self.past_value)
        return [like(query, shape), like(query, keys), like(value, values), like(query, unknowns(4))]

    def axis_map(self, *, sees_all: bool = False) -> AxisMap | None:
        """b h q *, b h * *, b h * * -> b h q *. A query is independent unless its position matters.

        `sees_all` gives the map for queries from which `is_causal` hides no key.
        """
        op, query, key = self.op, self.query.shape or (), self.key.shape or ()
        windows = (op.attr(name) for name in op.attributes.keys() - _POSITIONLESS - {"is_causal"})
        has_positions = any(size != -1 for size in windows) or (self.is_causal and not sees_all)
        q = "*" if has_positions or self.lengths is not ABSENT else "q"
        h = "h" if len(query) == 4 and query[1:2] == key[1:2] and "q_num_heads" not in op.attributes else "*"
        rows, cache = f"b {h} {q} *" if len(query) == 4 else f"b {q} *", f"b {h} * *"
        keys = cache if len(query) == 4 else "b * *"
        operands = f"{rows}, {keys}, {keys}, ~b {h} {q} *, {cache}, {cache}, b"
        equation = f"{operands} -> {rows}, {cache}, {cache}, b {h} {q} *"
        return by_equation(op, equation, (lambda _: rebuilt(op, is_causal=None)) if sees_all else None)

    def multiply_adds(self) -> Dim:
        """Every query meets every key and every value, masked or not."""
        query, key, value = map(known_shape, self.op.operands[:3])
        keys = key[-2] + cached_length(self.past_key)
        if len(query) == 4:
            return product([*query[:3], keys, query[3] + value[3]])
        return product([*query[:2], keys, query[2] + self._result_width])

    @decomposition()
    def attention_as_products(self, build: RawBuilder) -> list[Value]:
        """Attention(Q, K, V, mask) -> Softmax(Q * scale @ Transpose(K) + mask) @ V.

        A fully masked row gives 0. A cache is joined to K and V by Concat, and grouped heads are repeated by
        Gather.
        """
        op = self.op
        q = _by_head(build, self.query, op.attr("q_num_heads"))
        k, v = (_by_head(build, x, op.attr("kv_num_heads")) for x in (self.key, self.value))
        if self.past_key is not ABSENT:
            k, v = (
                build.op("Concat", self.past_key, k, axis=2),
                build.op("Concat", self.past_value, v, axis=2),
            )
        if not self.has_runtime_kernel:
            is_plain = op.attr("scale") != 0 and self._pairs_keys_with_values
            require(is_plain, "its function takes a scale of 0 as it is, and broadcasts the values")
            require(self.mask.dtype not in INTEGERS, "its function computes in the integers of the mask")
        scale = op.attr("scale") or known(static_size(q, 3) or None, "the size of its heads") ** -0.5
        keys = build.op("Transpose", _repeated(build, k, q), perm=last_two_swapped(4))
        # A scale above 1 comes last, so that the queries do not overflow by it.
        before, after = (scale, 1) if abs(scale) <= 1 else (1, scale)
        raw = capped = scaled(build, build.op("MatMul", scaled(build, q, before), keys), after)
        if self.softcap > 0:
            capped = scaled(build, build.op("Tanh", build.op("Div", raw, self.softcap)), self.softcap)
        bias = self._bias(build, q, k)
        biased = capped if bias is None else build.op("Add", capped, bias)
        weights = self._weights(build, biased, bias)
        y = build.op("MatMul", cast(build, weights, dtype_of(v)), _repeated(build, v, q))
        if self.query.rank == 3:
            width = (static_size(y, 1) or 0) * (static_size(y, 3) or 0)
            y = build.op("Reshape", build.op("Transpose", y, perm=SWAP_HEADS), shape=[0, 0, width or -1])
        stages = dict(enumerate([raw, capped, biased, weights]))
        return [y, k, v, known(stages.get(self.scores_stage), "its qk_matmul_output_mode")][: len(op.results)]

    def _mask_bias(self, build: RawBuilder, k: Value) -> Value:
        mask, dtype = self.mask, dtype_of(self.query)
        bias = _hiding(build, mask, None, dtype) if dtype_of(mask) == DType.BOOL else cast(build, mask, dtype)
        if self.op.version < _PADDED_MASK_SINCE or self._covers_keys:
            return bias
        missing = build.op("Sub", size_of(build, k, [2]), size_of(build, mask, [-1]))
        pads = build.op("Concat", [0] * (2 * rank_of(mask) - 1), missing, axis=0)
        return build.op("Pad", bias, pads, -math.inf)

    def _bias(self, build: RawBuilder, q: Value, k: Value) -> Value | None:
        """What is added to the scores, which is -inf where a query does not see a key."""
        mask = None if self.mask is ABSENT else self._mask_bias(build, k)
        # The function body adds the mask last, so a NaN in it shows even where a key is hidden.
        is_selected = self.has_runtime_kernel or self.mask.dtype == DType.BOOL
        bias, last = (mask, None) if is_selected else (None, mask)
        keys, queries = _positions(build, k), build.op("Unsqueeze", _positions(build, q), axes=[1])
        if self.past_key is not ABSENT:
            queries = build.op("Add", queries, size_of(build, self.past_key, 2))
        if self.lengths is not ABSENT:
            lengths = build.op("Unsqueeze", self.lengths, axes=[1, 2, 3])
            bias = _hiding(build, build.op("Less", keys, lengths), bias, q.dtype)
            if self.past_key is ABSENT:
                queries = build.op("Add", queries, build.op("Sub", lengths, size_of(build, q, 2)))
        for reach, step, comparison in ((self.ahead, "Add", "Less"), (self.behind, "Sub", "Greater")):
            if reach >= 0:
                visible = build.op(comparison, keys, build.op(step, queries, reach + 1))
                bias = _hiding(build, visible, bias, q.dtype)
        return build.op("Add", bias, last) if bias and last else bias or last

    def _weights(self, build: RawBuilder, scores: Value, bias: Value | None) -> Value:
        wide = cast(build, scores, DType(self.op.attr("softmax_precision") or scores.dtype))
        weights = cast(build, build.op("Softmax", wide, axis=-1), scores.dtype)
        sees_first_key = self.mask is self.lengths is ABSENT and self.behind < 0
        if bias is None or sees_first_key:
            return weights
        peak = build.op("ReduceMax", bias, axes=[-1])
        if self.has_runtime_kernel and (limit := self._hiding_limit) is not None:
            blind = build.op("Less", peak, limit)
        else:
            blind = build.op("Equal", peak, -math.inf)
        return build.op("Where", blind, 0, weights)

    @raises_to(_PADDED_MASK_SINCE, needs_facts=True)
    def no_broadcast_mask(self, edit: Editor) -> Steps:
        """onnxruntime never broadcast a mask over the keys, so only one that provably needs it is refused."""
        shape = self.mask.shape
        require(not shape or shape[-1] != 1 or self._covers_keys, "its mask is broadcast over the keys")
        yield

    @raises_to(_BODY_SINCE, needs_facts=True)
    def lowest_number_as_infinity(self, edit: Editor) -> Steps:
        yield
        if (limit := self._hiding_limit) is not None:
            mask = self.mask
            is_lowest = edit.op("Less", mask, edit.constant(limit, mask.dtype))
            edit.put(3, edit.op("Where", is_lowest, edit.constant(-np.inf, mask.dtype), mask))

    @lowers_from(_BODY_SINCE)
    def no_lowest_number(self, form: Earlier) -> None:
        require(self._hiding_limit is None, "that tells the lowest number in a mask from -inf")

    @lowers_from(_BODY_SINCE)
    def positive_scale(self, form: Earlier) -> None:
        require(self.op.attr("scale", 1) > 0, "whose scale is not positive")

    @lowers_from(_PADDED_MASK_SINCE)
    @lowers_from(_BODY_SINCE)
    def whole_mask(self, form: Earlier) -> None:
        require(self._covers_keys, "whose mask may be shorter than its keys")


def _present(new: Value, past: Value) -> Shape | None:
    """The shape of the cache once the new keys or values are appended."""
    if new.shape is None or past.shape is None or past.rank != 4 or new.rank not in (3, 4):
        return unknowns(4)
    batch, heads, length, width = past.shape
    return batch, heads, length + new.shape[-2], width


def _by_head(build: RawBuilder, x: Value, heads: int | None) -> Value:
    """[batch, position, heads * size] -> [batch, heads, position, size]."""
    if rank_of(x) == 4:
        return x
    heads, width = known(heads or None, "its number of heads"), static_size(x, 2)
    split = build.op("Reshape", x, shape=[0, 0, heads, width // heads if width else -1])
    return build.op("Transpose", split, perm=SWAP_HEADS)


def _repeated(build: RawBuilder, x: Value, q: Value) -> Value:
    """The keys or values for each head of the query. A single head broadcasts."""
    if x.shape and q.shape and x.shape[1] in (1, q.shape[1]):
        return x
    heads, groups = (known(static_size(operand, 1) or None, "its number of heads") for operand in (q, x))
    owners = [head * groups // heads for head in range(heads)]
    return build.op("Gather", x, build.constant(owners, DType.INT64), axis=1)


def _positions(build: RawBuilder, x: Value) -> Value:
    zero, one = build.constant(0, DType.INT64), build.constant(1, DType.INT64)
    return build.op("Range", zero, size_of(build, x, 2), one)


def _hiding(build: RawBuilder, visible: Value, bias: Value | None, dtype: DType) -> Value:
    return build.op("Where", visible, bias or build.constant(0, dtype), -math.inf)


def _heads_first(x: Array, heads: int) -> Array:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(SWAP_HEADS)


def _mask_terms(mask: Array | None, keys: int, version: int) -> Array:
    """What a mask adds to the scores."""
    if mask is None:
        return np.zeros(1, np.float32)
    terms = np.where(mask, np.float32(0), np.float32(-np.inf)) if mask.dtype == bool else in_floats(mask)
    if version < _PADDED_MASK_SINCE:
        return terms
    return np.pad(terms, [*[(0, 0)] * (mask.ndim - 1), (0, keys - mask.shape[-1])], constant_values=-np.inf)


def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Any = None,
    lengths: Any = None,
    *,
    version: int,
    outputs: int,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Deferred]:
    q, k, v = (
        _heads_first(query, q_num_heads),
        _heads_first(key, kv_num_heads),
        _heads_first(value, kv_num_heads),
    )
    first = 0 if lengths is None else lengths.reshape(-1, 1, 1, 1) - q.shape[2]
    if past_key is not None:
        k, v, first = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2), past_key.shape[2]
    (batch, heads, queries, width), keys = q.shape, k.shape[2]
    shape = (batch, heads, queries, v.shape[3]) if query.ndim == 4 else (batch, queries, heads * v.shape[3])
    hides = is_causal or lengths is not None or (mask is not None and mask.dtype == bool)
    is_disputed = {0: softcap, 2: hides}.get(qk_matmul_output_mode)
    supported(outputs < 4 or not is_disputed, "runtimes disagree on its scores")
    supported(scale != 0, "runtimes disagree on a scale of 0")

    def compute() -> list[Any]:
        all_keys, all_values = (in_floats(x).repeat(heads // x.shape[1], 1) for x in (k, v))
        raw = in_floats(q) @ all_keys.swapaxes(2, 3) * (scale or width**-0.5)
        raw = in_floats(raw.astype(q.dtype))  # the specification keeps the scores in the operands' type
        capped = np.tanh(raw / softcap) * softcap if softcap > 0 else raw
        ahead = np.arange(keys) - (np.arange(queries)[:, None] + first)
        hidden = np.arange(keys) >= (keys if lengths is None else lengths.reshape(-1, 1, 1, 1))
        for reach, distance in ((0 if is_causal else right_window_size, ahead), (left_window_size, -ahead)):
            hidden = hidden | (distance > reach) if reach >= 0 else hidden
        bias = np.where(hidden, -np.inf, _mask_terms(mask, keys, version))
        biased = capped + bias
        weights = np.exp(biased - biased.max(-1, keepdims=True))
        hides_lowest = version < _BODY_SINCE and mask is not None and mask.dtype.char in "efd"
        limit = np.finfo(mask.dtype).min if mask is not None and hides_lowest else -np.inf
        weights = np.where(bias.max(-1, keepdims=True) <= limit, 0, weights / weights.sum(-1, keepdims=True))
        y = weights @ all_values
        y = y if query.ndim == 4 else y.transpose(SWAP_HEADS).reshape(shape)
        return [y, k, v, (raw, capped, biased, weights)[qk_matmul_output_mode]]

    scores = batch, heads, queries, keys
    types = [(shape, q.dtype), (k.shape, k.dtype), (v.shape, v.dtype), (scores, q.dtype)]
    return together(types, compute, math.prod(scores) * (width + v.shape[3] + _WORK_PER_SCORE))


for _version in (1, _PADDED_MASK_SINCE, _BODY_SINCE):
    kernel("Attention", since=_version, counted=True)(functools.partial(attention, version=_version))
