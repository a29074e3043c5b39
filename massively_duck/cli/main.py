"""The command line. Each command imports its own code, so that none pays for another's libraries."""

import math
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import duckdb
import typer

import massively_duck
from massively_duck.cli.errors import CommandError
from massively_duck.devices.memory import DeviceError

app = typer.Typer(
    help="Runs DuckDB's aggregate queries as fused kernels on a GPU or the CPU.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

# The libraries that only some commands need, and the extra that brings each.
_EXTRA_OF_MODULE = {"matplotlib": "report", "jinja2": "report"}

DeviceOption = Annotated[
    str,
    typer.Option(envvar="MASSIVELY_DUCK_DEVICE", help="auto, cuda, cuda:N, webgpu, webgpu:N, cpu, emulator or none."),
]
MemoryLimitOption = Annotated[str | None, typer.Option(help="Cap on device memory, such as 8GB.")]


@app.command()
def demo(
    rows: Annotated[
        int | None, typer.Option(min=1000, help="Rows of sales to make: 50 million with a GPU, else 10 million.")
    ] = None,
    device: DeviceOption = "auto",
) -> None:
    """Make data, run a handful of queries beside plain DuckDB, and show routes and times."""
    from massively_duck.cli.demo import run

    _exit_unless(run(rows, device))


@app.command()
def shell(
    database: Annotated[str, typer.Argument(help="A database file.")] = ":memory:",
    command: Annotated[str | None, typer.Option("--command", "-c", help="Run this SQL and exit.")] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Open the file read-only.")] = False,
    device: DeviceOption = "auto",
    route: Annotated[str | None, typer.Option(help="auto, zonemap, kernel or duckdb.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail where the named route cannot serve.")] = False,
    memory_limit: MemoryLimitOption = None,
    decision_log: Annotated[Path | None, typer.Option(help="Append each decision here, for `report`.")] = None,
) -> None:
    """A SQL prompt that shows each query's route and time. It also runs a script from standard input."""
    from massively_duck.cli.shell import Shell

    given = {"route": route, "strict": strict, "memory_limit": memory_limit, "decision_log": decision_log}
    options: dict[str, Any] = {name: value for name, value in given.items() if value}
    with closing(massively_duck.connect(database, read_only, device=device, **options)) as connection:
        if command is not None or not sys.stdin.isatty():
            _exit_unless(Shell(connection).run_script(sys.stdin.read() if command is None else command))
        else:
            from massively_duck.cli.prompt import interact

            interact(Shell(connection))


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    program: Annotated[str, typer.Argument(metavar="SCRIPT", help="A Python script, or a command such as dbt.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="ARGS", help="Passed on as they are.")] = None,
    is_module: Annotated[bool, typer.Option("-m", help="SCRIPT is a module, as with python -m.")] = False,
    device: Annotated[
        str | None, typer.Option(help="auto, cuda, cuda:N, webgpu, webgpu:N, cpu, emulator or none.")
    ] = None,
    route: Annotated[str | None, typer.Option(help="auto, zonemap, kernel or duckdb.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail where the named route cannot serve.")] = False,
    memory_limit: MemoryLimitOption = None,
    decision_log: Annotated[Path | None, typer.Option(help="Append each decision here, for `report`.")] = None,
    column_cache: Annotated[
        str | None, typer.Option(metavar="on|FOLDER", help="Keep encoded columns on disk for the next run.")
    ] = None,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on.")] = None,
    summary: Annotated[
        bool | None, typer.Option(help="At exit, count the queries by route.", show_default="at a terminal")
    ] = None,
) -> None:
    """Run an unchanged Python program with its DuckDB accelerated. These options go before SCRIPT."""
    from massively_duck.cli.run import run

    places = {"decision_log": decision_log, "column_cache": column_cache, "cluster": cluster}
    options = {"device": device, "route": route, "strict": strict or None, "memory_limit": memory_limit, **places}
    run(program, arguments or (), is_module, summary, options)


@app.command()
def bench(
    suite: Annotated[
        list[str] | None,
        typer.Option(
            help="lineitem, groupby, tpch, dashboard, clicks, cardinality, analyst, routing, residency, workloads "
            "or all; several with commas.",
            show_default="lineitem,groupby,tpch",
        ),
    ] = None,
    scale: Annotated[float, typer.Option(help="The TPC-H scale factor; the other suites' tables grow with it.")] = 1,
    json_path: Annotated[Path | None, typer.Option("--json", dir_okay=False, help="Write the results here.")] = None,
    device: DeviceOption = "auto",
    route: Annotated[str, typer.Option(help="auto, or kernel or zonemap in strict mode.")] = "auto",
    source: Annotated[str, typer.Option(help="memory, parquet, or file: a read-only database file.")] = "memory",
    memory_limit: MemoryLimitOption = None,
    only: Annotated[list[str] | None, typer.Option(help="Names or patterns of queries, such as q01,'group_*'.")] = None,
    runs: Annotated[int, typer.Option(min=1, help="The most warm runs of a query.")] = 15,
    variants: Annotated[int, typer.Option(min=0, help="Runs of a query or panel with new constants.")] = 15,
    data: Annotated[Path | None, typer.Option(file_okay=False, help="Keep generated files here for reuse.")] = None,
    keep_cache: Annotated[bool, typer.Option("--keep-cache", help="Use the kernel cache as it is.")] = False,
    queries: Annotated[
        Path | None,
        typer.Option(exists=True, help="Your own queries: a SQL file, a folder of them, or a decision log."),
    ] = None,
    database: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="The file that --queries read, opened read-only.")
    ] = None,
    setup: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="SQL that builds a database in memory for --queries."),
    ] = None,
    first_pass_only: Annotated[bool, typer.Option("--first-pass-only", help="Skip the warm measurements.")] = False,
    warm_only: Annotated[bool, typer.Option("--warm-only", help="Skip the first pass.")] = False,
    resident: Annotated[
        bool, typer.Option("--resident", help="Load for all queries at once and keep the columns; no first runs.")
    ] = False,
    cluster: Annotated[bool, typer.Option("--cluster", help="Measure four Dask workers on this machine.")] = False,
) -> None:
    """Run the benchmark suites, or your own queries, beside plain DuckDB, checking every answer."""
    from massively_duck.cli.bench.options import Options
    from massively_duck.cli.bench.runner import SUITES, run

    suites = _split(suite) or (() if queries or cluster else Options.suites)
    for name in suites:
        _check_choice("--suite", name, (*SUITES, "all"))
    _check_choice("--route", route, ("auto", "kernel", "zonemap"))
    _check_choice("--source", source, ("memory", "parquet", "file"))
    if not 0 < scale < math.inf:
        raise typer.BadParameter("must be a number above zero", param_hint="--scale")
    if not variants and {"dashboard", "routing", "workloads", "all"} & set(suites):
        raise typer.BadParameter("must be at least 1 for suites made of new constants", param_hint="--variants")
    if database and setup:
        raise typer.BadParameter("builds a database in memory, so it cannot go with --database", param_hint="--setup")
    if (database or setup) and not queries:
        raise typer.BadParameter("needs --queries", param_hint="--database" if database else "--setup")
    if first_pass_only and (warm_only or {"routing", "residency"} & set(suites)):
        message = "cannot go with --warm-only, or with the routing and residency suites"
        raise typer.BadParameter(message, param_hint="--first-pass-only")
    if (
        json_path
        and json_path.exists()
        and any(path and json_path.samefile(path) for path in (queries, database, setup))
    ):
        raise typer.BadParameter("would overwrite a file that the benchmark reads", param_hint="--json")
    with tempfile.TemporaryDirectory(prefix="massively-duck-data-") as scratch:
        options = Options(
            data=data or Path(scratch),
            suites=SUITES if "all" in suites else suites,
            scale=scale,
            device=device,
            route=route,
            source=source,
            memory_limit=memory_limit,
            only=_split(only),
            runs=runs,
            variants=variants,
            keep_cache=keep_cache,
            resident=resident,
            cluster=cluster,
            first_pass=not warm_only,
            warm=not first_pass_only,
            queries=queries,
            database=database,
            setup=setup,
        )
        _exit_unless(run(options, json_path))


