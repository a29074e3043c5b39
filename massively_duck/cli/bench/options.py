"""What a benchmark run was asked to do."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    data: Path  # where generated files are kept
    suites: tuple[str, ...] = ("lineitem", "groupby", "tpch")
    scale: float = 1
    device: str = "auto"
    route: str = "auto"  # a named route runs in strict mode
    source: str = "memory"
    memory_limit: str | None = None
    only: tuple[str, ...] = ()  # patterns of query names
    runs: int = 15
    keep_cache: bool = False
    variants: int = 15  # draws of new constants for a query, and for each form of a dashboard's panel
    first_pass: bool = True
    warm: bool = True
    resident: bool = False  # all queries' columns are loaded first, and stay
    cluster: bool = False
    # The user's own queries, and the file or the SQL that holds their tables.
    queries: Path | None = None
    database: Path | None = None
    setup: Path | None = None
