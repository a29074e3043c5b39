"""The commands' output. Nothing printed is read as markup, since much of it is users' SQL."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# A pipe has no width; this keeps a table's row on one line there.
_PIPE_WIDTH = 180


def open_console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


@contextmanager
def long_step(label: str) -> Iterator[None]:
    """Shows a spinner at a terminal, and otherwise one line on standard error."""
    console = open_console(stderr=True)
    if console.is_terminal:
        with console.status(Text(label)):
            yield
    else:
        console.print(label)
        yield


def print_table(console: Console, headings: Sequence[tuple[str, bool]], rows: Iterable[Sequence[str | Text]]) -> None:
    """Each heading is a title and whether its column holds numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title, numeric in headings:
        table.add_column(title, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    console.print(table)