@app.command()
def report(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A decision log or a benchmark's JSON.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="The page.", show_default="FILE.html")
    ] = None,
    charts: Annotated[Path | None, typer.Option(file_okay=False, help="Also save each chart in this folder.")] = None,
    chart_format: Annotated[str, typer.Option(help="svg or png.")] = "svg",
) -> None:
    """Write one self-contained HTML page from a decision log or a benchmark's JSON."""
    from massively_duck.cli.report.page import write_report

    _check_choice("--chart-format", chart_format, ("svg", "png"))
    for path in write_report(file, output or file.with_suffix(".html"), charts, chart_format):
        print(f"Wrote {path}")


@app.command()
def doctor() -> None:
    """Show what was found (driver, CuPy, compiler, caches) and what to do about what is missing."""
    from massively_duck.cli.doctor import run

    _exit_unless(run())


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete it all. Other files in those folders stay.")] = False,
    column_cache: Annotated[
        Path | None, typer.Option(file_okay=False, help="The folder that the option column_cache names, if any.")
    ] = None,
) -> None:
    """List what is kept on disk: columns, their credit, kernels and calibration."""
    from massively_duck.cli.cache import run

    run(column_cache, clear)


def main() -> None:
    massively_duck.uninstall()  # A program under `run` may start `demo` or `bench`, which compare with plain DuckDB.
    try:
        app(prog_name="massively-duck")
    except ModuleNotFoundError as error:
        extra = _EXTRA_OF_MODULE.get(error.name or "")
        if extra is None:
            raise
        sys.exit(f"Error: this command needs {error.name}. In the checkout, run: pip install '.[{extra}]'")
    except (CommandError, DeviceError, duckdb.Error, OSError, ValueError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ValueError) else 1)  # As typer does for an option's value that it rejects.


def _exit_unless(succeeded: bool) -> None:
    if not succeeded:
        raise typer.Exit(1)


def _split(values: Sequence[str] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(part.strip() for value in values or () for part in value.split(",")))


def _check_choice(option: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise typer.BadParameter(f"{value!r} is not one of {', '.join(choices)}", param_hint=option)
