"""Explore every case on which the tests make a built-in rule fire, and print each fault.

cd tests && python -m exploration.everything /tmp/cases.pickle --tries 300
"""

import argparse
import logging
import sys
import time
from collections import Counter

from exploration.cases import in_turns, recorded

from onnxlathe import OptionError
from onnxlathe.testing import explore


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", help="the file of cases, which is made if it does not exist")
    parser.add_argument("--tries", type=int, default=300, help="variants of each rule, shared by its cases")
    parser.add_argument("--least", type=int, default=20, help="the fewest variants of one case")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rules", nargs="+", help="explore only these")
    parser.add_argument("--start", type=int, default=0, help="resume at this case")
    arguments = parser.parse_args()
    pairs = in_turns(recorded(arguments.recording), arguments.seed)
    pairs = [(rule, case) for rule, case in pairs if rule in (arguments.rules or [rule])]
    logging.disable()
    faults, counts = 0, Counter(rule for rule, _ in pairs)
    for number, (rule, case) in list(enumerate(pairs))[arguments.start :]:
        started, seed = time.monotonic(), arguments.seed + number
        tries = max(arguments.least, arguments.tries // counts[rule])
        try:
            outcome = explore(case.model, fires=rule, seed=seed, tries=tries, **case.options)
        except AssertionError as fault:
            is_fault = "is wrong on a variant" in str(fault)
            outcome = f"FAULT with {case.options}\n{fault}\n" if is_fault else f"skipped, since {fault}"
            faults += is_fault
        except OptionError as refusal:
            outcome = f"skipped, since {refusal}"
        seconds = time.monotonic() - started
        print(f"== {number}/{len(pairs)} {rule}, {seconds:.1f} s, {case.test[:120]}: {outcome}", flush=True)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
