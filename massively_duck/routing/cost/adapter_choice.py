"""Decides whether `auto` takes a WebGPU adapter on a machine without CUDA.

`doctor` does that, and otherwise a process of its own: this module. So no query waits for a driver or dies with one.
"""

from __future__ import annotations

from typing import NamedTuple

from massively_duck.devices import cxx
from massively_duck.devices.memory import DeviceError
from massively_duck.devices.webgpu import preference
from massively_duck.devices.webgpu.adapters import Adapter, found_adapters
from massively_duck.devices.webgpu.device import WebGpu
from massively_duck.machine import core_count
from massively_duck.routing.cost.calibration import gpu_rates, host_rates
from massively_duck.routing.cost.rates import Rates

# A filter, a join and a grouping, by the row.
_WORK = {"byte": 12, "operation": 6, "probed_row": 1, "key": 1, "grouped_update": 3, "missed_row": 0.2}
_ROWS = 10**7
# The CPU has the interpreter and a few more functions, and its columns need no upload.
_LEAST_SPEED_UP = 1.5


class Candidate(NamedTuple):
    """`speed_up` is over the CPU's kernels. An adapter without one is not taken, for the reason in `remark`."""

    number: int
    adapter: Adapter
    speed_up: float | None
    remark: str = ""


def choose_adapter() -> list[Candidate]:
    """Tests and calibrates each hardware adapter, and keeps the best for `auto` if it beats the CPU."""
    try:
        candidates = [_examined(number, adapter) for number, adapter in enumerate(found_adapters())]
    except DeviceError:
        preference.prefer(None)
        raise
    best = max(candidates, key=lambda each: each.speed_up or 0, default=None)
    least = _LEAST_SPEED_UP if cxx.find_compiler() else 0
    preference.prefer((best.number, best.adapter) if best and (best.speed_up or 0) > least else None)
    return candidates


def _examined(number: int, adapter: Adapter) -> Candidate:
    if adapter.is_software:
        return Candidate(number, adapter, None, "it is software")
    device, host = WebGpu(number, adapter, False, None), host_rates(Rates(), lambda: None)
    try:
        device.start()
        rates = gpu_rates(host, device)
    except DeviceError as error:
        return Candidate(number, adapter, None, str(error))
    finally:
        device.release()
    if rates is host:
        return Candidate(number, adapter, None, "It could not be calibrated. Choose it by name to use it.")
    units = {unit: amount * _ROWS for unit, amount in _WORK.items()}
    cpu_ms, gpu_ms = (rates.kernel_ms(units, _ROWS, core_count(), name) for name in ("cpu", device.name))
    return Candidate(number, adapter, cpu_ms / gpu_ms)


if __name__ == "__main__":
    preference.prefer(None)  # It stands if a driver ends this process.
    choose_adapter()
