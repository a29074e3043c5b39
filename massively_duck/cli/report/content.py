"""What a page is made of. All of it is plain text, which the template escapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from matplotlib.figure import Figure

# These keep the page of a long log small.
MOST_ROWS = 15
_MOST_SQL_CHARACTERS = 240


class Chart(NamedTuple):
    name: str  # its file's stem
    description: str
    figure: Figure


class Table(NamedTuple):
    headings: Sequence[tuple[str, str]]  # a title, and "name", "text", "number" or "sql"
    rows: Sequence[Sequence[str]]


class Headline(NamedTuple):
    value: str
    label: str


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    chart: Chart | None = None
    table: Table | None = None
    notes: Sequence[str] = ()
    code: str = ""  # lines to paste
    parts: Sequence["Section"] = ()


@dataclass(frozen=True)
class Page:
    title: str
    lines: Sequence[str]
    headlines: Sequence[Headline]
    sections: Sequence[Section]


def shortened(sql: str) -> str:
    sql = " ".join(sql.split())
    return sql if len(sql) <= _MOST_SQL_CHARACTERS else sql[:_MOST_SQL_CHARACTERS] + " \N{HORIZONTAL ELLIPSIS}"
