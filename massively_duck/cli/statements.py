"""Cuts the shell's input into SQL statements and dot commands."""

import re
from typing import NamedTuple

# Only enough of SQL's lexical rules to tell a semicolon that ends a statement from one inside quotes or a comment.
# DuckDB's own splitter is of no use here: it rejects a whole script for one bad or unfinished statement.
_TOKEN = re.compile(
    r"""
    (?P<blank> \s+ | --[^\n]* )
    | (?P<comment> /\* )
    | [eE]'(?:[^'\\]|\\.?|'')*+(?:'|\Z)
    | '[^']*(?:'|\Z)
    | "[^"]*(?:"|\Z)
    | (?P<tag> \$(?:[^\W\d]\w*)?\$ ) .*? (?:(?P=tag)|\Z)
    | \w[\w$]*
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class Input(NamedTuple):
    entries: list[str]
    complete: bool  # False if the last statement still lacks its semicolon


def split_input(text: str) -> Input:
    """A statement runs to its semicolon, and a dot command to the end of its line."""
    entries = []
    start, position = None, int(text.startswith("\ufeff"))  # Some editors save a byte order mark.
    while token := _TOKEN.match(text, position):
        position = token.end()
        if token["comment"]:
            closed = _comment_end(text, position)
            position = closed or len(text)
            if closed is None and start is None:
                start = token.start()
        elif token[0] == ";":
            if start is not None:
                entries.append(text[start : token.start()])
            start = None
        elif start is None and token[0] == ".":
            line = text[token.start() :].partition("\n")[0]
            entries.append(line.strip())
            position = token.start() + len(line)
        elif start is None and not token["blank"]:
            start = token.start()
    return Input(entries, True) if start is None else Input([*entries, text[start:]], False)


def _comment_end(text: str, position: int) -> int | None:
    depth = 1  # Block comments nest.
    for edge in _COMMENT_EDGE.finditer(text, position):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return None
