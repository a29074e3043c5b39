"""Copies, fills, conversions and sorts, at bytes that WebGPU's own commands cannot address and across bindings."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from massively_duck.devices.choose import open_device
from massively_duck.devices.host import HostMemory
from massively_duck.devices.memory import DeviceError
from massively_duck.devices.webgpu import queue
from tests.devices.webgpu.modes import ONE_MODE

pytestmark = pytest.mark.parametrize("webgpu", ONE_MODE, indirect=True)


@pytest.fixture
def device(webgpu):
    device = open_device(webgpu, 2**30)
    device.capabilities = device.capabilities._replace(binding_bytes=2**20)
    return device


def test_bytes_move_as_on_the_host(device):
    def play(device):
        draw, stream, buffers = np.random.default_rng(3), device.stream(), [device.allocate(2000) for _ in range(3)]
        for buffer in buffers:
            stream.upload(buffer, draw.integers(0, 256, 2000, "u1"))
        seen = []
        for start, other, nbytes in itertools.product(range(5), (0, 1, 4), (0, 1, 3, 4, 6, 401)):
            first, second, third = (buffer.slice(start + 400 * place, nbytes) for place, buffer in enumerate(buffers))
            stream.upload(first, draw.integers(0, 256, nbytes, "u1"))
            stream.fill(second, other * 63)
            stream.copy(third, buffers[other % 3].slice(1300 + other, nbytes))
            stream.copy(buffers[2].slice(other, nbytes), third)
            seen += [stream.download(each).tolist() for each in (*buffers, buffers[2].slice(start, nbytes))]
        return seen

    assert play(device) == play(HostMemory(2**30))


@pytest.mark.parametrize("rows", [5, 150_001])
def test_recode_as_on_the_host(device, rows):
    def play(device):
        draw, stream, seen = np.random.default_rng(4), device.stream(), []
        source, target, nulls, table = (device.allocate(size) for size in (8 * rows + 8, 8 * rows + 24, rows + 1, 400))
        for buffer, most in ((source, 256), (target, 256), (nulls, 2), (table, 256)):
            stream.upload(buffer, draw.integers(0, most, buffer.nbytes, "u1"))
        for to, of in itertools.product(map(np.dtype, ("u1", "u2", "u4", "u8")), repeat=2):
            options = {"table": table} if of.itemsize < to.itemsize else {"nulls": nulls.slice(1, rows)}
            parts = target.slice(3 * to.itemsize, rows * to.itemsize), source.slice(of.itemsize, rows * of.itemsize)
            stream.recode(parts[0], to, parts[1], of, rows, multiply=2**40 + 7, add=-9, **options)
            seen.append(stream.download(target).tobytes())
        return seen

    assert play(device) == play(HostMemory(2**30))


@pytest.mark.parametrize(
    ("dtype", "with_order", "rows"),
    [("u4", False, 1), ("u4", True, 3840), ("u4", False, 40_000), ("u8", True, 270_001)],
)
def test_a_sort_is_stable(device, dtype, with_order, rows):
    draw, stream = np.random.default_rng(5), device.stream()
    values = draw.choice(draw.integers(0, np.iinfo(dtype).max, rows // 3 + 1, dtype), rows)
    values[-rows // 8 :], values[rows // 4 : rows // 3] = np.iinfo(dtype).max, 0
    keys, order = device.allocate(values.nbytes), device.allocate(8 * rows) if with_order else None
    stream.upload(keys, values)
    stream.sort(keys, values.dtype, rows, order)
    assert np.array_equal(stream.download(keys).view(dtype), np.sort(values))
    assert order is None or np.array_equal(stream.download(order).view("u8"), np.argsort(values, kind="stable"))


def test_repeated_sorts_make_no_new_buffer(device, monkeypatch):
    stream, keys, order = device.stream(), device.allocate(4000), device.allocate(8000)
    for both in np.random.default_rng(6).integers(0, 2**32, (3, 1000), "u4"):
        for values in (both, both[:300]):
            stream.upload(keys, values)
            stream.sort(keys, values.dtype, len(values), order)
            assert np.array_equal(stream.download(order).view("u8")[: len(values)], np.argsort(values, kind="stable"))
        monkeypatch.setattr(device.context.device, "create_buffer", lambda **_: pytest.fail("A buffer was made."))


def test_large_clears_and_reads_touch_just_their_bytes(device, monkeypatch):
    monkeypatch.setattr(queue, "_BYTES_A_THREAD", 2**19)
    stream, values = device.stream(), np.random.default_rng(7).integers(1, 256, 2**22 + 5, "u1")
    stream.upload(buffer := device.allocate(len(values)), values)
    stream.fill(buffer.slice(260, 2**20 + 12), 0)
    stream.fill(buffer.slice(2**20 + 512, 2**21 + 77), 9)
    values[260 : 2**20 + 272], values[2**20 + 512 : 3 * 2**20 + 589] = 0, 9
    assert np.array_equal(stream.download(buffer), values)


def test_a_queued_command_keeps_its_memory_and_a_late_one_is_refused(device):
    stream, kept, dropped = device.stream(), device.allocate(8), device.allocate(8)
    stream.fill(dropped, 7)
    stream.copy(kept, dropped)
    stale = type(dropped)(dropped.address, 8, device.name, None)
    del dropped
    device.trim()
    assert stream.download(kept).tolist() == [7] * 8
    with pytest.raises(DeviceError, match="freed"):
        stream.fill(stale, 0)


@pytest.mark.parametrize("spin_seconds", [0, 1])
def test_threads_wait_side_by_side(device, monkeypatch, spin_seconds):
    monkeypatch.setattr(device.context.native, "_spin_seconds", spin_seconds)

    def play(first):
        stream, buffer, seen = device.stream(), device.allocate(12), []
        for byte in range(first, first + 30):
            stream.fill(buffer, byte)
            if byte % 3 == 0:
                stream.synchronize()
            seen.append(int(stream.download(buffer)[-1]))
        return seen

    with ThreadPoolExecutor(4) as pool:
        assert list(itertools.chain(*pool.map(play, range(0, 120, 30)))) == list(range(120))


def test_ctrl_c_within_the_callback_of_a_wait_is_raised_by_the_wait(device):
    def interrupt(frame, *_):
        if frame.f_code.co_name == "_note":
            raise KeyboardInterrupt  # Which also ends the tracing.

    stream, buffer, tracer = device.stream(), device.allocate(4), sys.gettrace()
    stream.fill(buffer, 5)
    with pytest.raises(KeyboardInterrupt):
        sys.settrace(interrupt)
        stream.download(buffer)
    sys.settrace(tracer)
    stream.stop()
    assert stream.download(buffer).tolist() == [5] * 4
