"""What planning and execution need from the connection that a query came through."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, slots=True)
class Settings:
    """The caller's settings that kernels must obey. `fingerprint` changes with any setting that changes an answer."""

    error_on_division_by_zero: bool = True
    ieee_floating_point_ops: bool = True
    threads: int = 1
    fingerprint: Hashable = None
    of_expressions: tuple[tuple[str, str], ...] = ()  # By name, for a DuckDB in another process.


class Evaluator(Protocol):
    @property
    def settings(self) -> Settings: ...

    def evaluate(self, select_list: str, domain: pa.Table | None = None) -> pa.Table:
        """DuckDB's `SELECT <select_list> [FROM domain]` under the caller's settings, rows in the domain's order.

        Raises DuckDB's own error, and never touches the caller's transaction or pending result.
        """

    def check_interrupt(self) -> None:
        """Raises `duckdb.InterruptException` if the caller has been interrupted."""
