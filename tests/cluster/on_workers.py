"""What the tests run in a worker's process."""

import os
import time
from contextlib import ExitStack
from unittest import mock

from massively_duck.cluster import tasks
from massively_duck.cluster.worker.engine import WorkerEngine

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


def get_events():
    return list(events)


def engines():
    """The bytes that each open engine has allocated."""
    return [host.engine.engine.device.budget.used for host in tasks._hosts.values()]


def evict_everything():
    for host in tasks._hosts.values():
        host.engine.engine.residency.drop()


def other_duckdb():
    return {**_VERSIONS(), "DuckDB": "0.9.9"}


def refuse_to_open(path, mode):
    raise PermissionError(13, "Permission denied")


def hide_files():
    _patches.enter_context(mock.patch("massively_duck.cluster.worker.sources.open", refuse_to_open, create=True))


_VERSIONS = tasks.versions
