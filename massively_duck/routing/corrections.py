"""Observed times correct the estimates, for each statement shape and for each route overall."""

from __future__ import annotations

import threading
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from massively_duck.plan.decline import NotAccelerated
from massively_duck.routing.decision import DUCKDB, ROUTES

if TYPE_CHECKING:
    from massively_duck.routing.quote import Quote

LOADING = "loading"
SAMPLES_KEPT = 5
SHAPES_KEPT = 4096
SHAPES_IN_OVERALL = 15

# A shape that nobody has seen is never moved further than this from its calibrated estimate.
OVERALL_LIMIT = 4.0

# A route that disappointed is tried again once this many times the expected loss has been spent elsewhere. A retry
# may take two runs to convince, so retries cost at most 5%.
RETRY_AFTER = 40.0


@dataclass(slots=True, eq=False)
class Shape:
    """What has been learned of statements that differ only in their literals."""

    key: int
    # Observed over estimated time. A route without a factor takes the overall one.
    factors: dict[str, float] = field(default_factory=dict)
    samples: dict[str, deque[float]] = field(default_factory=dict)
    quote: Quote | None = None  # The latest, which other literals may borrow.
    compiled: bool = False
    compiling: bool = False
    compile_credit_ms: float = 0.0
    passed_over_ms: float = 0.0  # Spent on other routes while only its record kept a route out.
    fault: NotAccelerated | None = None
    fault_wait_ms: float = 0.0  # DuckDB's time still to be spent before the route that failed is tried again.

    def adopt(self, quote: Quote) -> None:
        """Loading changes what is known of DuckDB's work but not its time, so its factor moves the other way."""
        before, self.quote = self.quote, quote
        if before is None or not (before.shortfalls or quote.shortfalls) or DUCKDB not in self.factors:
            return
        if before.generation != quote.generation and before.versions == quote.versions:
            change = before.run_ms[DUCKDB] / quote.run_ms[DUCKDB]
            self.factors[DUCKDB] *= change
            self.samples[DUCKDB] = deque((x * change for x in self.samples[DUCKDB].copy()), SAMPLES_KEPT)

    def forget(self, route: str) -> None:
        self.factors.pop(route, None)
        self.samples.pop(route, None)
        self.passed_over_ms = 0.0


def _lower_median(values: list[float]) -> float:
    values.sort()
    return values[(len(values) - 1) // 2]


class Corrections:
    def __init__(self) -> None:
        self.overall = dict.fromkeys((*ROUTES, LOADING), 1.0)
        self._recent: dict[str, dict[int, float]] = {route: {} for route in self.overall}
        self._shapes: dict[int, Shape] = {}
        self._lock = threading.Lock()

    def shape(self, key: int) -> Shape:
        with self._lock:
            shape = self._shapes.pop(key, None) or Shape(key)
            self._shapes[key] = shape
            if len(self._shapes) > SHAPES_KEPT:
                del self._shapes[next(iter(self._shapes))]
            return shape

    def observe(self, shape: Shape, route: str, ratio: float, *, typical: bool = True) -> None:
        """Noise only ever adds time, so one fast run is believed at once and a slow one only when it recurs.

        An estimate made without statistics is not `typical`: its error says nothing of other shapes.
        """
        with self._lock:
            samples = shape.samples.get(route)
            if samples is None:
                samples = shape.samples[route] = deque((self.overall[route],), SAMPLES_KEPT)
            samples.append(ratio)
            factor = _lower_median(list(samples))
            changed = factor != shape.factors.get(route)
            shape.factors[route] = factor
            if changed and typical:
                self._revise_overall(shape.key, route, ratio if len(samples) == 2 else factor)

    def _revise_overall(self, key: int, route: str, factor: float) -> None:
        # One vote a shape and one for the calibration, so that a statement run in a loop does not speak for all.
        recent = self._recent[route]
        recent.pop(key, None)
        recent[key] = factor
        if len(recent) > SHAPES_IN_OVERALL:
            del recent[next(iter(recent))]
        votes = [1.0, *recent.values()] if len(recent) > 1 else [1.0]
        self.overall[route] = min(max(_lower_median(votes), 1 / OVERALL_LIMIT), OVERALL_LIMIT)
