"""A quick test of an adapter and its driver, which they pass once before any query is trusted to them."""

from __future__ import annotations

from contextlib import suppress
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray

from massively_duck.devices.cache import calibration_path, write_atomically
from massively_duck.devices.device import Device, Stream
from massively_duck.devices.kernel import Argument, Array
from massively_duck.devices.memory import Buffer, CompileFailed, DeviceMissing
from massively_duck.devices.webgpu.adapters import THREADS, Adapter
from massively_duck.devices.webgpu.stream_shaders import fixed_shader

_FORMAT = 2
_ROWS, _BLOCKS = 1000, 2
_PASSED = {b'{"doubles": true}': True, b'{"doubles": false}': False}


def certify(device: Device, adapter: Adapter) -> bool:
    """Whether the adapter's own doubles are exact. Raises `DeviceMissing` if anything else is not."""
    path = calibration_path(f"known answers {_FORMAT} {version('wgpu')} {tuple(adapter)}")
    with suppress(OSError, KeyError):
        if path is not None:
            return _PASSED[path.read_bytes()]
    stream, numbers = device.stream(), np.random.default_rng(0).integers(0, 2**64, (_ROWS, 2), np.uint64)
    if wrong := _wrong_integers(device, stream, numbers, adapter.wide_atomics):
        raise DeviceMissing(
            f"{adapter.description} gave wrong answers in a test of {' and '.join(wrong)}, so it is not used. "
            "A newer driver may mend that."
        )
    has_doubles = adapter.doubles and _doubles_are_exact(device, stream, numbers)
    with suppress(OSError):
        if path is not None:
            write_atomically(path, next(text for text, meaning in _PASSED.items() if meaning == has_doubles))
    return has_doubles


def _run(
    device: Device, stream: Stream, name: str, numbers: NDArray[np.uint64], *traits: str, **sizes: int
) -> list[Buffer]:
    """The arrays that the kernel wrote, which are named by their letters and start as zeros."""
    given, *written = buffers = [device.allocate(nbytes) for nbytes in (numbers.nbytes, *sizes.values())]
    stream.upload(given, numbers)
    for buffer in written:
        stream.fill(buffer, 0)
    arrays = {f"array{letter}": (letter, None if letter == "B" else 1) for letter in ("I", *sizes)}
    shader = fixed_shader(name, device.capabilities, arrays, {"rows": "u32"}, *traits)
    arguments: list[Argument] = [*(Array(buffer, 0) for buffer in buffers), len(numbers)]
    stream.launch(device.prepare(device.compile(shader).result(), arguments, _BLOCKS, THREADS))
    return written


def _wrong_integers(device: Device, stream: Stream, numbers: NDArray[np.uint64], is_wide: bool) -> list[str]:
    written = _run(device, stream, "trial_integers", numbers, *["wide"] * is_wide, O=48 * _ROWS, B=_ROWS, W=48)
    results, low_bytes, words = (stream.download(buffer) for buffer in written)
    x, y = numbers.T.copy()
    totals = [int(x.sum()), int(np.bitwise_xor.reduce(y)), int((x % 2**32).max()), _ROWS]
    totals += [_BLOCKS * sum(sum(range(thread)) for thread in range(THREADS)), _BLOCKS * THREADS * (1 + is_wide)]
    expected = [_integer_results(row, *pair) for row, pair in enumerate(numbers.tolist())]
    checks = {
        "64-bit arithmetic": results.view(np.uint64).reshape(-1, 6).tolist() == expected,
        "stores of bytes": np.array_equal(low_bytes, x.astype(np.uint8)),
        "atomics and barriers": words.view(np.uint64).tolist() == totals,
    }
    return [name for name, is_right in checks.items() if not is_right]


def _integer_results(row: int, x: int, y: int) -> list[int]:
    def signed(number: int, bits: int) -> int:
        return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)

    def toward_zero(number: int, by: int) -> int:
        return -(-number // by) if number < 0 else number // by

    results = (
        x * y + (x >> row % 64) - (y << row % 64),
        x // (y >> row % 64 | 1),
        toward_zero(signed(x, 64), y >> 40 | 1),
        signed(x, 32) + (signed(y, 64) >> row % 64),
        (x < y) + 2 * (signed(x, 64) < signed(y, 64)) + 4 * (32 - (y >> 32 >> row % 32).bit_length()),
        toward_zero(signed(x, 32), y % 2**32 >> 20 | 1) + (signed(y, 32) < -5),
    )
    return [result % 2**64 for result in results]


def _doubles_are_exact(device: Device, stream: Stream, numbers: NDArray[np.uint64]) -> bool:
    edges = np.array([0.0, -0.0, 5e-324, -3e-310, 1e-160, -1.0, 1.7e308, np.inf, -np.inf, np.nan])
    pairs = np.concatenate([numbers / 2.0**63 - 1, np.stack(np.meshgrid(edges, edges), -1).reshape(-1, 2)])
    try:
        (written,) = _run(device, stream, "trial_doubles", pairs.view(np.uint64), O=8 * len(pairs))
    except CompileFailed:
        return False
    with np.errstate(all="ignore"):
        found, expected = stream.download(written).view(np.float64), pairs[:, 0] * pairs[:, 1] + pairs[:, 0]
    return bool(np.all((found.view(np.uint64) == expected.view(np.uint64)) | (np.isnan(found) & np.isnan(expected))))
