"""The system's C++ compiler, and loading what it builds."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import platform
import re
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from massively_duck.devices.cache import kernel_folder
from massively_duck.devices.memory import CompileFailed

REMEDY = "Install g++ or clang++, or name a C++ compiler in CXX."

# Arithmetic on NULL rows may wrap, and a fused multiply-add would round differently from DuckDB.
_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-fwrapv", "-ffp-contract=off", "-fno-math-errno")
_NO_RUNTIME = ("-fno-exceptions", "-fno-rtti", "-fno-strict-aliasing", "-fno-asynchronous-unwind-tables")


def find_compiler() -> str | None:
    names = [os.environ["CXX"]] if os.environ.get("CXX") else ["g++", "clang++", "c++"]
    return next((path for path in map(shutil.which, names) if path and not _is_placeholder(path)), None)


def _is_placeholder(compiler: str) -> bool:
    """Without the developer tools, macOS's compilers only open a dialog that offers them."""
    if platform.system() != "Darwin" or not compiler.startswith("/usr/bin/"):
        return False
    return subprocess.run(["/usr/bin/xcode-select", "-p"], capture_output=True, check=False).returncode != 0


@functools.cache
def identity(compiler: str) -> str:
    """The compiler and the processor, since a home folder may be shared between machines."""
    processor = platform.machine()
    with contextlib.suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as lines:
        processor += next((line for line in lines if line.startswith(("flags", "Features"))), "")
    status = os.stat(compiler)
    return f"{compiler} {status.st_size} {status.st_mtime_ns} {_FLAGS} {processor}"


def without_standard_libraries(compiler: str) -> tuple[str, ...]:
    """Flags for code that takes from the C library only what the process has loaded, such as `memset`.

    Reading the libraries' symbols is two thirds of a link. What may be left out is known only for GCC on Linux.
    """
    is_gcc = platform.system() == "Linux" and re.search(r"\bg\+\+", Path(compiler).resolve().name)
    return ("-nostdlib", "-lm", "-lgcc") if is_gcc else ()


def build_library(compiler: str, source: str, flags: Sequence[str]) -> bytes:
    try:
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernel.so")
            command = [compiler, *_FLAGS, *_NO_RUNTIME, "-x", "c++", "-", *flags, "-o", str(library)]
            done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", errors="replace")
            if done.returncode:
                errors = [line for line in done.stderr.splitlines() if "error" in line] or [done.stderr.strip()]
                raise CompileFailed(f"{compiler} failed: {errors[0]}")
            return library.read_bytes()
    except OSError as error:
        raise CompileFailed(f"{compiler} could not run: {error}. {REMEDY}") from error


def load_library(binary: bytes) -> ctypes.CDLL:
    """Loads a private copy, so that nothing done to the cache can harm a running process.

    It is unloaded when the result is dropped.
    """
    failure: OSError | None = None
    # The temporary folder may be mounted so that nothing in it runs. Windows cannot delete a loaded library, so there
    # the cache comes first, where what a process leaves behind is trimmed.
    folders = (None, kernel_folder())
    for folder in reversed(folders) if os.name == "nt" else folders:
        try:
            return _load_copy(binary, folder)
        except OSError as error:
            failure = error
    raise CompileFailed(f"A compiled kernel could not be loaded: {failure}")


def _load_copy(binary: bytes, folder: Path | None) -> ctypes.CDLL:
    handle, path = tempfile.mkstemp(suffix=".so", dir=folder)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(binary)
        library = ctypes.CDLL(path)  # Only now: Windows loads no file that is open for writing.
    finally:
        is_deleted = _delete(path)
    # Not at exit, when a daemon thread may still be running its code.
    weakref.finalize(library, _unload, library._handle, None if is_deleted else path).atexit = False
    return library


def _unload(handle: int, path: str | None) -> None:
    unload = ctypes.CDLL("kernel32").FreeLibrary if os.name == "nt" else ctypes.CDLL(None).dlclose
    unload(ctypes.c_void_p(handle))
    if path is not None:
        _delete(path)


def _delete(path: str) -> bool:
    try:
        os.unlink(path)
    except OSError:
        return False
    return True
