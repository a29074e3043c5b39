"""Recent decisions in memory, and all of them in a file of JSON lines."""

from __future__ import annotations

import json
import logging
import os
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from massively_duck.routing.decision import HISTORY_LENGTH, Decision

LOG_VERSION = 1
RECORD = pa.schema(
    {
        "time": pa.timestamp("us"),
        "sql": pa.string(),
        "route": pa.string(),
        "device": pa.string(),
        "reason": pa.string(),
        "detail": pa.string(),
        "estimates_ms": pa.map_(pa.string(), pa.float64()),
        "elapsed_ms": pa.float64(),
        "rows_scanned": pa.int64(),
        "bytes_scanned": pa.int64(),
        "kernels": pa.int64(),
        "kernels_compiled": pa.int64(),
        "kernel_ms": pa.float64(),
        "compile_ms": pa.float64(),
        "load_ms": pa.float64(),
        "tier": pa.string(),
        "workers": pa.int64(),
    }
)

# What planning in the background finds of a statement. `time` says which line it belongs to.
_AMENDED = ("time", "reason", "detail", "estimates_ms", "missing")

logger = logging.getLogger("massively_duck")


class History:
    """Takes no lock, so a forked child may use it: a deque's append and a write in append mode are each atomic."""

    def __init__(self, log: Path | None) -> None:
        self._recent: deque[Decision] = deque(maxlen=HISTORY_LENGTH)
        self._log = None if log is None else os.path.abspath(os.path.expanduser(log))
        self._log_failing = False
        self.run = os.urandom(6).hex()  # Tells this opening of a database from the others in its log.
        # Each rides on the next line under its key, so that a line is always one query, written as it returns.
        self._pending: deque[tuple[str, dict[str, Any]]] = deque(maxlen=HISTORY_LENGTH)

    @property
    def has_log(self) -> bool:
        return self._log is not None

    def amend(self, decision: Decision) -> None:
        if self._log is not None:
            self._pending.append(("planned", {name: getattr(decision, name) for name in _AMENDED}))

    def add_pin(self, entry: dict[str, Any]) -> None:
        self._pending.append(("pins", entry))

    def add(self, decision: Decision) -> None:
        self._recent.append(decision)
        if self._log is not None:
            self._write(self._log, decision)
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("%s [%s] %s: %s", decision.route, decision.reason, decision.detail, decision.sql)

    def table(self) -> pa.Table:
        records = [decision.as_record() for decision in self._recent.copy()]
        for record in records:
            record["time"] = round(record["time"] * 1e6)
        return pa.Table.from_pylist(records, RECORD)

    def _take_pending(self) -> dict[str, list[dict[str, Any]]]:
        taken: dict[str, list[dict[str, Any]]] = {}
        with suppress(IndexError):  # Another thread may take the last.
            while self._pending:
                key, entry = self._pending.popleft()
                taken.setdefault(key, []).append(entry)
        return taken

    def _write(self, path: str, decision: Decision) -> None:
        record = {"version": LOG_VERSION, **decision.as_record()}
        if decision.missing:
            record["missing"] = decision.missing
        if decision.if_frozen:
            record["if_frozen"] = decision.if_frozen
        line = json.dumps(record | self._take_pending()).encode() + b"\n"
        try:
            # Opened for each line, so that a rotated log is followed. Private, since queries may hold secrets.
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            with open(descriptor, "wb") as file:
                file.write(line)
        except (OSError, ValueError) as error:
            message = f"The decision log {path} cannot be written ({error}); fix or unset decision_log."
            decision.wording = f"{decision.detail} {message}"
            if not self._log_failing:
                logger.warning(message)
            self._log_failing = True
        else:
            self._log_failing = False
