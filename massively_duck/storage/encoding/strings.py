"""Strings as codes into a dictionary that many threads grow at once, or as text."""

from __future__ import annotations

import itertools
import math
import random
import threading
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.plan.arrays import text_array
from massively_duck.plan.types import VARCHAR
from massively_duck.storage.encoding.chunks import PROBE_ROWS, Chunk, Order, Runner, ascends, code_dtype, null_bytes
from massively_duck.storage.encoding.unpack import (
    as_arrow,
    as_numpy,
    bits,
    contiguous,
    joined_offsets,
    offsets_and_chars,
    valid_rows,
)
from massively_duck.storage.zones import summarise

# Past these a dictionary takes longer to build, and to evaluate functions over, than its codes save.
MAX_ENTRIES = 1 << 20
MAX_DICTIONARY_BYTES = 256 << 20

# A table of up to so many rows always gets dictionaries, so that value tables serve any function of its strings.
SMALL_TABLE_ROWS = 16_384

# With more distinct values a row than this, codes would only add to the text.
NEARLY_ALL_DISTINCT = 0.8

# A sample of this size repeats about 128 values of `MAX_ENTRIES`, enough to estimate their number within a tenth.
SAMPLE_ROWS = 16_384

# A few common values hide a long tail from a small sample: TPC-H's comments pass for a dictionary. So where more than
# this share of the sample is seen once, a larger one is taken.
DOUBTFUL_SHARE = 0.1
SECOND_SAMPLE_ROWS = 262_144

# One hash of an old dictionary costs about as much as binary searches for a sixteenth as many strings.
HASHED_FROM_SHARE = 1 / 16

# A larger dictionary is cut into ranges of about this size, which threads sort. Each passes over all strings.
SORTED_AT_ONCE = 1 << 16
MAX_SORTED_PARTS = 16

# What the host takes to give a row its code, in rows of a few short strings: for each byte, and if its string is new.
BYTE_WEIGHT, NEW_STRING_WEIGHT = 0.04, 60.0


def no_strings() -> pa.Array:
    return pa.nulls(0, pa.string())


def suits_dictionary(strings: pa.Array, table_rows: int) -> bool:
    """Guesses from a column's first rows whether it has few enough distinct values."""
    if table_rows <= SMALL_TABLE_ROWS:
        return True
    most, places = most_entries(table_rows, table_rows), _sampled_rows(len(strings))
    distinct, once = _estimate_distinct(strings.take(as_arrow(places)), table_rows)
    if distinct <= most and once > DOUBTFUL_SHARE * len(places) and len(strings) > len(places):
        distinct, _ = _estimate_distinct(strings[:SECOND_SAMPLE_ROWS], table_rows)
    return distinct <= most


def coding_weight(strings: pa.Array, chunk_rows: int, table_rows: int) -> float:
    """From a column's first rows, how many times longer than usual the host will take to encode it."""
    if not suits_dictionary(strings, table_rows):
        return 1.0
    distinct, _ = _estimate_distinct(strings, chunk_rows)
    return max(BYTE_WEIGHT * strings.nbytes / len(strings) + NEW_STRING_WEIGHT * distinct / chunk_rows, 1.0)


def most_entries(rows: int, table_rows: int) -> int:
    """How many distinct values a column's first `rows` may hold, if it is to get a dictionary."""
    return MAX_ENTRIES if table_rows <= SMALL_TABLE_ROWS else min(MAX_ENTRIES, int(NEARLY_ALL_DISTINCT * rows))


def _sampled_rows(rows: int) -> NDArray[np.int64]:
    """At random, since evenly spaced rows of a sorted column would never repeat. NumPy's generator imports slowly."""
    if rows <= SAMPLE_ROWS:
        return np.arange(rows)
    is_drawn = np.zeros(rows, bool)
    is_drawn[np.frombuffer(random.Random(0).randbytes(4 * SAMPLE_ROWS), "u4") % rows] = True
    return np.flatnonzero(is_drawn)


def _estimate_distinct(sample: pa.Array, table_rows: int) -> tuple[float, int]:
    """The distinct values of a table by the Chao1 estimator, and how many of the sample's were seen once."""
    seen = np.bincount(as_numpy(sample.drop_null().dictionary_encode().indices, "i4"))
    once, twice = int((seen == 1).sum()), int((seen == 2).sum())
    if once < 2:
        return len(seen), once
    unseen = once * (once - 1) / (2 * (twice + 1))
    return len(seen) + unseen * -math.expm1(-(table_rows / len(sample) - 1) * once / unseen), once


