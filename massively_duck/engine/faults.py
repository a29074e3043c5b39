"""Turns whatever went wrong on an accelerated route into a reason for letting DuckDB answer."""

from __future__ import annotations

import logging
from pathlib import Path
from traceback import extract_tb

import duckdb

from massively_duck.devices.memory import DeviceError, DeviceLost
from massively_duck.plan.decline import NotAccelerated
from massively_duck.sources.source import SourceChanged

logger = logging.getLogger("massively_duck")

FORKED = NotAccelerated("forked", "This process is a fork of the one that connected; connect again to accelerate.")
CLOSED = NotAccelerated("closed", "The connection has been closed, or the process is exiting.")

# These say nothing about the statement's next run.
TRANSIENT = frozenset(
    {
        "compiling",
        "loading",
        "not_resident",
        "source_changed",
        "transaction",
        "write_in_flight",
        "interrupted",
        "worker_lost",
    }
)

# Users can do something about these, so each is logged as a warning, once.
_WARNINGS = frozenset({"no_device", "compile_failed", "device_lost", "device_error", "internal_error"})
_WARNINGS |= {"cluster_unreachable", "no_workers", "worker_cannot_read"}

_ABOUT_A_VALUE = (duckdb.DataError, duckdb.InvalidInputException, duckdb.SyntaxException, duckdb.NotSupportedError)


class Faults:
    """Logs each kind of fault once, and remembers one from which the engine cannot recover."""

    def __init__(self) -> None:
        self.fatal: NotAccelerated | None = None  # Once set, nothing is accelerated again.
        self._warned: set[str] = set()

    def refusal(self, error: BaseException) -> NotAccelerated:
        """The error as a new `NotAccelerated`, with no traceback to keep columns and buffers alive."""
        refusal = _translate(error)
        if isinstance(error, DeviceLost):
            self.fatal = refusal
        if refusal.reason in _WARNINGS and refusal.reason not in self._warned:
            self._warned.add(refusal.reason)
            logger.warning("%s DuckDB answers instead.", refusal.detail)
        if refusal.reason == "internal_error" and logger.isEnabledFor(logging.DEBUG):
            logger.debug("An accelerated route failed.", exc_info=error)
        return refusal


def without_traceback(refusal: NotAccelerated) -> NotAccelerated:
    """A copy, to keep or to raise. An exception that is both kept and raised keeps its raiser's frames alive."""
    return NotAccelerated(refusal.reason, refusal.detail)


def _translate(error: BaseException) -> NotAccelerated:
    match error:
        case NotAccelerated():
            return without_traceback(error)
        case DeviceLost():
            return NotAccelerated(error.reason, f"The device was lost and stays off until a restart: {error}")
        case DeviceError():
            return NotAccelerated(error.reason, str(error))
        case SourceChanged():
            return NotAccelerated("source_changed", "A table changed while it was being loaded.")
        case duckdb.InterruptException():
            return NotAccelerated("interrupted", "Work in the background was stopped.")
        case _ if isinstance(error, _ABOUT_A_VALUE):
            cause = str(error).partition("\n")[0].rstrip(".")
            return NotAccelerated("check_failed", f"DuckDB gives its own answer or error, after: {cause}.")
        case RuntimeError() if "shutdown" in str(error):
            return NotAccelerated("interrupted", "The interpreter is exiting, and starts no more threads.")
        case MemoryError():
            return NotAccelerated("out_of_memory", "The host ran out of memory; lower memory_limit or unpin tables.")
        case RecursionError():
            return NotAccelerated("too_deep", "The query is nested too deeply to accelerate.")
    places = [f" in {Path(frame.filename).name}:{frame.lineno}" for frame in extract_tb(error.__traceback__)[-1:]]
    cause = f"{type(error).__name__}{''.join(places)}: {str(error).rstrip('.')}"
    return NotAccelerated("internal_error", f"The accelerated route failed with {cause}.")
