import os

import numpy as np
import pytest

from massively_duck.devices import cache, cpu, cxx
from massively_duck.devices.choose import open_device
from massively_duck.devices.kernel import Array, Field, Kernel
from massively_duck.devices.memory import CompileFailed, DeviceError, DeviceMissing, OutOfDeviceMemory

DOUBLE = Kernel(
    "twice",
    (),
    (Field("values", "u32", pointer=True), Field("rows", "u32")),
    """KERNEL(twice, THREADS) {
      for (u32 i = blockIdx.x * THREADS + threadIdx.x; i < a.rows; i += gridDim.x * THREADS) a.values[i] *= 2;
    }""",
)


@pytest.fixture
def opened(device):
    opened = open_device(device, 2**24)
    yield opened
    opened.release()


def uploaded(device, stream, array):
    buffer = device.allocate(array.nbytes)
    stream.upload(buffer, array)
    return buffer


def test_a_captured_launch_runs_each_time_it_is_repeated(opened):
    stream = opened.stream()
    values = uploaded(opened, stream, np.arange(1000, dtype="u4"))
    launch = opened.prepare(opened.compile(DOUBLE).result(), [Array(values, 1000), 1000], 2, opened.shape.threads)
    repeat = stream.capture(lambda: stream.launch(launch))
    repeat()
    repeat()
    assert stream.download(values).view("u4").tolist() == list(range(0, 4000, 4))


def test_a_launch_is_checked_against_the_kernels_parameters(opened):
    compiled, values = opened.compile(DOUBLE).result(), opened.allocate(400)
    foreign = open_device("none", None).allocate(400)
    for arguments, complaint in [
        ([Array(values, 100)], "takes 2 arguments"),
        ([Array(values, 101), 101], "cannot hold 101"),
        ([Array(foreign, 100), 100], "lies on none"),
        ([Array(values.slice(2, 8), 2), 2], "not aligned"),
        ([100, 100], "an array is needed"),
        ([Array(values, 100), 1.5], "u32 is needed"),
        ([Array(values, 100), -1], "argument rows"),
    ]:
        with pytest.raises(TypeError, match=complaint):
            opened.prepare(compiled, arguments, 1, opened.shape.threads)


