"""Which route answered a query, why, and what each would have cost."""

from __future__ import annotations

import textwrap
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from massively_duck.plan.decline import NotAccelerated

ZONEMAP, KERNEL, DUCKDB = ROUTES = ("zonemap", "kernel", "duckdb")
CLUSTER = "cluster"  # Among the estimates of a query that stays local. On a cluster, the route is `kernel`.

# What `decisions()` and the log hold of a decision. `history.RECORD` has their types.
RECORDED = (
    *("time", "sql", "route", "device", "reason", "detail", "estimates_ms", "elapsed_ms"),
    *("rows_scanned", "bytes_scanned", "kernels", "kernels_compiled", "kernel_ms", "compile_ms", "load_ms", "tier"),
    "workers",
)
HISTORY_LENGTH = 1000


def milliseconds(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.3g} ms"


@dataclass(slots=True, eq=False, repr=False)
class Decision:
    """One query's route, reason and times. It prints with its plans, whose text is built only when it is read."""

    sql: str
    route: str
    reason: str
    wording: str | Callable[[Decision], str]
    # Each route's time once its columns are resident and its kernels compiled.
    estimates_ms: dict[str, float] = field(default_factory=dict)
    describe: Callable[[], str] | None = None
    device: str | None = None
    elapsed_ms: float | None = None
    rows_scanned: int = 0
    bytes_scanned: int = 0
    kernels: int = 0
    kernels_compiled: int = 0
    kernel_ms: float = 0.0
    compile_ms: float = 0.0
    load_ms: float = 0.0
    tier: str | None = None  # Of kernels: "interpreted" if any was, and else "compiled".
    workers: int | None = None  # Of a cluster, that took part.
    bytes_exchanged: int = 0  # What their stages received from each other.
    rows_on_device: bool = False  # Kernels made the result's arrays, which never passed through the host.
    # What loading and compiling are expected to cost, and how many more such queries would justify it.
    upfront_ms: float = 0.0
    queries_until_load: int | None = None
    time: float = field(default_factory=time.time)
    steps: Sequence[str] = ()  # The physical plan of each accelerated part, where it is known.
    # Only for the log; see `logged_loads`.
    missing: dict[str, Any] | None = None
    if_frozen: dict[str, Any] | None = None
    # What the router needs to learn from this query's time. Dropped when the query ends.
    observation: Any = None

    @property
    def detail(self) -> str:
        return self.wording if isinstance(self.wording, str) else self.wording(self)

    def fall_back(self, refusal: NotAccelerated) -> None:
        """Leaves the query to DuckDB after all."""
        self.tier = self.workers = None
        self.route, self.device, self.reason, self.wording = DUCKDB, None, refusal.reason, refusal.detail

    def as_record(self) -> dict[str, Any]:
        """The fields of `RECORDED`, with the time in seconds since 1970."""
        return {name: getattr(self, name) for name in RECORDED}

    def __str__(self) -> str:
        lines = [f"{label:<11}{text}" for label, text in self._facts()]
        for title, plan in self._plans():
            lines += [title, textwrap.indent(plan, "  ")]
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        """The table that a notebook displays."""
        from massively_duck.routing.decision_html import decision_table

        return decision_table(self.route, self._facts(), self.sql, self._plans())

    def _facts(self) -> list[tuple[str, str]]:
        where = f" on {self.device}" if self.device else ""
        where += f", {self.workers} worker{'s' * (self.workers > 1)}" if self.workers else ""
        where += ", interpreted" * (self.tier == "interpreted")
        where += ", rows kept there" * self.rows_on_device
        facts = [("route", f"{self.route}{where} [{self.reason}]"), ("why", self.detail)]
        if self.estimates_ms:
            ranked = sorted(self.estimates_ms.items(), key=lambda item: item[1])
            facts.append(("estimates", ", ".join(f"{route} {milliseconds(ms)}" for route, ms in ranked)))
        if self.upfront_ms:
            facts.append(("up front", f"{milliseconds(self.upfront_ms)} to load and compile"))
        if self.elapsed_ms is not None:
            facts.append(("took", self._spent(self.elapsed_ms)))
        return facts

    def _plans(self) -> list[tuple[str, str]]:
        title = "plan, if accelerated" if self.route == DUCKDB else "plan"
        logical = [] if self.describe is None else [(title, self.describe())]
        return logical + [(f"steps of part {number}", steps) for number, steps in enumerate(self.steps, 1) if steps]

    def _spent(self, elapsed_ms: float) -> str:
        parts = {"loading": self.load_ms, "compiling": self.compile_ms, "kernels": self.kernel_ms}
        spent = [f"{name} {milliseconds(ms)}" for name, ms in parts.items() if ms]
        if self.route != DUCKDB:
            spent.append(f"{self.rows_scanned:,} rows scanned")
        if self.bytes_exchanged:
            spent.append(f"{self.bytes_exchanged:,} bytes exchanged")
        return milliseconds(elapsed_ms) + (f" ({', '.join(spent)})" if spent else "")
