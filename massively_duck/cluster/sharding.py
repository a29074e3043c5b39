"""Divides a source's rows into shards, in their order: files by file or row group, and other rows by number."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise

import pyarrow as pa

from massively_duck.cluster.arrow_sql import ArrowSql
from massively_duck.cluster.messages import FileSlice
from massively_duck.plan.names import quote_text
from massively_duck.sources.export import declining_if_unreadable
from massively_duck.sources.providers.listing import literal_pattern
from massively_duck.sources.source import FileScan

# With this many files for each shard, whole files divide evenly enough, and no footer need be read.
FILES_A_SHARD = 16

# No shard is to be more than this many times the size of the average, as the last may become when files are added.
MOST_SKEW = 2.0

Slices = tuple[FileSlice, ...]


def slice_files(scan: FileScan, shards: int, database: ArrowSql) -> list[Slices]:
    """By bytes. A file's row groups are taken to be of one size."""
    is_fine = scan.format == "parquet" and shards > 1 and len(scan.files) < FILES_A_SHARD * shards
    counts = _row_groups(scan, database) if is_fine else [1] * len(scan.files)
    units = [(file, group) for file, count in enumerate(counts) for group in range(count)]
    sizes = [max(scan.files[file].size, 1) / counts[file] for file, _ in units]
    middles = [end - size / 2 for end, size in zip(accumulate(sizes), sizes, strict=True)]
    cuts = [bisect_left(middles, sum(sizes) * number / shards) for number in range(shards + 1)]
    return [_as_slices(units[start:end], counts) for start, end in pairwise(cuts)]


def with_added_files(slices: Sequence[Slices], old: FileScan, new: FileScan) -> Slices | None:
    """The last shard once it has taken the added files. None if the files had better be divided anew."""
    sizes = [file.size for file in new.files]
    grown = (*slices[-1], FileSlice(len(old.files), len(new.files) - 1))
    nbytes = sum(sizes[len(old.files) :]) + sum(sizes[: len(old.files)]) / len(slices)
    whole_files = sum(sum(sizes[each.first : each.last + 1]) for each in grown if each.row_groups is None)
    is_even = len(slices) == 1 or max(nbytes, whole_files) <= MOST_SKEW * sum(sizes) / len(slices)
    return _merged(grown) if is_even and new.files[: len(old.files)] == old.files else None


def slice_rows(rows: pa.Table, shards: int) -> list[pa.Table]:
    """The same number of rows is always divided at the same places."""
    cuts = [rows.num_rows * number // shards for number in range(shards + 1)]
    return [rows.slice(start, end - start) for start, end in pairwise(cuts)]


def _row_groups(scan: FileScan, database: ArrowSql) -> list[int]:
    listed = ", ".join(quote_text(literal_pattern(file.path)) for file in scan.files)
    with database.cursor(()) as cursor, declining_if_unreadable(scan.files[0].path):
        counts = dict(cursor.rows(f"SELECT file_name, num_row_groups FROM parquet_file_metadata([{listed}])"))
    return [max(counts[file.path], 1) for file in scan.files]


def _as_slices(units: Sequence[tuple[int, int]], counts: Sequence[int]) -> Slices:
    slices = []
    for file, of_file in groupby(units, key=lambda unit: unit[0]):
        groups = [group for _, group in of_file]
        slices.append(FileSlice(file, file, None if len(groups) == counts[file] else (groups[0], groups[-1])))
    return _merged(slices)


def _merged(slices: Sequence[FileSlice]) -> Slices:
    """With one slice for each run of whole files."""
    merged: list[FileSlice] = []
    for each in slices:
        if merged and merged[-1].row_groups is None and each.row_groups is None:
            merged[-1] = merged[-1]._replace(last=each.last)
        else:
            merged.append(each)
    return tuple(merged)
