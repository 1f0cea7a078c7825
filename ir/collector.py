"""Pausing Python's cyclic collector."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Importing and building IR allocate much and free little, so each collection would be for nothing.

    Only a run that finds the collector on touches it, so runs that overlap in threads leave it as it
    was. The pause ends with that run: a count of runs would never let a busy server collect.
    """
    if not gc.isenabled():
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()


def age_all() -> None:
    """Count every object as old, which spares what an import has made the collections of the young.

    Objects that the program has frozen would thaw, so then nothing is done.
    """
    if not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()
