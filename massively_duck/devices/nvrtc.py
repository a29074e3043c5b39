"""NVRTC through ctypes: it needs no GPU, and other threads run while it compiles."""

from __future__ import annotations

import ctypes
import functools

from massively_duck.devices.memory import CompileFailed, DeviceMissing

# A fused multiply-add would round differently from DuckDB.
OPTIONS = ("--std=c++17", "--device-int128", "--fmad=false", "-w")

# From this version, `--minimal` leaves out textures and the device runtime, which are most of a small compile.
_MINIMAL_SINCE = (12, 4)


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceMissing("NVRTC was not found. Install this package's cuda12 or cuda13 extra.") from error


@functools.cache
def version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def compile_cubin(source: str, arch: str = "sm_90") -> bytes:
    library, program = _library(), ctypes.c_void_p()
    options = [*OPTIONS, f"--gpu-architecture={arch}", *(["--minimal"] if version() >= _MINIMAL_SINCE else [])]
    if library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None):
        raise CompileFailed("NVRTC could not take the kernel's source.")
    try:
        array = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
        if library.nvrtcCompileProgram(program, len(options), array):
            log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
            raise CompileFailed(f"NVRTC failed: {log.splitlines()[0] if log else 'it gave no reason'}")
        return _fetch(program, "CUBIN")
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


def _fetch(program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(_library(), f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(_library(), f"nvrtcGet{what}")(program, text)
    return text.raw
