"""The kernel that encodes gives the very columns that NumPy gives."""

import random
from concurrent.futures import Future
from dataclasses import fields

import numpy as np
import pyarrow as pa
import pytest

from massively_duck.devices.choose import open_device
from massively_duck.devices.load_kernels import ENCODE
from massively_duck.plan.types import BIGINT, VARCHAR, SqlType
from massively_duck.storage.column import ZONE_ROWS
from massively_duck.storage.encoding import copy_streams, encode, strings
from massively_duck.storage.encoding.copy_streams import CopyStream, CopyStreams
from massively_duck.storage.encoding.on_device import DeviceEncoder
from massively_duck.storage.encoding.parcels import parcels_of, send_parcel
from massively_duck.storage.encoding.placement import Placement
from massively_duck.storage.loading import loader, threads
from massively_duck.storage.loading.rounds import Round
from massively_duck.storage.residency import Residency
from tests.storage.test_encoding import NULLS, rows_query, table


def facts(column, device):
    """All that there is to know of a column, as plain values."""
    stream = device.stream()
    used = {"data": (column.rows + (column.chars is not None)) * column.dtype.itemsize, "nulls": column.rows}
    found = {}
    for owner in (column, column.zones):
        for field in fields(owner):
            value = getattr(owner, field.name)
            if field.name in ("data", "nulls", "chars") and value is not None:
                value = stream.download(value.slice(0, used.get(field.name, column.chars_used))).tobytes()
            elif isinstance(value, np.ndarray):
                value = value.dtype, repr(value.tolist())
            elif isinstance(value, pa.Array):
                value = value.to_pylist()
            found[type(owner).__name__, field.name] = value
    del found["Column", "serial"], found["Column", "zones"]
    return found


def sent(runs, device, streams):
    """Arrays as one round, in a parcel each."""
    parcels = [parcel for run in runs if len(run) for parcel in parcels_of(pa.table({"x": run}))]
    ended = Round(0, device.allocate(sum(nbytes for _, nbytes in parcels)), {"x": runs[0].type})
    for parcel, nbytes in parcels:
        ended.parcels.append(future := Future())
        with streams.borrow() as copy_stream:
            future.set_result(send_parcel(parcel, ended.take(nbytes), copy_stream))
    return ended.column("x")


def encoded(array, sql_type, cuts, device, kernel, dictionary):
    streams = CopyStreams([CopyStream(device)])
    encoder = encode.ColumnEncoder(sql_type, Placement(device), streams, len(array), None, dictionary)
    for start, end in zip([0, *cuts], [*cuts, len(array)], strict=True):
        middle = (start + end) // 2
        runs = [array[start:middle], array[middle:end]]
        if kernel:
            encoder.add_sent(start, sent(runs, device, streams), DeviceEncoder(kernel, Placement(device), streams))
        else:
            encoder.add(start, pa.chunked_array(runs))
    return facts(encoder.finish(map), device)


def assert_same_as_numpy(array, sql_type, rng, device, dictionary=True):
    device = open_device(device, None)
    cuts = sorted(rng.sample(range(1, len(array)), min(rng.randrange(3), len(array) - 1)))
    expected = encoded(array, sql_type, cuts, device, None, dictionary)
    assert encoded(array, sql_type, cuts, device, device.compile(ENCODE).result(), dictionary) == expected


def random_rows(seed):
    """Which of some values each row holds, and whether it is NULL."""
    rng, generator = random.Random(seed), np.random.default_rng(seed)
    rows = [1, 2, 63, 1000, ZONE_ROWS, 2 * ZONE_ROWS + 77][seed % 6]
    distinct = rng.choice([1, 2, 256, 257, 5000])
    picks = generator.integers(distinct, size=rows)
    if rng.random() < 0.4:
        distinct, picks = rng.choice([(distinct, np.sort(picks)), (rows, np.arange(rows))])
    nulls = rng.choice([None, None, generator.random(rows) < 0.3, np.arange(rows) < rows * 0.6])
    return rng, distinct, picks, nulls


