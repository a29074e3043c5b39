"""What the router is asked about. Importing it loads neither the planner nor the engine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from massively_duck.engine.device_rows import ArrayRequest
    from massively_duck.plan.evaluator import Evaluator
    from massively_duck.plan.expressions import ParameterValues
    from massively_duck.plan.names import TableName
    from massively_duck.routing.prepared import Prepared
    from massively_duck.sources.source import Source


@dataclass(slots=True)
class PlannedQuery:
    """One call of a planned statement. `route` is the configured one, which may be `auto`."""

    prepared: Prepared
    sql: str
    sources: Mapping[TableName, Source]
    evaluator: Evaluator
    route: str
    values: ParameterValues = ()
    is_direct: bool = False  # The caller takes the rows as Arrow, however many they are, without DuckDB reading them.
    arrays: ArrayRequest | None = None  # Kernels are to leave the rows on the device.
