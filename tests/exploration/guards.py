"""Measure `explore`: disable the guards of the built-in rules one at a time, and count those that it misses.

    cd tests && python -m exploration.guards /tmp/cases.pickle --sample 100

A guard is *needed* if a recorded case goes wrong without it and not with it. `explore` gets only
cases on which the rule fires. A guard without which the rule raises is counted apart.
"""

import argparse
import collections
import contextlib
import functools
import logging
import random
from unittest import mock

from exploration.cases import recorded
from exploration.instrument import GUARDS, instrument_rules


def survey(cases):
    """For each guard, the cases on which it objects, and the (rule, case) pairs that fire past it."""
    import onnxlathe

    class Passes(onnxlathe.Observer):
        def __init__(self):
            self.rules = {}

        def missed(self, rule, op, reason):
            GUARDS.passed.clear()

        def rewritten(self, rewrite, module):
            self.rules |= dict.fromkeys(GUARDS.passed, rewrite.rule)
            GUARDS.passed.clear()

    objecting, firing = collections.defaultdict(list), collections.defaultdict(list)
    for case in cases:
        GUARDS.objected.clear()
        GUARDS.passed.clear()
        onnxlathe.optimize(case.model, observers=[passes := Passes()], **case.options)
        for guard in GUARDS.objected:
            objecting[guard].append(case)
        for guard, rule in passes.rules.items():
            if rule in case.fires:
                firing[guard].append((rule, case))
    return objecting, firing


def blamed(guard, attempt):
    """The error of `attempt` without the guard, if it has none with the guard."""
    errors = []
    for GUARDS.disabled in (guard, None):
        try:
            attempt()
            break
        except Exception as error:
            errors.append(f"{error}\n")
    GUARDS.disabled = None
    return errors[0].splitlines()[0] if len(errors) == 1 else None


def shown_by_tests(guard, cases):
    """The first case that goes wrong without the guard, and its error."""
    import onnxlathe
    from onnxlathe import testing

    def attempt(case):
        validate = onnxlathe.debug.Validate()
        result = onnxlathe.optimize(case.model, observers=[testing.Fired(), validate], **case.options)
        assert not validate.failures, validate.failures[0]
        testing.assert_equivalent(case.model, result, case.feeds)

    errors = ((case, blamed(guard, lambda case=case: attempt(case))) for case in cases)
    return next((found for found in errors if found[1]), (None, None))


def likeliest(pairs, failing):
    """The firing cases, first those with the operators of the failing one. Only a few can be explored."""
    from onnxlathe.testing import op_types

    wanted = collections.Counter(op_types(failing.model))

    def distance(pair):
        kinds = collections.Counter(op_types(pair[1].model))
        return (kinds - wanted).total() + (wanted - kinds).total()

    return sorted(pairs, key=distance)


class Explored:
    """The variants that `explore` tries for a case, each with the guards that object to it.

    Only those variants can go wrong without a guard, so they are found once for all guards of a rule.
    """

    def __init__(self, rule, case, tries):
        import onnxlathe
        from onnxlathe.debug.search import exploration

        def note(judge, model, runs, keep):
            GUARDS.objected.clear()
            with contextlib.suppress(onnxlathe.Error):
                judge.optimized(model, [log := exploration._Log()], keep)
            self._variants.append(
                (functools.partial(verdict, judge, model, runs, keep), set(GUARDS.objected))
            )
            return rule.replace("_", "-") in log.fired, None

        self._variants, verdict = [], exploration._Judge.verdict
        noting = mock.patch.object(exploration._Judge, "verdict", note)
        with noting, contextlib.suppress(AssertionError, onnxlathe.OptionError):
            exploration.explore(case.model, fires=rule, tries=tries, **case.options)

    def fault_without(self, guard):
        for verdict, objected in self._variants:
            if guard in objected:
                GUARDS.disabled = guard
                _, fault = verdict()
                GUARDS.disabled = None
                if fault and not verdict()[1]:
                    return fault.cause.splitlines()[0]
        return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recording", help="the file of cases, which is made if it does not exist")
    parser.add_argument("--sample", type=int, help="how many guards to disable; all by default")
    parser.add_argument("--cases", type=int, default=6, help="firing cases to explore for each guard")
    parser.add_argument("--tries", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable()
    instrument_rules()
    draw, cases = random.Random(arguments.seed), recorded(arguments.recording)
    cases = [case for case in draw.sample(cases, len(cases)) if "test_node_cases" not in case.test]
    # A case that was written for one rule comes before one on which many happen to fire.
    objecting, firing = survey(sorted(cases, key=lambda case: len(case.fires)))
    guards = draw.sample(sorted(firing), len(firing))
    print(f"{len(guards)} guards; no case triggers {len(firing.keys() - objecting.keys())}", flush=True)
    counts, explored = collections.Counter(), {}
    for guard in guards[: arguments.sample]:
        (failing, shown), caught = shown_by_tests(guard, objecting[guard][:12]), None
        # Most other guards only save work. Leaving them out can only lower the share that is caught.
        pairs = likeliest(firing[guard], failing)[: arguments.cases] if shown else []
        for rule, case in pairs:
            if (key := (rule, id(case))) not in explored:
                explored[key] = Explored(rule, case, arguments.tries)
            if caught := explored[key].fault_without(guard):
                break
        cause = caught or shown
        outcome = "not shown to be needed"
        if cause:
            outcome = f"{'raises' if ' raised ' in cause else 'wrong'}, {'caught' if caught else 'missed'}"
        counts[outcome] += 1
        print(f"{outcome}: {guard} ({len(pairs)} cases) {(cause or '')[:200]}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
