"""The threads that encode. All loads share them, since more threads than cores only queue for the GIL."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

# Encoding is bound by memory bandwidth and the GIL, and each thread holds scratch for a slab.
MAX_THREADS = 16


class EncodingThreads:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pool: ThreadPoolExecutor | None = None
        self._loads = 0

    @contextmanager
    def pool(self, cores: int) -> Iterator[ThreadPoolExecutor]:
        """Its threads start when there is work for them, and end with the last load."""
        with self._lock:
            pool = self._pool = self._pool or ThreadPoolExecutor(min(cores, MAX_THREADS), "massively-duck-encode")
            self._loads += 1
        try:
            yield pool
        finally:
            with self._lock:
                self._loads -= 1
                if is_last := not self._loads:
                    self._pool = None
            if is_last:
                pool.shutdown()
