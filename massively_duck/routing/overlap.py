"""Queries that run at once share the GIL, the cores and the device, so each is charged only its share of the time."""

from __future__ import annotations

from collections import deque

SPANS_KEPT = 32


class Overlap:
    """The spans of one database's latest queries. Threads may race: it is only an estimate."""

    def __init__(self) -> None:
        self._spans: deque[tuple[float, float]] = deque([(0.0, 0.0)], SPANS_KEPT)

    def share(self, started: float, ended: float) -> float:
        """Takes a query that has just ended. It is 1 if no other ended meanwhile; those still running are not known."""
        is_alone = self._spans[-1][1] <= started or ended <= started
        others = () if is_alone else self._spans.copy()
        self._spans.append((started, ended))
        if is_alone:
            return 1.0
        shared = sum(max(end - max(start, started), 0.0) for start, end in others)
        return (ended - started) / (ended - started + shared)
