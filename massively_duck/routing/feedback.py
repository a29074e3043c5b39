"""Observed times, as factors that correct the cost estimates: for one plan, and for each route overall."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from massively_duck.engine.outcome import INTERPRETED
from massively_duck.routing.decision import CLUSTER, ROUTES

# Beside the routes, these are corrected: a load, the set-up of a first run, and kernels in the interpreted tier.
LOADING, SETUP = "loading", "setup"
SAMPLES_KEPT = 5
PLANS_IN_OVERALL = 15

# The estimate of a plan that has never run is not moved further than this factor.
OVERALL_LIMIT = 4.0

# A route that disappointed is tried again once this many times the expected loss has been spent elsewhere. A retry
# may take two runs to convince, so retries cost at most 5%.
RETRY_AFTER = 40.0

_serials = itertools.count()


@dataclass(slots=True, eq=False)
class RouteFeedback:
    """What the runs of one plan, with any constants, have shown about its routes."""

    serial: int = field(default_factory=_serials.__next__)
    # Observed over estimated time. A route without a factor takes the overall one.
    factors: dict[str, float] = field(default_factory=dict)
    samples: dict[str, deque[float]] = field(default_factory=dict)
    forgone_ms: float = 0.0  # What runs would have saved, had their columns and kernels been ready.
    passed_over_ms: float = 0.0  # Spent on other routes while only its observed times kept a route out.
    since_failure_ms: float = 0.0  # Spent in DuckDB since an accelerated route failed.
    unsampled_runs: int = 0  # Quick runs that took as long as expected, since the last that was learned from.

    def rescale(self, route: str, change: float) -> None:
        """Multiplies a route's factors, for when its estimate has changed and its time has not."""
        factor, samples = self.factors.get(route), self.samples.get(route)
        if factor is not None and samples is not None:
            self.factors[route] = factor * change
            self.samples[route] = deque((ratio * change for ratio in samples.copy()), SAMPLES_KEPT)

    def is_retry_due(self, own_ms: float, rival_ms: float) -> bool:
        """Whether a route that its observed `own_ms` keep out has been passed over for long enough."""
        return self.passed_over_ms > RETRY_AFTER * max(own_ms - rival_ms, rival_ms / 2)

    def forget(self, route: str) -> None:
        self.factors.pop(route, None)
        self.samples.pop(route, None)
        self.passed_over_ms = 0.0


class Corrections:
    """Updates a plan's factors, and from those of the latest plans the `overall` ones, which new plans start from."""

    def __init__(self) -> None:
        self.overall = dict.fromkeys((*ROUTES, CLUSTER, LOADING, SETUP, INTERPRETED), 1.0)
        self._votes: dict[str, dict[Hashable, float]] = {route: {} for route in self.overall}
        self._lock = threading.RLock()

    def observe(self, feedback: RouteFeedback, route: str, ratio: float, *, typical: bool = True) -> None:
        """Records one run's time over its estimate.

        Noise only ever adds time, so one fast run is believed at once and a slow one only when it recurs.
        An estimate made without statistics is not `typical`: its error says nothing of other plans.
        """
        with self._lock:
            samples = feedback.samples.get(route)
            if samples is None:
                samples = feedback.samples[route] = deque((self.overall[route],), SAMPLES_KEPT)
            samples.append(ratio)
            factor = _lower_median(samples)
            changed = factor != feedback.factors.get(route)
            feedback.factors[route] = factor
            if changed and typical:
                self.vote(feedback.serial, route, ratio if len(samples) == 2 else factor)

    def vote(self, voter: Hashable, route: str, factor: float) -> None:
        """Revises an overall factor. A plan has one vote, as calibration has, so a loop does not speak for all."""
        with self._lock:
            recent = self._votes[route]
            recent.pop(voter, None)
            recent[voter] = factor
            if len(recent) > PLANS_IN_OVERALL:
                del recent[next(iter(recent))]
            votes = [1.0, *recent.values()] if len(recent) > 1 else [1.0]
            self.overall[route] = min(max(_lower_median(votes), 1 / OVERALL_LIMIT), OVERALL_LIMIT)


def _lower_median(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return ordered[(len(ordered) - 1) // 2]
