"""A graph under construction. onnxruntime runs each node as it is added, so every value is known.

A trial is one set of inputs. A node must run in the ordinary trials; one that fails in another
ends that trial.
"""

import functools
import itertools

import numpy as np
import onnx
import onnxruntime as ort
from generated.departures import departs
from onnx import helper, numpy_helper

TRIALS = range(6)
ORDINARY = frozenset({0, 1})
# Holds NaN and infinities, which only exact mode must carry through unchanged.
SPECIAL = 5
IR_VERSION = 10
_MAX_ELEMENTS, _MAX_RANK = 4096, 5
# Rounding errors grow with the terms that cancel, so a rounded value stays this small.
_MAX_ROUNDED = 16

# A float that one of these makes may be rounded differently after optimization.
_ROUNDING = frozenset(
    """Add AveragePool BatchNormalization Conv ConvTranspose Cos CumSum Div Einsum Elu Erf Exp Gelu Gemm
    GlobalAveragePool HardSigmoid HardSwish InstanceNormalization LayerNormalization LeakyRelu Log LogSoftmax
    LpPool MatMul Mean Mul Pow PRelu Reciprocal ReduceL1 ReduceL2 ReduceMean ReduceProd ReduceSum
    ReduceSumSquare Resize Sigmoid Sin Softmax Softplus Sqrt Sub Sum Tanh""".split()
)
# These would turn a rounding error into a jump.
_JUMPING = frozenset(
    """ArgMax ArgMin Ceil Equal Floor Greater GreaterOrEqual Less LessOrEqual Mod NonZero Round Sign
    TopK""".split()
)


class Rejected(Exception):
    """The recipe does not fit the values at hand. The nodes that it has added stay."""


def require(condition):
    if not condition:
        raise Rejected


class Known:
    """A value with its contents in each trial: arrays, or lists of them for a sequence."""

    def __init__(self, name, data, dtype, rounded=False):
        self.name, self.data, self.dtype, self.rounded = name, data, np.dtype(dtype), rounded
        self.first = next(iter(data.values()))
        self.is_sequence = isinstance(self.first, list)
        self.used, self.is_constant, self.scope = False, False, None
        shapes = [] if self.is_sequence else [array.shape for array in data.values()]
        self.rank = len(shapes[0]) if len(set(map(len, shapes))) == 1 else None
        # None is a size that differs between trials.
        self.shape = tuple(s[0] if len(set(s)) == 1 else None for s in zip(*shapes, strict=False))

    @property
    def is_float(self):
        return self.dtype.kind == "f"

    def output(self):
        return self.info(None if self.is_sequence else [None] * self.rank)

    def info(self, shape=None, name=None):
        make = helper.make_tensor_sequence_value_info if self.is_sequence else helper.make_tensor_value_info
        return make(name or self.name, onnx_type(self.dtype), shape)


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Program:
    """What all the scopes of one model share."""

    def __init__(self, random, opset, recipes=None):
        self.random, self.opset, self.recipes = random, opset, recipes
        self.values, self.functions = {}, []
        # Those that the main graph returns.
        self.sequences = []
        # The trials in which onnxruntime departs from the specification.
        self.excluded = set()
        self._numbers = itertools.count()

    def name(self, stem="v"):
        return f"{stem}{next(self._numbers)}"

    def imports(self):
        return [
            helper.make_opsetid("", self.opset),
            *[helper.make_opsetid("local", 1)] * bool(self.functions),
        ]

    def model(self, graph):
        return helper.make_model(
            graph, opset_imports=self.imports(), functions=self.functions, ir_version=IR_VERSION
        )


def _session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads, options.enable_cpu_mem_arena = 4, 1, False
    try:
        return ort.InferenceSession(model.SerializeToString(), options)
    except Exception:  # it has no kernel for these types, or the opset lacks the op or an attribute
        return None


@functools.lru_cache(4096)
def _plain_session(opset, kind, types, count, attributes):
    names = [f"i{index}" if type_ else "" for index, type_ in enumerate(types)]
    node = helper.make_node(kind, names, [f"o{index}" for index in range(count)], **dict(attributes))
    makers = helper.make_tensor_value_info, helper.make_tensor_sequence_value_info
    inputs = [makers[t[1]](name, onnx_type(t[0]), None) for name, t in zip(names, types, strict=True) if t]
    return _session(Program(None, opset).model(_graph_of(node, inputs)))


def _graph_of(node, inputs):
    return helper.make_graph([node], "node", inputs, [onnx.ValueInfoProto(name=name) for name in node.output])


def _result_dtype(type_name):
    name = type_name.rpartition("(")[2].rstrip(")")
    return {"float": np.float32, "double": np.float64}.get(name, name)


