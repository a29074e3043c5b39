"""Counts the routes that a process's queries took, for the lines that `run` and the dbt plugin print at its exit."""

from __future__ import annotations

import atexit
import os
import sys
from collections import Counter

from massively_duck.routing.decision import DUCKDB, KERNEL, Decision

# Cells that are given the decisions of every connection opened from now on, as `Session.decision_cells` are.
watchers: list[Tally] = []

_ADVICE = (
    "Only data that is queried many times is worth loading.",
    "To see what would help, set MASSIVELY_DUCK_DECISION_LOG=FILE and then run `massively-duck report FILE`.",
)


class Tally:
    def __init__(self) -> None:
        self.accelerated: Counter[str] = Counter()  # By what answered.
        self.declined: Counter[str] = Counter()  # By reason.

    def __setitem__(self, index: int, decision: object) -> None:
        if not isinstance(decision, Decision) or decision.reason in ("no_aggregate", "closed"):
            return
        if decision.route == DUCKDB:
            self.declined[decision.reason] += 1
        else:
            self.accelerated[f"kernels on {decision.device}" if decision.route == KERNEL else "zone maps"] += 1

    def clear(self) -> None:
        self.accelerated.clear()
        self.declined.clear()

    def lines(self) -> list[str]:
        accelerated, declined = self.accelerated.total(), self.declined.total()
        lines = [f"{accelerated} of {accelerated + declined} aggregate queries accelerated{_listed(self.accelerated)}."]
        if declined:
            lines.append(f"DuckDB answered {declined}{_listed(self.declined)}.")
        if declined and not accelerated:
            lines += _ADVICE
        return lines if accelerated or declined else []


def print_at_exit() -> None:
    """Only at a terminal, unless MASSIVELY_DUCK_SUMMARY says otherwise, so that captured output is the program's."""
    if watchers or os.environ.get("MASSIVELY_DUCK_SUMMARY", str(int(os.isatty(2)))) != "1":
        return
    tally = Tally()
    watchers.append(tally)
    atexit.register(lambda: sys.stderr.writelines(f"massively-duck: {line}\n" for line in tally.lines()))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=tally.clear)


def _listed(counts: Counter[str]) -> str:
    return f" ({', '.join(f'{name}: {count}' for name, count in counts.most_common())})" if counts else ""
