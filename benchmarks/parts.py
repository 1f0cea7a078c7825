"""The parts of the comparison, and the results of each, which are kept in the cache folder."""

import json
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from . import corpus, exports, rules, tables
from .graphs import FAMILIES
from .measure import measure_growth, measure_model, measure_runtimes
from .startup import TUNED_MODELS, measure_startup, measure_tuning
from .tools import EXACT, OPSET_23, OURS, PEERS

# Their builders import PyTorch, which a run on models that are already built does not need.
WORKLOADS = ("classifier", "next-token", "lora", "repvgg", "segformer", "grouped-decode", "neighbours")


class Part(NamedTuple):
    names: Collection[str]
    # From a name and the command's arguments to the figures.
    measure: Callable
    # From the figures by name to the page's sections by name.
    render: Callable


def _build_workload(path):
    from .workloads import BUILDERS

    return BUILDERS[path.parent.name](path)


def _workload(name, arguments):
    return measure_model(corpus.build(arguments.cache, name, _build_workload), [OURS, *PEERS])


def _corpus_model(name, arguments):
    tools = [OURS, *PEERS, EXACT, *[OPSET_23] * (name in corpus.TRANSFORMERS)]
    return measure_model(corpus.build(arguments.cache, name, corpus.BUILDERS[name]), tools, arguments.repeats)


def _export(name, arguments):
    source = corpus.build(arguments.cache, name, exports.BUILDERS[name])
    return measure_model(source, [OURS, OPSET_23, *PEERS], latency=False)


def _runtimes(name, arguments):
    return measure_runtimes(corpus.build(arguments.cache, name, exports.BUILDERS[name]))


def _on_corpus(measure):
    return lambda name, arguments: measure(corpus.build(arguments.cache, name, corpus.BUILDERS[name]))


PARTS = {
    "workloads": Part(WORKLOADS, _workload, tables.workloads),
    "corpus": Part(sorted(corpus.BUILDERS), _corpus_model, tables.corpus),
    "tuning": Part(TUNED_MODELS, _on_corpus(measure_tuning), tables.tuning),
    "startup": Part(sorted(corpus.BUILDERS), _on_corpus(measure_startup), tables.startup),
    "exports": Part(exports.BUILDERS, _export, tables.exports),
    "runtimes": Part(exports.BUILDERS, _runtimes, tables.runtimes),
    "rules": Part(rules.TIMED, lambda name, arguments: rules.measure_rule(name), tables.rules),
    "scaling": Part(FAMILIES, lambda name, arguments: measure_growth(name), tables.scaling),
}


class Results:
    """One part's figures by name. Each is saved at once, so that an interruption loses only one."""

    def __init__(self, cache, part):
        self._file = cache / "results" / f"{part}.json"
        self.figures = json.loads(self._file.read_text()) if self._file.exists() else {}

    def forget(self, names):
        self.figures = {name: each for name, each in self.figures.items() if name not in names}
        self._save()

    def complete(self, names, measure):
        for name in names:
            if name not in self.figures:
                start = time.perf_counter()
                self.figures[name] = measure(name)
                self._save()
                print(f"{self._file.stem}: {name} took {time.perf_counter() - start:.0f} s", flush=True)

    def _save(self):
        self._file.parent.mkdir(parents=True, exist_ok=True)
        partial = self._file.with_suffix(".partial")
        partial.write_text(json.dumps(self.figures, indent=1))
        partial.replace(self._file)
