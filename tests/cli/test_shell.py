import signal
import threading
import time

import duckdb
import pytest

import massively_duck
from massively_duck.cli.shell import Shell
from massively_duck.cli.statements import split_input

TABLE = "create table t as select i % 2 as k, i as v from range(100) r(i);"


@pytest.fixture
def shell():
    with massively_duck.connect(device="cpu", route="kernel") as connection:
        connection.execute(TABLE)
        yield Shell(connection)


@pytest.mark.parametrize(
    ("text", "entries", "complete"),
    [
        ("", [], True),
        ("select 1; select 2;; -- done", ["select 1", "select 2"], True),
        ("select 1", ["select 1"], False),
        ("select ';', 'it''s;', \"a;b\";", ["select ';', 'it''s;', \"a;b\""], True),
        ("select e'\\';', '\\';", ["select e'\\';', '\\'"], True),
        ("select $$;$$, $a$;$$;$a$, $1;", ["select $$;$$, $a$;$$;$a$, $1"], True),
        ("select /* ; /* ; */ ; */ 1 -- ;\n;", ["select /* ; /* ; */ ; */ 1 -- ;\n"], True),
        ("select 'open;", ["select 'open;"], False),
        ("\ufeff.route kernel\r\nselect 1;\r\n", [".route kernel", "select 1"], True),
        ("/* open;", ["/* open;"], False),
        (".pin it's\nselect\n.5;\n.quit", [".pin it's", "select\n.5", ".quit"], True),
    ],
)
def test_input_is_split_at_real_semicolons(text, entries, complete):
    assert split_input(text) == (entries, complete)


def test_a_plan_is_printed_as_text(shell, capsys):
    assert shell.run_script("explain select 42")
    [(_, plan)] = shell.connection.sql("explain select 42").fetchall()
    assert capsys.readouterr().out.startswith(plan)


def test_a_piped_script_shows_duckdbs_table_and_the_route(cli):
    query = "select k, sum(v)\nfrom t group by k order by k"
    result = cli("shell", "--route", "kernel", "--device", "cpu", stdin=f"{TABLE}\n{query}")
    assert result.returncode == 0, result.stderr
    with duckdb.connect() as plain:
        plain.execute(TABLE)
        assert result.stdout.startswith(str(plain.sql(query)).rstrip())
    assert result.stdout.splitlines()[-1].startswith("kernel on cpu, ")


def test_a_script_stops_at_its_first_error_and_keeps_what_came_before(cli, tmp_path):
    database = tmp_path / "shop.db"
    result = cli("shell", database, "-c", f'{TABLE} select "[/missing]"; drop table t;')
    assert result.returncode == 1
    assert "[/missing]" in result.stderr
    with duckdb.connect(database) as plain:
        assert plain.sql("select count(*) from t").fetchall() == [(100,)]


def test_pin_resident_explain_and_unpin(shell, capsys):
    assert shell.run_script(".explain select k, sum(v) from t group by k;")
    assert "kernel" in capsys.readouterr().out
    assert shell.connection.resident().fetchall() == []
    assert shell.run_script(".pin t v\n.resident\n.tables\n.help")
    assert [row[1] for row in shell.connection.resident().fetchall()] == ["v"]
    assert ".explain SQL" in capsys.readouterr().out
    assert shell.run_script(".unpin\n.route duckdb\nselect sum(v) from t;\n.decisions\n.quit\ndrop table t;")
    assert "duckdb, " in capsys.readouterr().out
    assert shell.connection.resident().fetchall() == []
    assert shell.connection.sql("show tables").fetchall() == [("t",)]


@pytest.mark.parametrize(
    ("line", "cause"), [(".nope", ".help"), (".pin", "Usage"), (".pin absent", "absent"), (".route x", "'x'")]
)
def test_a_bad_command_says_why(shell, capsys, line, cause):
    assert not shell.run_script(line)
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("receiver", [threading.main_thread, threading.current_thread], ids=["main", "another"])
def test_ctrl_c_stops_a_query_and_the_shell_goes_on(shell, capsys, receiver):
    threading.Timer(0.3, lambda: signal.pthread_kill(receiver().ident, signal.SIGINT)).start()
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        shell.run_script("select max(hash(range)) from range(20_000_000_000);")
    assert time.monotonic() - started < 5
    assert shell.run_script("select sum(v) from t;")
    assert "4950" in capsys.readouterr().out