@pytest.mark.parametrize("seed", range(36))
def test_random_integers(seed, device):
    rng, distinct, picks, nulls = random_rows(seed)
    dtype = np.dtype(rng.choice("iu") + rng.choice("1248"))
    limits = np.iinfo(dtype)
    step = rng.choice([1, 6, max((limits.max - limits.min) // max(distinct - 1, 1), 1)])
    low = rng.choice([limits.min, 0, max(limits.max - step * (distinct - 1), limits.min)])
    values = np.array([min(low + step * place, limits.max) for place in range(distinct)], dtype)[picks]
    sql_type = SqlType("UBIGINT") if dtype == "u8" else BIGINT
    assert_same_as_numpy(pa.array(values, mask=nulls), sql_type, rng, device)


@pytest.mark.parametrize("seed", range(18))
@pytest.mark.parametrize("dictionary", [True, False])
def test_random_strings(seed, dictionary, device):
    rng, distinct, picks, nulls = random_rows(seed)
    stem = rng.choice(["", "\0", "é", "a long prefix that they all share "])
    words = pa.array(sorted(["", *(f"{stem}{place:x}" for place in range(1, distinct))]))
    assert_same_as_numpy(words.take(pa.array(picks, mask=nulls)), VARCHAR, rng, device, dictionary)


@pytest.fixture
def as_on_a_gpu(device, monkeypatch):
    """Opens stores that load small tables in several chunks, through staging, with the kernel or without."""
    monkeypatch.setattr(loader, "SLAB_ROWS", 900)
    monkeypatch.setattr(loader, "POOLED_FROM_VALUES", 0)
    monkeypatch.setattr(copy_streams, "STAGING_BYTES", 3_000)
    monkeypatch.setattr(copy_streams, "STAGED_FROM_BYTES", 500)
    monkeypatch.setattr(strings, "SORTED_AT_ONCE", 100)
    stores = []

    def open_store(with_kernel, memory_limit=None):
        monkeypatch.setattr(loader, "ON_DEVICE_FROM_ROWS", 0 if with_kernel else 2**62)
        opened = open_device(device, memory_limit)
        opened.compile(ENCODE).result()
        if not opened.is_gpu:
            opened.view, opened.is_gpu = lambda buffer: None, True
        stores.append(Residency(opened))
        return stores[-1]

    yield open_store
    for store in stores:
        store.close()


def spy(monkeypatch, name):
    """The chunks that a method of `DeviceEncoder` makes."""
    made, method = [], getattr(DeviceEncoder, name)

    def recorded(*arguments):
        chunk = method(*arguments)
        made.extend([chunk.rows] if chunk else [])
        return chunk

    monkeypatch.setattr(DeviceEncoder, name, recorded)
    return made


def loaded_and_appended(store, null, **options):
    source = table(rows_query(0, 3000, null), batch_rows=350, **options)
    found = [{name: facts(column, store.device) for name, column in source.load(store).columns.items()}]
    source.append(rows_query(3000, 4000, null))
    return [*found, {name: facts(column, store.device) for name, column in source.load(store).columns.items()}]


@pytest.mark.parametrize(
    ("null", "options"), [*((null, {}) for null in NULLS.values()), (NULLS["some"], {"settings": ()})]
)
def test_every_type_loaded_and_appended(as_on_a_gpu, null, options, monkeypatch):
    expected = loaded_and_appended(as_on_a_gpu(False), null, **options)
    integers, codes = spy(monkeypatch, "integers"), spy(monkeypatch, "codes")
    assert loaded_and_appended(as_on_a_gpu(True), null, **options) == expected
    assert len(integers) >= 20 and len(codes) >= 2


@pytest.mark.parametrize(
    ("value", "limit", "coded_rounds", "spelled_out"),
    [
        ("i", {"MAX_ENTRIES": 500}, 0, False),
        ("i", {"MAX_DICTIONARY_BYTES": 500}, 0, False),
        ("i", {"MAX_ENTRIES": 1500}, 2, False),
        ("if(i < 2000, i % 10, i)", {"MAX_ENTRIES": 1500}, 4, True),
    ],
)
def test_strings_stay_text_past_a_limit(as_on_a_gpu, monkeypatch, value, limit, coded_rounds, spelled_out):
    monkeypatch.setattr(strings, *limit, *limit.values())
    monkeypatch.setattr(loader, "ROUND_BYTES", 12_000)
    monkeypatch.setattr(threads, "MAX_THREADS", 1)
    source = table(f"select nullif({value}, 9)::varchar s from range(4000) r(i)", batch_rows=1000)
    store = as_on_a_gpu(False)
    expected = facts(source.load(store).columns["s"], store.device)
    codes, store = spy(monkeypatch, "codes"), as_on_a_gpu(True)
    if not spelled_out:
        monkeypatch.delattr(encode.ColumnEncoder, "_spelled_out")
    assert facts(source.load(store).columns["s"], store.device) == expected
    assert len(codes) == coded_rounds and expected["Column", "chars"]


@pytest.mark.parametrize("staging_bytes", [3_000, 40_000])
def test_several_rounds_of_several_parcels(as_on_a_gpu, monkeypatch, staging_bytes):
    monkeypatch.setattr(loader, "ROUND_BYTES", 150_000)
    monkeypatch.setattr(loader, "SLAB_ROWS", 2000)
    monkeypatch.setattr(copy_streams, "STAGING_BYTES", staging_bytes)
    columns = "i, nullif(i % 7, 0) * 3 n, i / 8 f, 'k' || i % 50 k, 'x' || 100000 + i s, null::int z, null::varchar e"
    source, found = table(f"select {columns} from range(20000) r(i)", batch_rows=350), []
    integers = spy(monkeypatch, "integers")
    for with_kernel in (False, True):
        store = as_on_a_gpu(with_kernel)
        found.append({name: facts(column, store.device) for name, column in source.load(store).columns.items()})
    assert found[0] == found[1] and len(integers) > 6 and sum(integers) == 3 * 20000


def test_numpy_encodes_where_there_is_no_room_for_scratch(as_on_a_gpu, monkeypatch):
    source, integers = table("select i from range(4000) r(i)", batch_rows=1000), spy(monkeypatch, "integers")
    column = source.load(as_on_a_gpu(True, 20_000)).columns["i"]
    assert (integers, column.high, column.zone_map.total) == ([], 3999, sum(range(4000)))
