"""Splits an aggregate that kernels lack into a reduction of its rows, which they do, and the rest for DuckDB."""

from __future__ import annotations

from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Node


def over_reduced_rows(node: Aggregate, numbering: Numbering) -> Node | None:
    """A plan with the same rows and columns. None if there is no such split, as for any aggregate that one has made."""
    return None
