"""What a row program may ask of the run that it is written for."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.devices.device import Shape
from massively_duck.devices.memory import Buffer
from massively_duck.plan.expressions import Call, Ref
from massively_duck.plan.session import Session
from massively_duck.plan.types import SqlType
from massively_duck.store.column import Column

if TYPE_CHECKING:
    from massively_duck.kernels.code import Code
    from massively_duck.kernels.pipeline import Reader
    from massively_duck.kernels.row_program import RowProgram

T = TypeVar("T")


class Supplies(Protocol):
    @property
    def session(self) -> Session: ...

    @property
    def failure_flag(self) -> Buffer: ...

    @property
    def shape(self) -> Shape: ...

    @property
    def largest_table_bytes(self) -> int:
        """The most memory to spend on a table that a smaller, slower one could replace."""

    def new_code(self) -> Code: ...

    def allocate(self, nbytes: int, fill: int | None = None) -> Buffer:
        """Working memory, which lasts until the query ends."""

    def counters(self, count: int) -> Buffer:
        """Zeroed 32-bit words that the host can read."""

    def read(self, counters: Buffer) -> list[int]:
        """Runs all that has been launched, and reads the counters."""

    def launch(self, program: RowProgram, name: str, wide: bool = False, shared_bytes: int = 0) -> None: ...

    def sort(self, keys: Buffer, ctype: str, rows: int, order: Buffer | None = None) -> None: ...

    def constant(self, array: NDArray[Any]) -> Buffer:
        """A copy on the device, followed by 16 readable bytes."""

    def encode(self, array: pa.Array, sql_type: SqlType, dictionary: bool) -> Column:
        """A column on the device. It lives as long as what `reuse` keeps of it."""

    def reuse(self, key: Hashable, make: Callable[[], T], anchor: object = None) -> T:
        """Something that depends on no table's rows, kept between queries. `key` may hold the `id` of `anchor`."""

    def map_dictionary(self, call: Call, ref: Ref, dictionary: pa.Array) -> Reader:
        """`call` for each entry of a dictionary, from a kernel that runs first."""
