"""Reads the queries in bench_queries/ and fills in their literals."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from string import Template

from massively_duck.cli.bench.tables import sweep_columns

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel holds the folder inside the package, a checkout beside it.
FOLDER = next(path for path in (_PACKAGE / "bench_queries", _PACKAGE.parent / "bench_queries") if path.is_dir())

_VALUES = re.compile(r"^-- \$(\w+): (.*)$", re.MULTILINE)
_COMMENT = re.compile(r"^--.*\n", re.MULTILINE)


@dataclass(frozen=True)
class Query:
    suite: str
    name: str
    sql: str
    variants: tuple[str, ...]  # the same query with other literals
    sweep: Mapping[str, str | int] = field(default_factory=dict)  # its series and group count, in a sweep

    def reads(self, table: str) -> bool:
        return re.search(rf"\b{table}\b", self.sql) is not None


def suite_queries(suite: str, scale: float) -> list[Query]:
    if suite == "cardinality":
        return _sweep_queries(scale)
    fraction = format(Decimal(f"{0.0001 / scale:.6g}"), "f")
    queries = []
    for path in sorted((FOLDER / suite).glob("*.sql"), key=_natural_order):
        sql, *variants = _texts(path, fraction=fraction)
        queries.append(Query(suite, path.stem, sql, tuple(variants)))
    return queries


def _sweep_queries(scale: float) -> list[Query]:
    queries = []
    for table, columns in sweep_columns(scale).items():
        # How groups are cut down does not interact with the keys' layout, so one layout is enough for HAVING.
        for reduction in ("top", "having") if table == "uniform_dense" else ("top",):
            for key, groups in columns.items():
                sql, *variants = _texts(FOLDER / "cardinality" / f"{reduction}.sql", table=table, key=key)
                series = f"{table}_{reduction}"
                sweep: dict[str, str | int] = {"series": series, "groups": groups}
                queries.append(Query("cardinality", f"{series}_{groups}", sql, tuple(variants), sweep))
    return queries


def _texts(path: Path, **fixed: str) -> list[str]:
    """The file's query, once for each column of values in its header."""
    text = path.read_text(encoding="utf-8")
    values = {name: listed.split(" | ") for name, listed in _VALUES.findall(text)}
    template = Template(_COMMENT.sub("", text).strip())
    choices = [dict(zip(values, chosen, strict=True)) for chosen in zip(*values.values(), strict=True)]
    return [template.substitute(fixed, **choice) for choice in choices or [{}]]


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(4), path.stem)
