"""Finds the Python frame in which DuckDB's replacement scan looks for the variable of `FROM df`."""

from __future__ import annotations

import sys
from types import FrameType


def callers_frame() -> FrameType | None:
    """The nearest whose module is not named as DuckDB's, as ours are."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] == "duckdb":
        frame = frame.f_back
    return frame
