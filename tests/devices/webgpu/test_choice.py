"""Which adapter is used: names, the known-answer test, a lost device, `auto` and `doctor`."""

import logging

import numpy as np
import pytest

import massively_duck
from massively_duck.cli import doctor
from massively_duck.devices import choose, device
from massively_duck.devices.memory import DeviceMissing
from massively_duck.devices.webgpu import adapters, context, known_answers, preference
from massively_duck.routing.cost import adapter_choice, calibration
from tests.devices.webgpu.modes import ONE_MODE
from tests.oracle import Pair

pytestmark = pytest.mark.parametrize("webgpu", ONE_MODE, indirect=True)

TABLE, QUERY = (
    "create table t as select i, i % 7 k from range(200000) r(i)",
    "select k, sum(i) from t where i >= 0 group by k",
)


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("MASSIVELY_DUCK_CACHE", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(choose, "_gpu_obstacle", lambda: "There is no CUDA.")
    monkeypatch.setattr(choose.toolkit, "driver_version", lambda: None)
    monkeypatch.setattr(calibration, "measure_host", lambda _: dict.fromkeys(("statement", *calibration._PROBES), 1.0))


@pytest.fixture
def only_adapter(webgpu, monkeypatch):
    """Makes the adapter the machine's only one, of any kind and speed."""
    adapter = choose.open_device(webgpu, None).adapter
    handle = adapters.found_adapters()[adapter]
    monkeypatch.setattr(device, "_compiled", type(device._compiled)())
    monkeypatch.setattr(context, "_contexts", {})
    monkeypatch.setattr(adapter_choice, "core_count", lambda: 8)

    def only_adapter(kind, slowdown=1.0):
        found = {adapter._replace(kind=kind): handle}
        for module in (adapters, context, adapter_choice):
            monkeypatch.setattr(module, "found_adapters", lambda: found)
        monkeypatch.setattr(calibration, "measure_gpu", lambda _: dict.fromkeys(("copy", "bus", "fp64"), slowdown))
        return found

    return only_adapter


def warnings(caplog):
    return [each.getMessage() for each in caplog.records if each.name.startswith("massively") and each.levelno >= 30]


def test_bad_names_say_what_there_is(webgpu, monkeypatch):
    with pytest.raises(DeviceMissing, match=r"There is no webgpu:99\. webgpu:0 is .* through "):
        choose.open_device("webgpu:99", None)
    with pytest.raises(ValueError, match="webgpu:N"):
        choose.open_device("webgpu:first", None)
    monkeypatch.setattr(adapters, "is_installed", lambda: False)
    with pytest.raises(DeviceMissing, match=r'pip install "massively-duck\[webgpu\]"'):
        adapters.found_adapters.__wrapped__()


def test_a_pass_is_remembered_and_a_failure_refuses_the_adapter(webgpu, monkeypatch, tmp_path):
    choose.open_device(webgpu, 1)
    (record,) = tmp_path.glob("calibration-*.json")
    monkeypatch.setattr(known_answers, "_integer_results", lambda *_: [0] * 6)
    choose.open_device(webgpu, None)
    record.write_text("damaged")
    with pytest.raises(DeviceMissing, match="wrong answers in a test of 64-bit arithmetic, so it is not used"):
        choose.open_device(webgpu, None)


def test_inexact_doubles_are_done_in_integers(webgpu, monkeypatch):
    monkeypatch.setattr(known_answers, "_doubles_are_exact", lambda *_: False)
    assert not choose.open_device(webgpu, None).capabilities.doubles


def test_a_lost_device_falls_back_with_one_warning(only_adapter, caplog):
    only_adapter("integrated")
    with Pair("webgpu") as pair:
        pair.run(TABLE)
        pair.check(QUERY)
        pair.ours._engine.device.context.device.destroy()
        assert [pair.check(QUERY, "duckdb").reason for _ in range(2)] == ["device_lost"] * 2
    (warning,) = warnings(caplog)
    assert warning.startswith("The device was lost") and warning.endswith("no longer answers. DuckDB answers instead.")


@pytest.mark.parametrize(
    ("kind", "slowdown", "taken"), [("integrated", 25.0, True), ("discrete", 500.0, False), ("software", 1.0, False)]
)
def test_auto_takes_only_hardware_that_beats_the_cpu(only_adapter, kind, slowdown, taken):
    only_adapter(kind, slowdown)
    assert choose.open_device("auto", None).name == "cpu" and not preference.is_decided()
    (finding,) = doctor._webgpu_findings()
    assert finding.what == "webgpu:0" and ("auto takes it" in finding.detail) == taken
    assert choose.open_device("auto", None).name == ("webgpu:0" if taken else "cpu") and preference.is_decided()
    if taken:
        with Pair("auto") as pair:
            pair.run(TABLE)
            assert pair.check(QUERY).device == "webgpu:0"


def test_auto_takes_cuda_first(only_adapter, monkeypatch):
    only_adapter("discrete")
    adapter_choice.choose_adapter()
    monkeypatch.setattr(choose, "_gpu_obstacle", lambda: None)
    assert choose.open_device("auto", None).name == "cuda:0"


def test_auto_goes_on_with_the_cpu_if_its_adapter_is_gone(only_adapter, caplog):
    found = only_adapter("discrete")
    adapter_choice.choose_adapter()
    found.clear()
    context._contexts.clear()
    caplog.set_level(logging.WARNING)
    with Pair("auto") as pair:
        pair.run(TABLE)
        assert pair.check(QUERY).device == "cpu"
    (warning,) = warnings(caplog)
    assert "is no longer there" in warning and not preference.is_decided()


def test_slow_queries_have_another_process_look_at_the_adapters(webgpu, monkeypatch):
    jobs = []
    monkeypatch.setattr(calibration, "run_apart", lambda *job: jobs.append(job))
    monkeypatch.setattr(calibration, "CALIBRATE_AFTER_MS", 0.0)
    for name in ("cpu", "auto"):
        with Pair(name, "auto") as pair:
            pair.run(TABLE)
            for _ in range(3):
                pair.ours.explain(QUERY)
                pair.check(QUERY, None)
            pair.ours._engine.settle()
        assert jobs == [("adapters", adapter_choice.__spec__.name)] * (name == "auto")


def test_the_probes_run(webgpu, monkeypatch):
    monkeypatch.setattr(calibration, "COPY_BYTES", (calibration.STAGING_BYTES,) * 2)
    slowdowns = calibration.measure_gpu(choose.open_device(webgpu, 2**31))
    assert set(slowdowns) == {"copy", "bus", "fp64"} and min(slowdowns.values()) > 0.1


def test_arrays_are_numpys(webgpu):
    with massively_duck.connect(device=webgpu, route="kernel", strict=True) as connection:
        connection.execute(TABLE)
        keys, sums = connection.sql(f"{QUERY} order by k").arrays().values()
        assert isinstance(keys, np.ndarray) and connection.last_decision.route == "kernel"
        assert (keys.tolist(), sums.tolist()) == (list(range(7)), [sum(range(k, 200000, 7)) for k in range(7)])