class Scope:
    """A main graph, subgraph or function body. `live` are the trials that reach its end."""

    def __init__(self, program, live, parent=None, depth=0):
        self.program, self.random, self.opset = program, program.random, program.opset
        self.live, self.parent, self._reached = set(live), parent, set(live)
        self.depth = parent.depth + 1 if parent else depth
        self.in_function = parent.in_function if parent else depth > 0
        self.nodes, self.initializers, self.own, self.captures = [], [], set(), {}
        self.pool = list(parent.pool) if parent else []
        # Vectors of one int64 that hold a size or arithmetic on sizes.
        self.sizes = list(parent.sizes) if parent else []

    def reached_in(self, trials):
        """Say in which trials the subgraph runs. It was built as if it ran in all."""
        self._reached = trials

    def runs_in(self, trial):
        return trial in self._reached and (self.parent is None or self.parent.runs_in(trial))

    def chance(self, probability):
        return self.random.random() < probability

    def one(self, *choices):
        return self.random.choice(choices)

    def define(self, data, dtype, rounded=False, name=None):
        value = Known(name or self.program.name(), data, dtype, rounded)
        self.program.values[value.name] = value
        self.own.add(value.name)
        value.scope = self
        return value

    def offer(self, value):
        """Let later recipes pick the value."""
        if value.rank is not None and value not in self.pool[-1:]:
            self.pool.append(value)
        return value

    def pick(self, fits=lambda value: True):
        """Mostly the latest value, so that chains form."""
        fitting = [value for value in self.pool if fits(value)]
        require(fitting)
        return fitting[-1] if self.chance(0.6) else self.random.choice(fitting)

    def constant(self, data, dtype=np.int64, sparse=False):
        array = np.asarray(data).astype(dtype)
        value = self.define(dict.fromkeys(TRIALS, array), dtype)
        value.is_constant, tensor = True, numpy_helper.from_array(array, value.name)
        if sparse and array.ndim and array.any():
            (positions,) = array.ravel().nonzero()
            parts = (
                numpy_helper.from_array(array.ravel()[positions], value.name),
                numpy_helper.from_array(positions),
            )
            stored = helper.make_sparse_tensor(*parts, array.shape)
            self.nodes.append(helper.make_node("Constant", [], [value.name], sparse_value=stored))
        elif self.in_function or self.chance(0.15):
            self.nodes.append(helper.make_node("Constant", [], [value.name], value=tensor))
        else:
            self.initializers.append(tensor)
        return value

    def read(self, value):
        value.used = True
        if value.name not in self.own:
            self.captures[value.name] = value
        return value.name

    def op(self, kind, *operands, **attributes):
        return self.multi(kind, 1, *operands, **attributes)[0]

    def multi(self, kind, count, *operands, inner=(), **attributes):
        """Add a node. Lists among the operands become int64 constants; `inner` are its subgraphs' scopes."""
        operands = [self.constant(each) if isinstance(each, list) else each for each in operands]
        while operands and operands[-1] is None and kind != "Loop":
            operands.pop()
        attributes = self._moved(kind, operands, {k: v for k, v in attributes.items() if v is not None})
        given = [value for value in operands if value]
        require(kind not in _JUMPING or not any(value.rounded for value in given))
        # onnxruntime computes float16 as float, and drops the roundings between such ops.
        require(kind not in _ROUNDING or all(value.dtype != np.float16 for value in given))
        # A later trip of a loop might divide an integer by zero, which ends the process.
        require(kind not in ("Div", "Mod") or not self.depth or given[1].is_float or given[1].is_constant)
        domain, _, op_type = kind.rpartition(".")
        names = [self.program.name() for _ in range(count)]
        inputs = [value.name if value else "" for value in operands]
        node = helper.make_node(op_type, inputs, names, domain=domain or None, **attributes)
        if inner or domain or kind == "ConstantOfShape":
            given += [value for scope in inner for value in scope.captures.values()]
            fed = {value.name: value for value in given}
            session = _session(self.program.model(_graph_of(node, [value.info() for value in fed.values()])))
        else:
            fed = {f"i{index}": value for index, value in enumerate(operands) if value}
            types = tuple(value and (value.dtype, value.is_sequence) for value in operands)
            key = tuple((k, tuple(v) if isinstance(v, list) else v) for k, v in attributes.items())
            session = _plain_session(self.opset, kind, types, count, key)
        require(session)
        rounded = kind in _ROUNDING or bool(inner or domain) or any(value.rounded for value in given)
        results = self._run(session, fed, rounded, functools.partial(departs, kind, attributes), operands)
        self.nodes.append(node)
        for value in given:
            self.read(value)
        dtypes = [np.dtype(_result_dtype(output.type)) for output in session.get_outputs()]
        return [
            self.define({t: r[index] for t, r in results.items()}, dtype, rounded and dtype.kind == "f", name)
            for index, (name, dtype) in enumerate(zip(names, dtypes, strict=True))
        ]

    def assume(self, kind, x, **attributes):
        """Add a node without running it, and return the name of its result."""
        operands, name = [x], self.program.name()
        attributes = self._moved(kind, operands, attributes)
        self.nodes.append(helper.make_node(kind, list(map(self.read, operands)), [name], **attributes))
        return name

    def _moved(self, kind, operands, attributes):
        """Turn `axes` and `split` into the operand that later opsets want."""
        since = 18 if kind.startswith("Reduce") and kind != "ReduceSum" else 13
        for name in {"axes", "split"} & attributes.keys():
            if self.opset >= since and kind != "Resize":
                operands.append(self.constant(attributes.pop(name)))
            else:
                require(attributes[name])
        return attributes

    def _run(self, session, fed, rounded, departs, operands):
        results, departed = {}, set()
        for trial in sorted(self.live - self.program.excluded):
            if departs(*(value and value.data[trial] for value in operands)):
                departed.add(trial)
                continue
            try:
                results[trial] = session.run(None, {name: value.data[trial] for name, value in fed.items()})
            except Exception:
                require(trial not in ORDINARY)
                continue
            for array in (each for each in results[trial] if not isinstance(each, list)):
                require(array.size <= _MAX_ELEMENTS and array.ndim <= _MAX_RANK)
                if rounded and trial != SPECIAL and array.dtype.kind == "f" and array.size:
                    require(np.abs(array).max() <= _MAX_ROUNDED)
        lost = self.live - results.keys()
        require(results and not lost & ORDINARY and (lost <= {SPECIAL} or self.chance(0.5)))
        self.program.excluded |= departed
        self.live = set(results)
        return results

    def graph(self, inputs, outputs):
        return helper.make_graph(self.nodes, self.program.name("graph"), inputs, outputs, self.initializers)
