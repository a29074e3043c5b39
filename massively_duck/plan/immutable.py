"""Dataclasses for the small objects that planning makes by the thousand."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(cls: type[T]) -> type[T]:
    """A hashable dataclass whose fields only the type checker keeps from being assigned.

    One that is frozen at run time takes four times as long to make.
    """
    return dataclass(slots=True, unsafe_hash="__hash__" not in vars(cls))(cls)
