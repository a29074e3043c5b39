"""The forms in which a caller can ask for a result."""

from __future__ import annotations

from typing import NamedTuple


class Delivery(NamedTuple):
    """How the caller wants the result: from `execute`, or as a relation's "rows", "arrow" or "stream"."""

    format: str
    batch_size: int = 131_072
    before: str = ""  # The statement around the query, such as CREATE TABLE t AS.
    after: str = ""
    as_arrays: bool = False  # Rows that kernels can leave on the device stay there.

    @property
    def takes_arrow(self) -> bool:
        return self.format == "arrow" and not self.before


EXECUTE = Delivery("execute")
ARROW = Delivery("arrow")
ARRAYS = Delivery("arrow", as_arrays=True)
