"""Compiles for a GPU every kernel that the run has generated, which needs NVRTC but no GPU."""

import os
from concurrent.futures import ThreadPoolExecutor

from oracle import Pair, skip_outside_ci

from massively_duck.devices import nvrtc
from massively_duck.devices.cache import cache_folder
from massively_duck.devices.memory import CompileFailed, DeviceMissing


def compile_error(path):
    try:
        assert nvrtc.compile_cubin(path.read_text(), "sm_90").startswith(b"\x7fELF")
    except CompileFailed as error:
        return f"{path.name}: {error}"
    return None


def test_generated_kernels_compile():
    try:
        nvrtc.version()
    except DeviceMissing as error:
        skip_outside_ci(str(error))
    # So that there is something to compile when this test runs alone.
    with Pair("emulator") as pair:
        pair.run("create table t as select i % 5 as k, i as v from range(100) r(i)")
        pair.check("select k, sum(v), min(v * v - k) from t where v > 3 group by k")
    sources = sorted((cache_folder() / "kernels").glob("*.cu"))
    assert sources
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assert [error for error in pool.map(compile_error, sources) if error] == []
