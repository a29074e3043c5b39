"""`massively-duck run` runs a program as `python` does, with its DuckDB accelerated."""

import os
import signal
import subprocess
import sys
import venv

import pytest

ZONE_MAPS = ("--device", "none", "--route", "zonemap", "--strict")

SHOWS_ITSELF = """
import sys
print(sys.argv, sys.path, __name__, __file__, __spec__ and __spec__.name, sorted(globals()), input())
print(getattr(sys.modules.get("sitecustomize"), "MARK", None), "duckdb" in sys.modules)
import duckdb
print(type(duckdb.__loader__), type(duckdb.__spec__.loader), duckdb.sql("SELECT sum(1)").fetchall())
raise LookupError("the end")
"""

STARTS_CHILDREN = """
import importlib.util, multiprocessing, subprocess, sys
assert importlib.util.find_spec("duckdb")
from duckdb import connect

def route():
    with connect() as con:
        assert con.execute("CREATE TABLE t AS FROM range(4)").execute("SELECT sum(range) FROM t").fetchall() == [(6,)]
        return con.last_decision.route

if __name__ == "__main__":
    routes = [route()]
    connect(route="duckdb").cursor().sql("SELECT count(*) FROM range(3)").fetchall()
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            routes.append(pool.apply(route))
    print(*routes, flush=True)
    subprocess.run([sys.executable, "-c", "import massively_duck, duckdb; print(repr(duckdb.connect()))"])
    sys.exit(3)
"""

# Handlers run in reverse, so one comes after the engine has closed, and the other after the database has too.
QUERIES_AT_EXIT = """
import atexit

def total(added):
    con.execute("INSERT INTO t VALUES (?)", [added]).fetchall()
    print(con.sql("SELECT sum(range) FROM t").fetchall()[0], con.last_decision.reason.replace("requested", "zonemap"))

atexit.register(lambda: (con.begin(), total(1), con.commit()))
import duckdb
con = duckdb.connect().execute("CREATE TABLE t AS FROM range(4)")
atexit.register(total, 1)
total(0)
"""


def python(folder, *arguments, **variables):
    path = os.pathsep.join([str(folder / "site"), os.environ["PYTHONPATH"]])
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        input="typed\n",
        env={**os.environ, "PYTHONPATH": path, "PYTHONWARNINGS": "ignore", **variables},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=120,
    )
    return done.returncode, done.stdout, done.stderr


def run(folder, *arguments, **variables):
    return python(folder, "-m", "massively_duck", "run", *arguments, **variables)


@pytest.mark.parametrize("program", [["app/main.py"], ["-m", "app.main"]])
def test_the_program_sees_what_it_does_under_python(tmp_path, program):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text(SHOWS_ITSELF)
    if program[0] == "-m":
        (tmp_path / "site").mkdir()
        (tmp_path / "site/sitecustomize.py").write_text("MARK = 'their own'")
    arguments = [*program, "--device", "tpu", "-m", "--", "--help", "", "a b"]
    expected = python(tmp_path, *arguments)
    assert expected[0] == 1 and expected[2].endswith("LookupError: the end\n")
    assert run(tmp_path, *arguments) == expected


def test_the_program_and_its_children_are_accelerated_and_the_summary_says_so(tmp_path):
    (tmp_path / "main.py").write_text(STARTS_CHILDREN)
    status, output, errors = run(tmp_path, *ZONE_MAPS, "--summary", "main.py")
    assert status == 3, errors
    assert output.splitlines() == [
        "zonemap zonemap zonemap",
        "<massively_duck.Connection device='none' route='zonemap'>",
    ]
    assert errors.splitlines()[-2:] == [
        "massively-duck: 1 of 2 aggregate queries accelerated (zone maps: 1).",
        "massively-duck: DuckDB answered 1 (requested: 1).",
    ]


def test_a_command_is_found_beside_a_folder_of_its_name_and_its_signal_is_ours(tmp_path):
    (tmp_path / "sh").mkdir()
    assert run(tmp_path, "sh", "-c", "kill -PIPE $$") == (-signal.SIGPIPE, "", "")


def test_an_executable_file_is_a_command_and_queries_at_exit_are_answered(tmp_path):
    (tmp_path / "my app.py").write_text(QUERIES_AT_EXIT)
    assert run(tmp_path, *ZONE_MAPS, sys.executable, "my app.py") == (0, "(6,) zonemap\n(7,) closed\n(8,) closed\n", "")


def test_a_bad_option_or_a_missing_script_is_named(tmp_path):
    (tmp_path / "main.py").write_text("print('ran')")
    status, output, errors = run(tmp_path, "--memory-limit", "lots", "main.py")
    assert (status, output) == (2, "") and "memory_limit must be" in errors
    assert run(tmp_path, "missing.py") == python(tmp_path, "missing.py")


def test_a_python_that_lacks_the_package_says_so_and_goes_on(tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    (tmp_path / "other/duckdb.py").write_text("print('imported')")
    other = tmp_path / "other/bin/python"
    command = "cd other && PYTHONPATH=${PYTHONPATH%%:*} \"$0\" -c 'import duckdb'"  # Without the checkout on its path.
    status, output, errors = run(tmp_path, "sh", "-c", command, other)
    assert (status, output) == (0, "imported\n") and f"not installed for {other}" in errors


@pytest.mark.gpu
def test_a_spawned_child_has_the_gpu_and_a_forked_one_still_answers(tmp_path):
    (tmp_path / "main.py").write_text(STARTS_CHILDREN.replace("last_decision.route", "last_decision.device"))
    status, output, errors = run(tmp_path, "--route", "kernel", "main.py")
    assert status == 3, errors
    parent, forked, spawned = output.split()[:3]
    assert parent.startswith("cuda") and spawned == parent != forked