@pytest.mark.parametrize("dtype", [np.dtype("u4"), np.dtype("u8")])
@pytest.mark.parametrize("spread", ["none", "low", "high", "all"])
@pytest.mark.parametrize("dropped", [0, 0.6, 1])
def test_sorting_is_stable_and_in_place(opened, monkeypatch, dtype, spread, dropped):
    monkeypatch.setattr(cpu, "_SORT_PIECE_ROWS", 300)
    monkeypatch.setattr(cpu, "_SORTED_ROWS_A_CORE", 300)
    step = {"none": 0, "low": 1, "high": 2**26, "all": np.iinfo(dtype).max // 49}[spread]
    keys = np.random.default_rng(1).integers(0, 50, 5000).astype(dtype) * dtype.type(step)
    keys[np.random.default_rng(2).random(len(keys)) < dropped] = np.iinfo(dtype).max
    stream, order = opened.stream(), opened.allocate(8 * len(keys))
    with_order, alone = uploaded(opened, stream, keys), uploaded(opened, stream, keys)
    stream.sort(with_order, dtype, len(keys), order, cores=3)
    stream.sort(alone, dtype, len(keys))
    assert stream.download(order).view("u8").tolist() == np.argsort(keys, kind="stable").tolist()
    for buffer in (with_order, alone):
        assert stream.download(buffer).view(dtype).tolist() == sorted(keys)


@pytest.mark.parametrize("cores", [1, 2])
def test_wide_keys_are_sorted_however_they_cluster(opened, monkeypatch, cores):
    monkeypatch.setattr(cpu, "_SORTED_ROWS_A_CORE", 300)
    random, stream = np.random.default_rng(3), opened.stream()
    anywhere = random.integers(0, 2**64, 20_000, "u8")
    of_any_length = anywhere >> random.integers(0, 64, len(anywhere), "u8")
    for keys in (anywhere, of_any_length, random.choice(of_any_length[:400], 20_000), random.random(9000).view("u8")):
        buffer, order = uploaded(opened, stream, keys), opened.allocate(keys.nbytes)
        stream.sort(buffer, keys.dtype, len(keys), order, cores)
        assert np.array_equal(stream.download(order).view("u8"), np.argsort(keys, kind="stable"))
        assert np.array_equal(stream.download(buffer).view("u8"), np.sort(keys))


def test_cores_fill_all_of_a_buffer_and_no_more(opened, monkeypatch):
    monkeypatch.setattr(cpu, "_FILLED_BYTES_A_CORE", 100)
    stream = opened.stream()
    buffer = uploaded(opened, stream, np.zeros(1024, "u1"))
    stream.fill_on_cores(buffer.slice(8, 1001), 0xFF, cores=3)
    assert stream.download(buffer).tolist() == [0] * 8 + [0xFF] * 1001 + [0] * 15


def test_recoding_goes_through_the_table_and_leaves_zero_under_a_null(opened):
    stream, target = opened.stream(), opened.allocate(8)
    source, nulls = (uploaded(opened, stream, np.array(x, "u1")) for x in ([2, 0, 1, 0], [0, 0, 0, 1]))
    table = uploaded(opened, stream, np.array([10, 20, 300], "u4"))
    stream.recode(target, np.dtype("u2"), source, np.dtype("u1"), 4, multiply=3, add=-5, table=table, nulls=nulls)
    assert stream.download(target).view("u2").tolist() == [895, 25, 55, 0]


def test_the_budget_refuses_what_does_not_fit_and_counts_what_is_dropped(opened):
    held = opened.allocate(2**23 + 1)
    with pytest.raises(OutOfDeviceMemory, match="raise memory_limit"):
        opened.allocate(2**23)
    del held
    assert opened.budget.used == 0


def test_a_compile_error_names_its_cause(opened):
    with pytest.raises(CompileFailed, match="nonsense"):
        opened.compile(Kernel("bad", (), DOUBLE.fields, "KERNEL(bad, THREADS) { nonsense; }")).result()
    assert not any("nonsense" in path.read_text() for path in cache.cache_folder().glob("kernels/*.cu"))


def test_the_emulator_reports_a_barrier_that_not_every_thread_reaches():
    device = open_device("emulator", None)
    kernel = Kernel("stuck", (), DOUBLE.fields, "KERNEL(stuck, THREADS) { if (threadIdx.x) __syncthreads(); }")
    with pytest.raises(DeviceError, match="barrier"):
        device.stream().launch(device.prepare(device.compile(kernel).result(), [None, 0], 1, device.shape.threads))


def test_a_missing_compiler_is_named_and_auto_does_without(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(DeviceMissing, match="Install g"):
        open_device("cpu", None)
    with pytest.raises(DeviceMissing, match="device='cpu'"):
        open_device("cuda", None)
    fallback = open_device("auto", None)
    assert fallback.name == "none"
    assert cxx.REMEDY in fallback.description


class TestCache:
    @pytest.fixture(autouse=True)
    def folder(self, tmp_path, monkeypatch):
        monkeypatch.setenv("MASSIVELY_DUCK_CACHE", str(tmp_path / "cache"))
        return tmp_path / "cache"

    @staticmethod
    def fetch(source="source"):
        return cache.cached_binary(source, "target", str.encode)

    def test_an_entry_is_private_and_is_built_again_once_damaged(self, folder):
        assert [self.fetch(), self.fetch()] == [(b"source", True), (b"source", False)]
        (entry,) = folder.glob("kernels/*")
        assert not any(path.stat().st_mode & 0o077 for path in (folder, entry.parent, entry))
        entry.write_bytes(entry.read_bytes()[:-1])
        assert [self.fetch(), self.fetch()] == [(b"source", True), (b"source", False)]

    def test_a_folder_that_others_can_write_is_not_trusted(self, folder):
        self.fetch()
        folder.chmod(0o777)
        assert self.fetch() == (b"source", True)

    def test_trimming_drops_the_least_recently_used(self, folder):
        for source in "abc":
            self.fetch(source)
        for entry in folder.glob("kernels/*"):
            os.utime(entry, (0, 0))
        self.fetch("a")
        cache.trim(folder / "kernels", 40)
        assert [self.fetch(source)[1] for source in "abc"] == [False, True, True]
