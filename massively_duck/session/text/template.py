"""Splits a statement into its template and its literals: the one definition of "the same but for literals".

    SELECT sum(v) FROM t WHERE k IN (1, 2) AND s = 'a'   ->   SELECT sum(v) FROM t WHERE k _ AND s = _

A list of literals, after IN or in square brackets, is one literal of any length. Nothing is lost in the split, and
nothing is lifted on its word alone: `sites` asks DuckDB's parser whether a literal is one.
"""

from __future__ import annotations

import re
from functools import cache, lru_cache
from typing import NamedTuple

from massively_duck.plan.names import with_plain_spaces
from massively_duck.session.text.patterns import MOST_CACHED_CHARACTERS, NUMBER, STRING, UNSIGNED

# These classes list ASCII characters only, since a range that spans Unicode takes milliseconds to compile.
_WORD_START = r"[^\0-@\[-^`{-\x7f]"  # A letter, an underscore, or anything beyond ASCII.
_WORD_PART = r"[^\0-#%-/:-@\[-^`{-\x7f]"  # Also a digit or a dollar sign.
_PUNCTUATION = r"[\0-!#%&(-,:->@\\-^`{-\x7f]"  # All else, but for quotes and - / . [ ?

# A minus sign belongs to the number only where it cannot be a subtraction.
_SIGN = r"-(?:(?<=[(,=<>\[*/+]-)|(?<=[(,=<>\[*/+]\s-)|(?<=\b(?:then|else|when)\s-)|(?<=\band\s-)|(?<=\bbetween\s-))"
_NUMBER_TOKEN = rf"(?:{_SIGN})?{UNSIGNED}(?!{_WORD_PART}|[.'])"
# As people write an item, or as a parameter's value is written out.
_BARE_ITEM = rf"(?:{STRING}(?:::[a-z]++)?+|{NUMBER}|(?:date|timestamp)\s++{STRING}|cast\({NUMBER}\ as\ [a-z]++\))"
_ITEM = rf"\s*+(?:{_BARE_ITEM}|\({_BARE_ITEM}\))\s*+"
_ITEMS = rf"{_ITEM}(?:,{_ITEM})*+"
_LIST = rf"in\s*+\({_ITEMS}\)|\[{_ITEMS}\]"

_TEXT = rf"""(?:
    {_PUNCTUATION}++
  | (?!{_LIST}) (?: e'(?:[^'\\]++|\\.|'')*+' | {_WORD_START}{_WORD_PART}*+ | \[ )
  | "[^"]*+" | --[^\r\n]*+ | /\*(?:(?!/\*|\*/).)*+\*/
  | (?!{_NUMBER_TOKEN}) (?: \d(?:{_WORD_PART}|\.)*+ | /(?!\*) | [-.] )
)*+"""
# What is neither text nor a literal is a dollar string, a parameter, a nested comment, or has no end.
_TOKENS = rf"({_TEXT})(?:({STRING}|{_NUMBER_TOKEN}|{_LIST})|\Z|(.++))"


class Statement(NamedTuple):
    """`template` is the text before, between and after the `literals`, whose positions are called slots.

    `source` is the statement as the caller wrote it, if `text` has its parameters' values written out.
    """

    text: str
    template: tuple[str, ...]
    literals: tuple[str, ...]
    source: str | None = None


def split(text: str, source: str | None = None) -> Statement:
    """Where the text cannot be split for certain, all of it is template."""
    return _cached_split(text, source) if len(text) <= MOST_CACHED_CHARACTERS else _split(text, source)


@cache
def _tokens() -> re.Pattern[str]:
    """Compiled at first use, which takes milliseconds."""
    return re.compile(_TOKENS, re.VERBOSE | re.DOTALL | re.ASCII | re.IGNORECASE)


def _split(text: str, source: str | None) -> Statement:
    template, literals, unknown = zip(*_tokens().findall(text), strict=True)
    if any(unknown) or "\0" in text or not (text.isascii() or _is_read_as_written(text)):
        return Statement(text, (text,), (), source)
    count = literals.index("")
    return Statement(text, template[: count + 1], literals[:count], source)


def _is_read_as_written(text: str) -> bool:
    """DuckDB replaces wide spaces, and rejects a lone surrogate, which UTF-8 cannot hold."""
    return with_plain_spaces(text) == text == text.encode(errors="replace").decode()


_cached_split = lru_cache(maxsize=256)(_split)
