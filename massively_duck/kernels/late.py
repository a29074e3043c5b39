"""Constants that a recorded launch can be given anew, because they reach its kernel only as an argument."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from massively_duck.plan.expressions import Const


@dataclass(frozen=True, slots=True, eq=False)
class LateConst(Const):
    """The right side of a comparison. It equals no constant in another `place`, so the two never share an argument."""

    place: int

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LateConst) and self.place == other.place and Const.__eq__(self, other)

    __hash__ = Const.__hash__


class LateArgument(NamedTuple):
    """`convert` gives the argument for any value of the constant's type but NULL. It holds no column."""

    constant: LateConst
    convert: Callable[[Any], int | float]

    @property
    def value(self) -> int | float:
        return self.convert(self.constant.value)
