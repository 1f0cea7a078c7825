"""Cutting a failing program down to the few nodes that matter."""

import copy

import onnx
from generated.properties import check, reference_results
from harness import nodes


def _reads(node):
    return {name for inner in nodes(onnx.GraphProto(node=[node])) for name in inner.input}


def _keep(items, wanted):
    for index in reversed(range(len(items))):
        if not wanted(items[index]):
            del items[index]


def _prune(graph):
    needed = {output.name for output in graph.output}

    def is_needed(node):
        if needed.isdisjoint(node.output):
            return False
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _prune(attribute.g)
        needed.update(_reads(node))
        return True

    _keep(graph.node, is_needed)
    _keep(graph.initializer, lambda tensor: tensor.name in needed)
    return needed


def _variant(case, outputs=None, cut=None):
    """The case with other outputs, or with the results of one node as inputs."""
    model, feeds = copy.deepcopy(case.model), case.feeds
    graph = model.graph
    if outputs:
        del graph.output[:]
        graph.output.extend(value.output() for value in outputs)
    if cut:
        _keep(graph.node, lambda node: cut[0].name not in node.output)
        graph.input.extend(value.info(value.shape) for value in cut)
        feeds = {t: given | {value.name: value.data[t] for value in cut} for t, given in feeds.items()}
    needed = _prune(graph)
    del graph.value_info[:]
    _keep(graph.input, lambda info: info.name in needed)
    called = {node.op_type for body in [graph, *model.functions] for node in nodes(body)}
    _keep(model.functions, lambda function: function.name in called)
    names = [info.name for info in graph.input]
    return case._replace(model=model, feeds={t: {n: given[n] for n in names} for t, given in feeds.items()})


def _candidates(case):
    made = [[case.values.get(name) for name in node.output] for node in case.model.graph.node]
    made = [results for results in made if all(value and value.rank is not None for value in results)]
    outputs = [case.values[output.name] for output in case.model.graph.output]
    yield _variant(case)
    yield from (_variant(case, [value]) for results in made for value in results)
    yield from (_variant(case, [v for v in outputs if v is not gone]) for gone in outputs)
    yield from (_variant(case, cut=results) for results in reversed(made))


def _size(case):
    return sum(1 for _ in nodes(case.model.graph)), len(case.model.graph.output), case.model.ByteSize()


def failure_of(case, properties):
    results = reference_results(case)
    try:
        check(case, results, properties if results else ())
    except Exception as failure:
        return failure
    return None


def reduce(case, properties):
    """A smaller case that fails with the same kind of exception."""
    kind = type(failure_of(case, properties))
    while True:
        smaller = (each for each in _candidates(case) if _size(each) < _size(case))
        found = next((each for each in smaller if type(failure_of(each, properties)) is kind), None)
        if found is None:
            return case
        case = found
