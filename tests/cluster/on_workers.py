"""What the tests run in a worker's process."""

import os
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack
from unittest import mock

from massively_duck.cluster import tasks
from massively_duck.cluster.worker import host
from massively_duck.cluster.worker.engine import WorkerEngine
from massively_duck.devices.device import CppDevice

_patches = ExitStack()
events = []


def reset(tier):
    os.environ["MASSIVELY_DUCK_TIER"] = tier
    _patches.close()
    events.clear()


def patch(name, value):
    _patches.enter_context(mock.patch(name, value))


def die_in_a_stage(after):
    """The process ends, as if killed, once so many stages have run."""
    run, left = WorkerEngine.run, [after]

    def dying(*arguments):
        if not left[0]:
            os._exit(1)
        left[0] -= 1
        return run(*arguments)

    _patches.enter_context(mock.patch.object(WorkerEngine, "run", dying))


def stall_until_cancelled():
    def stalling(engine, task, received, sql):
        events.append("began")
        try:
            for _ in range(6000):
                sql.check_interrupt()
                time.sleep(0.01)
        finally:
            events.append("ended")

    _patches.enter_context(mock.patch.object(WorkerEngine, "run", stalling))


def hold_the_compiler():
    """No kernel is ready until the next `reset`, which compiles those that were asked for."""
    compile, asked = CppDevice.compile, []

    def held(device, kernel):
        asked.append((later := Future(), device, kernel))
        return later

    def release():
        for later, device, kernel in asked:
            later.set_result(compile(device, kernel).result())

    _patches.callback(release)
    _patches.enter_context(mock.patch.multiple(CppDevice, compile=held, is_on_disk=lambda *_: False))


def get_events():
    return list(events)


def engines():
    """The bytes that each open engine has allocated."""
    return [each.engine.engine.device.budget.used for each in tasks._hosts.values()]


def threads_after_exit_hook():
    host._close_all()
    return sum(thread.name == "massively-duck-watch" for thread in threading.enumerate())


def evict_everything():
    for each in tasks._hosts.values():
        each.engine.engine.residency.drop()


def other_duckdb():
    return {**_VERSIONS(), "DuckDB": "0.9.9"}


def refuse_to_open(path, mode):
    raise PermissionError(13, "Permission denied")


def hide_files():
    _patches.enter_context(mock.patch("massively_duck.cluster.worker.sources.open", refuse_to_open, create=True))


_VERSIONS = tasks.versions
