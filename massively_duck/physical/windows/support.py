"""The windows that are beyond the kernels whatever the data."""

from __future__ import annotations

from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.operators import Node, Window


def unsupported_window(node: Node) -> NotAccelerated | None:
    return (
        NotAccelerated("unsupported_operator", "A window function is left to DuckDB.")
        if isinstance(node, Window)
        else None
    )