def is_oversized(dictionary: pa.Array | pa.ChunkedArray) -> bool:
    return bool(len(dictionary) > MAX_ENTRIES or dictionary.nbytes > MAX_DICTIONARY_BYTES)


def sort(strings: pa.Array, run: Runner | None = None) -> tuple[pa.Array, NDArray[np.uint32]]:
    """Distinct strings in order, and the place to which each has moved. `run` shares out the sort of very many."""
    import pyarrow.compute as pc

    def in_order(bounds: tuple[Any, Any]) -> NDArray[Any]:
        low, high = bounds
        places = np.flatnonzero(bits(pc.greater_equal(strings, low)) & (high is None or bits(pc.less(strings, high))))
        return np.asarray(places[as_numpy(pc.array_sort_indices(strings.take(as_arrow(places))), "i8")])

    if run is None or len(strings) <= SORTED_AT_ONCE:
        order = as_numpy(pc.array_sort_indices(strings), "i8")
    else:
        parts = min(-(-len(strings) // SORTED_AT_ONCE), MAX_SORTED_PARTS)
        sample, _ = sort(strings.take(as_arrow(np.arange(0, len(strings), max(len(strings) // (32 * parts), 1)))))
        cuts = [sample[len(sample) * part // parts] for part in range(1, parts)]
        order = np.concatenate(list(run(in_order, list(itertools.pairwise([text_array([""])[0], *cuts, None])))))
    ranks = np.empty(len(strings), "u4")
    ranks[order] = np.arange(len(strings), dtype="u4")
    return strings.take(as_arrow(order)), ranks


class Vocabulary:
    """Numbers strings as they are first met. Threads search it at the same time, and lock it only to add."""

    def __init__(self) -> None:
        self._arrays: list[pa.Array] = []
        self._lock = threading.Lock()

    @property
    def strings(self) -> pa.ChunkedArray:
        return pa.chunked_array(self._arrays[:], pa.string())

    def __len__(self) -> int:
        return sum(map(len, self._arrays[:]))

    def sorted(self, run: Runner) -> tuple[pa.Array, NDArray[np.uint32]]:
        """The dictionary, and each number's code in it."""
        strings = contiguous(self.strings)
        if len(strings) < 2 or _text_order(strings):
            return strings, np.arange(len(strings), dtype="u4")
        return sort(strings, run)

    def numbers(self, distinct: pa.Array) -> NDArray[np.uint32]:
        """The numbers of some distinct strings."""
        import pyarrow.compute as pc

        numbers = np.empty(len(distinct), "u4")
        unknown = np.arange(len(distinct))
        arrays_seen = strings_seen = 0
        while len(unknown):
            with self._lock:
                unseen = self._arrays[arrays_seen:]
                if not unseen:
                    numbers[unknown] = np.arange(strings_seen, strings_seen + len(unknown))
                    self._arrays.append(distinct)
                    break
            known = pa.chunked_array(unseen)
            places = pc.index_in(distinct, value_set=known)
            found = bits(places, 0) if places.null_count else np.ones(len(places), bool)
            numbers[unknown[found]] = as_numpy(places, "i4")[found] + strings_seen
            distinct, unknown = distinct.take(as_arrow(np.flatnonzero(~found))), unknown[~found]
            arrays_seen, strings_seen = arrays_seen + len(unseen), strings_seen + len(known)
        return numbers


def coded_chunk(strings: pa.Array, start: int, vocabulary: Vocabulary) -> Chunk[NDArray[Any]]:
    """The strings' numbers in `vocabulary`. The zone map holds the numbers of each zone's least and greatest."""
    rows, valid = len(strings), valid_rows(strings)
    distinct, ranks = _ranked(strings, valid)
    numbers = vocabulary.numbers(distinct)
    zones = summarise(start, rows, ranks, valid, VARCHAR).recoded(numbers)
    strict = ascends(ranks) if rows and valid is None else None
    order = None if strict is None else Order(distinct[0].as_py(), distinct[-1].as_py(), strict)
    codes = ranks
    if not np.array_equal(numbers, np.arange(len(numbers))):
        codes = _looked_up(numbers.astype(code_dtype(int(numbers.max()))), ranks, valid)
    return Chunk(rows, codes.dtype, codes, null_bytes(valid), zones, order)


def _ranked(strings: pa.Array, valid: NDArray[np.bool_] | None) -> tuple[pa.Array, NDArray[Any]]:
    """The sorted distinct strings, and each row's place among them."""
    if strings.null_count == len(strings):
        return no_strings(), np.zeros(len(strings), "u1")
    offsets, chars = offsets_and_chars(strings)
    if valid is None and len(chars) == len(strings) and (offsets[1:] != offsets[:-1]).all():
        return _ranked_letters(chars)
    encoded = strings.dictionary_encode()
    distinct, ranks = sort(encoded.dictionary)
    indices = as_numpy(encoded.indices, "u4")
    if valid is not None:
        indices = indices * valid
    return distinct, _looked_up(ranks.astype(code_dtype(len(distinct) - 1)), indices, valid)


def _ranked_letters(chars: NDArray[np.uint8]) -> tuple[pa.Array, NDArray[Any]]:
    """Flags of one byte need no hashing."""
    letters = np.sort(as_numpy(as_arrow(chars).unique(), "u1"))
    ranks = np.zeros(256, "u1")
    ranks[letters] = np.arange(len(letters))
    buffers = [None, pa.py_buffer(np.arange(len(letters) + 1, dtype="i4")), pa.py_buffer(letters)]
    return pa.Array.from_buffers(pa.string(), len(letters), buffers), _looked_up(ranks, chars, None)


def _looked_up(table: NDArray[Any], indices: NDArray[Any], valid: NDArray[np.bool_] | None) -> NDArray[Any]:
    # NumPy would first copy the indices to 64 bits.
    values = as_numpy(as_arrow(table).take(as_arrow(indices)), table.dtype)
    return values if valid is None else values * valid


def text_chunk(strings: pa.Array | pa.ChunkedArray, start: int) -> tuple[Chunk[NDArray[Any]], list[NDArray[np.uint8]]]:
    """The offsets, and the bytes that they cover in parts, which need not be joined before they are uploaded."""
    rows, valid = len(strings), None
    if strings.null_count:
        strings = contiguous(strings)
        valid, (offsets, _) = valid_rows(strings), offsets_and_chars(strings)
        if ((offsets[1:] != offsets[:-1]) & ~bits(strings, 0)).any():
            strings = strings.fill_null("")
    offsets, parts = joined_offsets(strings)
    zones = summarise(start, rows, None, valid, VARCHAR)
    order = _text_order(strings) if rows and valid is None else None
    return Chunk(rows, offsets.dtype, offsets, null_bytes(valid), zones, order, chars_used=int(offsets[-1])), parts


def _text_order(strings: pa.Array | pa.ChunkedArray) -> Order | None:
    import pyarrow.compute as pc

    def always(compare: Any, part: pa.Array | pa.ChunkedArray) -> bool:
        return bool(pc.all(compare(part[1:], part[:-1]), min_count=0).as_py())

    strict = True
    for part in (strings[:PROBE_ROWS], strings):
        strict = strict and always(pc.greater, part)
        if not strict and not always(pc.greater_equal, part):
            return None
    return Order(strings[0].as_py(), strings[-1].as_py(), strict)


def merge_dictionaries(old: pa.Array, new: pa.Array) -> tuple[pa.Array, NDArray[np.uint32], NDArray[np.uint32]]:
    """The union of two dictionaries, and the codes in it of the entries of each."""
    old_codes = np.arange(len(old), dtype="u4")
    if len(old) == 0 or len(new) == 0:
        return (old if len(old) else new), old_codes, np.arange(len(new), dtype="u4")
    places, added = _locate(old, new)
    if not added.any():
        return old, old_codes, places.astype("u4")

    new_codes = (places + np.cumsum(added) - added).astype("u4")
    old_codes += np.cumsum(np.bincount(places[added], minlength=len(old) + 1))[:-1].astype("u4")
    origins = np.empty(len(old) + int(added.sum()), "i8")
    origins[new_codes] = np.arange(len(old), len(old) + len(new))
    origins[old_codes] = np.arange(len(old))
    return pa.concat_arrays([old, new]).take(as_arrow(origins)), old_codes, new_codes


def _locate(dictionary: pa.Array, strings: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """For each string, how many entries are less than it, and whether it is not an entry itself."""
    import pyarrow.compute as pc

    places, absent = np.zeros(len(strings), "i8"), np.ones(len(strings), bool)
    if len(strings) >= HASHED_FROM_SHARE * len(dictionary):
        codes = pc.index_in(strings, value_set=dictionary)
        places[:], absent = as_numpy(codes, "i4"), bits(codes.is_null())

    # One binary search for all the rest at once.
    rest = np.flatnonzero(absent)
    strings, below, size = strings.take(as_arrow(rest)), np.zeros(len(rest), "i8"), len(dictionary)
    while size > 1:
        half = size // 2
        below += half * bits(pc.less_equal(dictionary.take(as_arrow(below + half)), strings))
        size -= half
    nearest = dictionary.take(as_arrow(below))
    places[rest], absent[rest] = below + bits(pc.less(nearest, strings)), bits(pc.not_equal(nearest, strings))
    return places, absent
