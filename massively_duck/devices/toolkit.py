"""Whether the NVIDIA driver, CuPy and a card suit each other, and the install line that mends it if they do not."""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import importlib.util
import os
import re
from contextlib import suppress

MAJORS = (13, 12)  # Of CUDA, newest first.

# The sort of CuPy 14.0 returns wrong results when memory runs out.
OLDEST_CUPY = (14, 1)

DRIVER_REMEDY = "Install an NVIDIA driver for CUDA 12 or later, or choose device='cpu'."

_OLDEST_CARD_OF_CUDA_13 = 75

# With the CUDA that each is built for. Plain `cupy` is conda's, or built from source.
_CUPY_PACKAGES = {"cupy-cuda13x": 13, "cupy-cuda12x": 12, "cupy-cuda11x": 11, "cupy": None}
_NVRTC_PACKAGES = {13: "nvidia-cuda-nvrtc==13.*", 12: "nvidia-cuda-nvrtc-cu12"}


@functools.cache
def driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None


@functools.cache
def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver runs. Asking starts nothing."""
    library, version = driver(), ctypes.c_int()
    if library is None or library.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return version.value // 1000, version.value % 1000 // 10


def visible_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them."""
    library, count, chosen = driver(), ctypes.c_int(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if library is None or library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return chosen.split(",")[: count.value] if chosen else list(map(str, range(count.value)))


def driver_major() -> int:
    """Without a driver, that of the one which the user would install."""
    return (driver_version() or MAJORS)[0]


def cupy_packages() -> dict[str, str]:
    """The version of each that is installed. CuPy takes long to import, so it is not asked."""
    versions = {}
    for name in _CUPY_PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def driver_obstacle() -> str | None:
    version = driver_version()
    if version is None:
        return f"No NVIDIA driver was found. {DRIVER_REMEDY}"
    if version[0] < MAJORS[-1]:
        return "The NVIDIA driver is too old: it runs CUDA {}.{}. {}".format(*version, DRIVER_REMEDY)
    return None


def cupy_obstacle(capability: int | None = None, imported_version: str | None = None) -> str | None:
    """Why the installed CuPy will not do, with the remedy. The arguments are known once the GPU has started."""
    cause = _cupy_fault(capability, imported_version)
    return cause and f"{cause} {cupy_remedy(capability)}"


def _cupy_fault(capability: int | None, imported_version: str | None) -> str | None:
    packages = cupy_packages()
    if importlib.util.find_spec("cupy") is None:
        return "CuPy is not installed."
    if len(packages) > 1:
        return f"{' and '.join(packages)} are installed over each other."
    for version in [imported_version] if imported_version else packages.values():
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_CUPY:
            return f"CuPy {version} is too old: before 14.1 its sort can return wrong results."
    for name in packages:
        major = _CUPY_PACKAGES[name] or 0
        if major > driver_major():
            return f"{name} needs a driver for CUDA {major}, and this one runs CUDA {driver_major()}."
        if major > _newest_major(driver_major(), capability):
            return f"{name} does not support this card (sm_{capability})."
    return None


def cupy_remedy(capability: int | None = None) -> str:
    packages, newest = cupy_packages(), _newest_major(driver_major(), capability)
    major = next((major for major in MAJORS if major <= newest and f"cupy-cuda{major}x" in packages), newest)
    install = f'pip install "cupy-cuda{major}x>=14.1,<15" "cuda-toolkit[nvrtc,cudart]=={major}.*"'
    # CuPy's packages share their files, so removing one breaks any other.
    return f"Run `pip uninstall -y {' '.join(packages)}`, then `{install}`." if packages else f"Run `{install}`."


def nvrtc_remedy(driver: int, capability: int | None = None) -> str:
    return f'Run `pip install --upgrade "{_NVRTC_PACKAGES[_newest_major(driver, capability)]}"`.'


def _newest_major(driver: int, capability: int | None) -> int:
    return 12 if driver < 13 or (capability is not None and capability < _OLDEST_CARD_OF_CUDA_13) else 13
