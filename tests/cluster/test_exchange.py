"""Repartitioned rows are narrow, evenly divided, and the same when they arrive."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from massively_duck.cluster.exchange import concatenated, narrowed, split, widened

WIDE = pa.decimal128(38, 0)


@pytest.mark.parametrize("sign", [1, -1])
def test_values_of_every_width_arrive_as_they_were(sign):
    ends = [2**bits + step for bits in (7, 15, 31, 63, 64) for step in (-1, 0, 1)]
    arrays = [pa.array([0, Decimal(sign * end), None, 1], WIDE).slice(1) for end in ends]
    tables = [pa.table({"c0": narrowed(array)}) for array in arrays]
    assert [table.schema[0].type.byte_width for table in tables[::3]] == [1, 2, 4, 8, 16]
    for count in range(1, len(ends) + 1):
        assert widened(concatenated(tables[:count]), [WIDE])["c0"] == pa.chunked_array(arrays[:count])


def partitions_of(key, count):
    return [part["c0"].to_pylist() for part in split(pa.record_batch({"c0": key}), [key], count)]


def test_a_key_picks_the_same_partition_in_any_width():
    values = [None, *range(-128, 128)]
    first, *others = (partitions_of(pa.array(values, kind), 5) for kind in (pa.int8(), pa.int32(), pa.int64(), WIDE))
    assert all(other == first for other in others) and sum(map(len, first)) == len(values)


@pytest.mark.parametrize("stride", [1, 4, 1000, 86_400_000_000, 2**32, 2**48])
def test_keys_at_any_stride_are_divided_evenly(stride):
    assert all(1800 < len(part) < 2200 for part in partitions_of(pa.array(np.arange(8000) * stride), 4))
