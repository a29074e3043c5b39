"""Repartitioned rows are narrow, evenly divided, and the same when they arrive."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from massively_duck.cluster.exchange import concatenated, narrowed, split, widened
from massively_duck.cluster.messages import Shard
from massively_duck.cluster.worker.sources import ONLY_VERSION, ShardSource
from massively_duck.plan.names import TableName
from massively_duck.plan.types import SqlType
from tests.storage.test_encoding_on_device import as_on_a_gpu, facts, spy  # noqa: F401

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


@pytest.mark.parametrize("device", ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_gpu_encodes_narrow_columns_as_it_would_the_wide_ones(as_on_a_gpu, monkeypatch):  # noqa: F811
    kinds = {f"c{bits}": SqlType("DECIMAL", 38, 0) for bits in (7, 15, 31, 63)}
    values = {name: [None, *(2 ** int(name[1:]) * n // 1001 for n in range(-999, 1000))] for name in kinds}
    wide = pa.table({name: pa.array(each, WIDE) for name, each in values.items()})
    narrow = pa.table({name: narrowed(wide[name].chunk(0)) for name in kinds})
    name, encoded = TableName("", "", "t"), spy(monkeypatch, "integers")

    def loaded(rows, with_kernel):
        store, source = as_on_a_gpu(with_kernel), ShardSource(Shard(name, name, "t", kinds, len(rows)), None, rows)
        columns = store.load(source, ONLY_VERSION, list(kinds), lambda: None).columns
        return {name: facts(column, store.device) for name, column in columns.items()}

    assert loaded(narrow, True) == loaded(wide, False)
    assert len(encoded) == len(kinds)
