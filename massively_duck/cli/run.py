"""`massively-duck run`: becomes the program, in an environment that makes Python call `install()`.

So arguments, streams, signals, tracebacks and the exit status are Python's own, and child processes are covered.
"""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from massively_duck.client.activation import checked

_STARTUP = str(Path(__file__).parent / "startup")


def run(
    program: str, arguments: Sequence[str], is_module: bool, summary: bool | None, options: Mapping[str, object]
) -> NoReturn:
    environment = dict(os.environ)
    environment |= {f"MASSIVELY_DUCK_{name.upper()}": str(value) for name, value in checked(**options).items()}
    if summary is not None:
        environment["MASSIVELY_DUCK_SUMMARY"] = str(int(summary))
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (_STARTUP, os.environ.get("PYTHONPATH"))))
    command = [*([sys.executable, "-m", program] if is_module else _command(program)), *arguments]
    if sys.platform == "win32":  # Its `exec` would not wait for the program.
        sys.exit(subprocess.call(command, env=environment))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and a command would inherit that.
    os.execve(command[0], command, environment)


def _command(program: str) -> list[str]:
    """A name that is no script may be a command, such as `dbt`. One in this Python's environment comes first."""
    if os.path.isfile(program):
        if os.access(program, os.X_OK) and not Path(program).suffix.startswith(".py"):
            return [program]
    elif not os.path.isfile(os.path.join(program, "__main__.py")):
        folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        if found := shutil.which(program, path=folders):
            return [found]
    return [sys.executable, program]
