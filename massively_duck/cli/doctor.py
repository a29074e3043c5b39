"""Says what this machine has, tries a real kernel on it, and leaves it calibrated and with the interpreter built."""

import logging
import platform
from contextlib import closing

import duckdb
import numpy
import pyarrow
from rich.text import Text

import massively_duck
from massively_duck.cli.terminal import long_step, open_console, print_table
from massively_duck.client.compatibility import changed_part
from massively_duck.client.plain import DETAIL
from massively_duck.devices.cache import cache_folder
from massively_duck.devices.choose import Finding, open_device, survey
from massively_duck.devices.memory import DeviceError
from massively_duck.devices.webgpu.preference import preferred_adapter
from massively_duck.engine.outcome import COMPILED
from massively_duck.routing.cost.adapter_choice import choose_adapter
from massively_duck.routing.cost.calibration import gpu_rates, host_rates
from massively_duck.routing.cost.rates import Rates

_TRIAL_TABLE = "create table trial as select i % 3 as k, i as v from range(100000) r(i)"
_TRIAL_QUERY = "select k, sum(v) from trial group by k order by k"


def run() -> bool:
    """Whether a kernel ran, on any device, and gave DuckDB's answer."""
    logging.getLogger("massively_duck").addHandler(logging.NullHandler())  # The findings say what it would warn of.
    libraries = ", ".join(f"{module.__name__} {module.__version__}" for module in (duckdb, pyarrow, numpy))
    with long_step("Looking for devices and trying a kernel"):
        findings = [Finding("Python", True, f"{platform.python_version()} with {libraries}", ""), *survey()]
        findings += _webgpu_findings()
        trial = _try_kernel()
    findings.append(trial)
    if trial.found:
        with long_step("Calibrating and building the interpreter, once for this machine"):
            findings += _prepare_machine()

    console = open_console()
    marks = {True: Text("ok", style="green"), False: Text("missing", style="yellow")}
    rows = ((finding.what, marks[finding.found], finding.detail) for finding in findings)
    print_table(console, [("Check", False), ("Result", False), ("Detail", False)], rows)
    remedies = {finding.remedy: finding.what for finding in reversed(findings) if not finding.found}
    if remedies:
        console.print()
    for finding in findings:
        if remedies.get(finding.remedy) == finding.what:
            console.print(Text(f"{finding.what}: {finding.remedy}"), soft_wrap=True)  # An install line is for copying.
    return trial.found


def _webgpu_findings() -> list[Finding]:
    """A line for each adapter. This also settles which of them, if any, `auto` takes where CUDA cannot be used."""
    try:
        candidates = choose_adapter()
    except DeviceError as error:
        return [Finding("WebGPU", False, "not usable", str(error))]
    preferred, findings = preferred_adapter(), []
    for number, adapter, speed_up, remark in candidates:
        features = [
            name for name, has in (("doubles", adapter.doubles), ("64-bit atomics", adapter.wide_atomics)) if has
        ]
        verdict = "auto takes it without CUDA" if preferred == (number, adapter) else "auto does not take it"
        parts = [adapter.description, *features, verdict]
        if speed_up is not None:
            parts.append(f"about {speed_up:.2g} times the CPU's speed")
        elif adapter.is_software:
            parts[-1] += f", since {remark}"
        findings.append(
            Finding(f"webgpu:{number}", speed_up is not None or adapter.is_software, "; ".join(parts), remark)
        )
    return findings or [Finding("WebGPU", False, "no adapter has 64-bit integers", "Install the GPU's Vulkan driver.")]


def _prepare_machine() -> list[Finding]:
    """Fills the cache with all that does not depend on a query."""
    if cache_folder() is None:
        remedy = "Set MASSIVELY_DUCK_CACHE to a folder that only you can write to."
        return [Finding("Cache", False, "there is no private folder, so each process compiles anew", remedy)]
    with closing(massively_duck.connect()) as connection:
        engine = connection._engine
        device, interpreter = engine.device, engine.executor.interpreter
        device.warm_up()
        rates = host_rates(Rates(), lambda: None)
        measured = f"a core takes {rates.core_slowdown:.2f} times the reference's time"
        if device.is_gpu:
            measured += f", and the GPU {gpu_rates(rates, device).gpu_slowdown:.2f}"
        findings = [Finding("Calibration", True, measured, "")]
        if interpreter.forced_tier == COMPILED or not device.runs_kernels:
            return findings
        try:
            interpreter.binary()
        except DeviceError as error:
            return [*findings, Finding("Interpreter", False, "did not build; new queries are compiled", str(error))]
        return [*findings, Finding("Interpreter", True, f"built for {device.name}", "")]


def _try_kernel() -> Finding:
    what = "Trial kernel"
    if (changed := changed_part()) is not None:
        return Finding(what, False, f"did not run, since DuckDB's {changed} has changed", DETAIL)
    try:
        with closing(massively_duck.connect(route="kernel", strict=True)) as connection:
            connection.execute(_TRIAL_TABLE)
            answer = connection.sql(_TRIAL_QUERY).fetchall()
            decision = connection.last_decision
            assert decision is not None and decision.device is not None  # Or strict mode would have raised.
            description = open_device(decision.device, None).description
            connection.configure(route="duckdb")
            if answer != connection.sql(_TRIAL_QUERY).fetchall():
                return Finding(what, False, f"wrong answer on {description}", "Use device='none', and report this.")
    except (duckdb.Error, DeviceError) as error:
        return Finding(what, False, "did not run; zone maps and DuckDB answer every query", str(error))
    return Finding(what, True, f"ran on {description}", "")
