"""Work that prepares the machine, in a process of its own that may outlast the program."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
import time

from massively_duck.devices.cache import cache_folder

# After one process has begun a job, no other does for so long.
_JOB_SECONDS = 600.0


def run_apart(job: str, module: str, *arguments: str) -> None:
    """Runs the module as a program, unless the cache shows that `job` has been begun lately."""
    folder = cache_folder()
    if folder is None or getattr(sys, "frozen", False):  # A frozen program's `sys.executable` is the program.
        return
    marker = folder / f"{job}.building"
    with contextlib.suppress(OSError):
        if marker.exists() and time.time() - marker.stat().st_mtime > _JOB_SECONDS:
            marker.unlink()
        marker.touch(exist_ok=False)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,
        )
        threading.Thread(target=process.wait, name="massively-duck-build", daemon=True).start()
