"""A bounded map that threads may share without a lock."""

from __future__ import annotations

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(dict[K, V]):
    """A dictionary that forgets its oldest sixteenth when it is full.

    Only a copy of all keys can be taken safely beside other threads, which is too slow to do for each new one.
    """

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity

    def keep(self, key: K, value: V) -> V:
        if len(self) >= self._capacity:
            for old in list(self)[: self._capacity // 16 + 1]:
                self.pop(old, None)
        self[key] = value
        return value
