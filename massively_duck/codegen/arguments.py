"""What a plan passes to its kernels, as data. The engine turns these into addresses and numbers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import Const, Expr, Parameter, ParameterValues
from massively_duck.plan.names import TableName


@dataclass(eq=False, slots=True)
class Scratch:
    """Working memory, which lasts until the last step that names it. With a `fill`, it holds that byte at first."""

    nbytes: int
    fill: int | None = None
    is_viewed: bool = False  # Strings point into it, so it lasts until the run ends.


@dataclass(eq=False, slots=True)
class Counter:
    """Two zeroed 32-bit words, which the host reads when the run ends."""


class ColumnPart(NamedTuple):
    """One of a resident column's buffers."""

    table: TableName
    column: str
    part: Literal["data", "nulls", "chars"]


@dataclass(eq=False)
class Constant:
    """An array that is uploaded once. Sixteen readable bytes follow it."""

    data: NDArray[Any]


@dataclass(eq=False, slots=True)
class RunArray:
    """An array that is computed and uploaded for each run. Sixteen readable bytes follow it."""

    compute: Callable[[ParameterValues, Evaluator], NDArray[Any]]


class Slice(NamedTuple):
    """What follows the first `start` bytes."""

    array: RunArray
    start: int


Memory = Scratch | Counter | ColumnPart | Constant | RunArray | Slice


class Array(NamedTuple):
    """`length` is the number of elements that the kernel may touch, where that is known while planning."""

    memory: Memory
    length: int


@dataclass(frozen=True, slots=True)
class Derived:
    """A function of a parameter's value, or of the list of an IN list's items."""

    source: Parameter | tuple[Const | Parameter, ...]
    convert: Callable[[Any], Any]

    def __call__(self, values: ParameterValues, evaluator: object = None) -> Any:
        source = self.source
        return self.convert(values[source.index] if isinstance(source, Parameter) else items_of(source, values))


class Length(NamedTuple):
    """The number of a run's array's elements, times a factor."""

    array: RunArray
    times: int = 1


Scalar = int | float | Derived | Length
# None is a null array.
Argument = Scalar | Array | None


def items_of(items: tuple[Expr, ...], values: ParameterValues) -> list[Any]:
    """The values of an IN list's constants and parameters, less its NULLs."""
    found: list[Any] = []
    for item in items:
        if isinstance(item, Parameter):
            found += values[item.index] if item.is_list else (values[item.index],)
        elif isinstance(item, Const) and item.value is not None:
            found.append(item.value)
    return found


def unchanged(value: Any) -> Any:
    return value
