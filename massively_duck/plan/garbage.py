"""Keeps Python's garbage collector from running in the middle of planning.

A plan is made of tens of thousands of small objects, most of which die with the stage that made them. A collection in
that time moves them to an older generation, and so soon brings on a full one, which visits all the program's objects.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# Objects made and not yet freed, which is more than a stage of any TPC-DS query reaches. Python 3.11 has 700.
YOUNG_OBJECTS = 200_000


def with_deferred_collection(stage: Callable[P, T]) -> Callable[P, T]:
    """Raises the process's first threshold for the call. One that the program sets meanwhile stands."""

    @functools.wraps(stage)
    def deferring(*args: P.args, **kwargs: P.kwargs) -> T:
        threshold = gc.get_threshold()[0]
        if not 0 < threshold < YOUNG_OBJECTS:
            return stage(*args, **kwargs)
        try:
            gc.set_threshold(YOUNG_OBJECTS)
            return stage(*args, **kwargs)
        finally:
            if gc.get_threshold()[0] == YOUNG_OBJECTS:
                gc.set_threshold(threshold)

    return deferring
