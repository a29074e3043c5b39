"""What can be known to be beyond the kernels before any data is seen."""

from __future__ import annotations

from massively_duck.codegen.aggregates.support import unsupported_aggregate
from massively_duck.codegen.scalar.support import unsupported_expression
from massively_duck.physical.windows.support import unsupported_window
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.operators import Node


def unsupported(node: Node) -> NotAccelerated | None:
    """Why this one node cannot run as a kernel, if it cannot."""
    return unsupported_aggregate(node) or unsupported_window(node) or unsupported_expression(node)
