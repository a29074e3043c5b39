import gc
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

CACHE_VARIABLE = "MASSIVELY_DUCK_CACHE"


def pytest_configure(config):
    """Shuts out the user's settings, and gives the run one private kernel cache, which its workers inherit."""
    # A shell starts a background job with SIGINT ignored, and Python then leaves it so. Tests press Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(config, "workerinput"):
        return
    for name in [name for name in os.environ if name.startswith("MASSIVELY_DUCK_")]:
        del os.environ[name]
    # A subprocess imports this checkout, from any folder.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(config.rootpath), os.environ.get("PYTHONPATH"))))
    # Otherwise a test's tier would depend on whether an earlier one had built the interpreter.
    os.environ["MASSIVELY_DUCK_TIER"] = "compiled"
    cache = config.getoption("--kernel-cache")
    if cache is None:
        cache = tempfile.mkdtemp(prefix="massively-duck-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ[CACHE_VARIABLE] = os.path.abspath(cache)
    os.environ["MESA_SHADER_CACHE_DIR"] = os.path.abspath(cache)


def pytest_addoption(parser):
    parser.addoption("--kernel-cache", metavar="FOLDER", help="keep compiled kernels here from one run to the next")
    parser.addoption("--all-webgpu", action="store_true", help="run every query on the software adapter, not a share")


def pytest_collection_modifyitems(items):
    # That test compiles what the others generated.
    items.sort(key=lambda item: item.path.name == "test_nvrtc.py")


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """Spares each garbage collection the millions of objects that pytest and the imported libraries keep."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", params=["cpu", "emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["compiled", "interpreted"])
def tier(request, monkeypatch):
    """Forces a tier on the databases that the test opens."""
    monkeypatch.setenv("MASSIVELY_DUCK_TIER", request.param)
    return request.param


@pytest.fixture
def unclocked(monkeypatch):
    """Has the router go by its cost model alone, and not by times, which a busy machine distorts."""
    for learner in ("feedback.Corrections.observe", "feedback.Corrections.vote", "cost.calibration.host_rates"):
        monkeypatch.setattr(f"massively_duck.routing.{learner}", lambda first, *_, **__: first)
    monkeypatch.setattr("massively_duck.routing.admission.PlanningAllowance.charge", lambda *_: None)
    monkeypatch.setattr("massively_duck.session.answer.add_overhead", lambda *_: None)


@pytest.fixture(scope="session")
def bench_data(tmp_path_factory):
    """The folder in which benchmark data is generated, once."""
    return tmp_path_factory.mktemp("bench-data")


@pytest.fixture(scope="session")
def cli():
    """Runs the command line in a process of its own, as a user does."""

    def run(*arguments, stdin="", env=None):
        return subprocess.run(
            [sys.executable, "-m", "massively_duck", *map(str, arguments)],
            input=stdin,
            env={**os.environ, **(env or {})},
            cwd=Path(__file__).parents[1],
            capture_output=True,
            text=True,
            timeout=300,
        )

    return run
