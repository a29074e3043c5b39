"""Estimates the rows of CSV files from the first lines of one, which may be compressed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import pyarrow as pa

# Twice the largest block of zstd, which gives nothing from a part of one.
SAMPLE_BYTES = 1 << 18
# A sample that inflates further than these allow is counted only so far.
PIECE_BYTES, MOST_PIECES = 1 << 16, 512

_CODEC_OF_SIGNATURE = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}


def estimated_csv_rows(path: str, total_bytes: int) -> int:
    """The rows in so many bytes of files like this one."""
    with open(path, "rb") as file:
        sample = file.read(SAMPLE_BYTES)
    lines = sum(piece.count(b"\n") or piece.count(b"\r") for piece in islice(_text(sample), MOST_PIECES))
    return total_bytes * lines // max(len(sample), 1)


def _text(sample: bytes) -> Iterator[bytes]:
    codec = next((codec for signature, codec in _CODEC_OF_SIGNATURE.items() if sample.startswith(signature)), None)
    if codec is None:
        yield sample
        return
    # The sample ends in mid-stream.
    with suppress(OSError, pa.ArrowException), pa.CompressedInputStream(pa.BufferReader(sample), codec) as stream:
        while piece := stream.read(PIECE_BYTES):
            yield piece
