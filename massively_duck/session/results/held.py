"""The result of `execute`, held as Arrow or on the device, for as long as no fetch needs DuckDB to have it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from massively_duck.session.results.arrow_result import ArrowResult
from massively_duck.session.workload import TemplateRecord


class HeldResult:
    """Made because its template's last result was fetched whole, as Arrow or as a few rows, or arrays are expected."""

    __slots__ = ("_execute", "_record", "is_fetched", "result")

    def __init__(self, result: Any, record: TemplateRecord, execute: Callable[[], Any]) -> None:
        """`execute` makes the same rows the connection's own result, and returns the plain connection."""
        self.result = result
        self.is_fetched = False
        self._record = record
        self._execute = execute

    def fetch_arrow(self) -> pa.Table:
        self.is_fetched = True
        return self.result.arrow_table()

    def fetch_rows(self) -> list[tuple[Any, ...]] | None:
        """None if the result must be released for DuckDB to convert it."""
        rows = self.result.rows() if type(self.result) is ArrowResult and not self.is_fetched else None
        self.is_fetched |= rows is not None
        return rows

    def release(self) -> None:
        """Gives the connection the result that `execute` would have left."""
        raw = self._execute()
        if self.is_fetched:
            raw.fetchall()
        else:
            self._record.may_hold_result = False
