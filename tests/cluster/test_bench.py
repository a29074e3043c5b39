"""`bench --cluster`, on the tests' own workers."""

import json
from contextlib import nullcontext

import massively_duck
from massively_duck.cli.bench import cluster, runner
from massively_duck.cli.bench.options import Options
from massively_duck.cli.bench.queries import suite_queries
from tests.cluster.conftest import restore


def test_each_measure_is_recorded_with_its_answers_checked(client, device, bench_data, tmp_path, monkeypatch, capsys):
    def two_queries(*arguments):
        return [query for query in suite_queries(*arguments) if query.name in ("filter_sum", "group_7")]

    monkeypatch.setenv("MASSIVELY_DUCK_TIER", "interpreted")
    monkeypatch.setattr(massively_duck, "local_cluster", lambda *_: nullcontext(client))
    monkeypatch.setattr(cluster, "suite_queries", two_queries)
    restore(client)
    options = Options(bench_data, (), scale=0.01, device=device, runs=1, cluster=True)
    assert runner.run(options, tmp_path / "bench.json"), capsys.readouterr().out
    entries = {entry["name"]: entry for entry in json.loads((tmp_path / "bench.json").read_text())["cluster"]}
    assert entries.keys() == cluster.MEASURES.keys()
    assert entries["cluster_rows"]["rows"] == 500_000
    assert all(query["workers"] for query in entries["cluster_limited"]["queries"])
    assert capsys.readouterr().out.count("answers match") == len(entries)
