"""Which rows each worker holds, for how long, and when it is asked at all."""

import os

import pyarrow as pa
import pytest

from massively_duck.cluster import cluster, tables
from massively_duck.cluster.members import Members, rebalanced
from massively_duck.devices.memory import OutOfDeviceMemory
from massively_duck.session import registry
from tests.cluster import on_workers
from tests.cluster.conftest import WORKERS, eventually


def write(pair, path, rows="range(30000)", columns="i, i % 7 as k", options="row_group_size 2048"):
    pair.plain.execute(f"copy (select {columns} from {rows} r(i)) to '{path}' ({options})").fetchall()


def held(pair, column):
    """Each worker's bytes of a column, and the times that it was read."""
    listed = pair.ours.resident().filter(f"\"column\" = '{column}' and worker is not null")
    return {worker: (size, hits) for worker, size, hits in listed.aggregate("worker, sum(bytes), sum(hits)").fetchall()}


def test_one_file_is_split_by_row_group_and_stays(client, pair, tmp_path):
    write(pair, tmp_path / "t.parquet")
    sql = f"select k, sum(i) from '{tmp_path}/t.parquet' group by k"
    assert pair.check(sql).load_ms
    sizes = {worker: size for worker, (size, _) in held(pair, "k").items()}
    assert sizes.keys() == client.nthreads().keys() and sum(sizes.values()) == 30000 and min(sizes.values()) > 8000
    again = pair.check(sql)
    assert (again.load_ms, again.workers, again.rows_scanned) == (0, WORKERS, 30000)
    assert {worker: size for worker, (size, _) in held(pair, "k").items()} == sizes
    assert pair.ours.decisions().select("workers").fetchall()[-1] == (WORKERS,)


def test_zone_maps_skip_whole_workers(pair, tmp_path):
    write(pair, tmp_path / "t.parquet")
    sql = f"select count(*), avg(k) from '{tmp_path}/t.parquet' where i between {{}} and {{}}"
    ranges = [(0, 30000), (5, 9), (15000, 29000), (29990, 29995), (40000, 50000)]
    assert [pair.check(sql.format(*each)).workers for each in ranges] == [3, 1, 2, 1, 1]


def test_a_rewritten_file_is_read_again_though_its_size_and_time_are_the_same(pair, tmp_path):
    path, sql = tmp_path / "t.csv", f"select sum(k) from '{tmp_path}/t.csv'"
    path.write_text("k\n1\n2\n")
    pair.check(sql)
    before = path.stat()
    path.write_text("k\n7\n8\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert pair.check(sql).load_ms
    eventually(lambda: sum(size for size, _ in held(pair, "k").values()) == 2)


def test_an_added_file_is_loaded_by_one_worker(pair, tmp_path):
    for number in range(6):
        write(pair, tmp_path / f"{number}.parquet", f"range({number}000, {number + 1}000)")
    sql = f"select k, sum(i) from '{tmp_path}/*.parquet' group by k"
    for _ in range(3):
        pair.check(sql)
    before = held(pair, "k")
    write(pair, tmp_path / "00.parquet", "range(500)")
    pair.check(sql)
    eventually(lambda: sum(size for size, _ in held(pair, "k").values()) == 6500)
    assert sorted(hits > before[worker][1] for worker, (_, hits) in held(pair, "k").items()) == [False, True, True]


def test_a_plan_does_not_outlast_the_cuts_of_its_shards(pair, tmp_path):
    sql = f"select day, count(*) from '{tmp_path}/*.parquet' group by day"
    for day in range(4):
        write(pair, tmp_path / f"{day}.parquet", "range(8192)", f"{day} as day")
        if day >= WORKERS - 1:
            assert "Stage 2" not in pair.check(sql).steps[0]
    pair.ours.unpin()
    assert "Stage 2" in pair.check(sql).steps[0]


def test_a_load_is_kept_though_a_file_is_added_meanwhile(pair, tmp_path, monkeypatch):
    for number in range(6):
        write(pair, tmp_path / f"{number}.parquet", "range(1000)")
    sql, gather, loads = f"select sum(k) from '{tmp_path}/*.parquet'", Members.gather, []

    def adding_a_file(members, futures, *others):
        results = gather(members, futures, *others)
        loads.append(len(futures))
        if len(loads) == 1:
            write(pair, tmp_path / "6.parquet", "range(10)")
            pair.ours.cursor().explain(sql)
        return results

    monkeypatch.setattr(Members, "gather", adding_a_file)
    pair.ours.sql(sql).fetchall()
    pair.check(sql)
    assert loads == [WORKERS, 1]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_shard_is_read_as_a_part_of_all_the_files(pair, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    for year, columns in ((2020, "i, i as v"), (2021, "i + 0.5 as v, i"), (2022, "i, 'it''s' as s")):
        (tmp_path / f"it's/year={year}").mkdir(parents=True)
        write(pair, f"it''s/year={year}/[a].{kind}", "range(100)", columns, f"format {kind}")
    files = f"read_{kind}('it''s/*/*', union_by_name = true, filename = true, hive_partitioning = true)"
    assert pair.check(f"select year, filename, sum(v), max(s) from {files} group by all").workers == WORKERS


def test_files_with_a_column_that_hides_their_position_are_sent(pair, tmp_path):
    write(pair, tmp_path / "t.parquet", columns="i as file_index")
    assert pair.check(f"select sum(file_index) from '{tmp_path}/t.parquet'").workers == WORKERS


def test_lists_are_unnested_on_the_workers(pair, tmp_path):
    write(pair, tmp_path / "t.parquet", columns="range(i % 4) as l")
    sql = f"select e, count(*) from (select unnest(l) as e from '{tmp_path}/t.parquet') group by e"
    assert pair.check(sql).workers == WORKERS


def test_a_table_is_sent_once_for_each_version(pair):
    pair.run("create table t as select i, i % 7 as k from range(3000) r(i)")
    loads = []
    for write_first in (None, None, "insert into t values (5, 5)", None, "update t set i = 0 where k = 1"):
        if write_first:
            pair.run(write_first)
        loads.append(bool(pair.check("select k, sum(i) from t group by k").load_ms))
    assert loads == [True, False, True, False, True]
    pair.run("begin; delete from t where k = 2")
    pair.ours.configure(strict=False)
    assert pair.check("select k, sum(i) from t group by k", "duckdb").reason == "transaction"
    pair.run("commit; drop table t")
    eventually(lambda: not held(pair, "k"))


def test_a_frame_that_changes_in_place_is_sent_again(pair):
    values = pa.array(range(3000)).to_numpy().copy()
    frame = pa.table({"v": values})
    for connection in (pair.plain, pair.ours):
        connection.register("frame", frame)
    assert [bool(pair.check("select sum(v) from frame").load_ms) for _ in range(2)] == [True, False]
    values[1500] = -1
    assert pair.check("select sum(v) from frame").load_ms


def test_evicted_shards_come_back(client, pair, tmp_path):
    write(pair, tmp_path / "t.parquet")
    pair.run("create table u as select i as k, i * 2 as w from range(7) r(i)")
    sql = f"select w, sum(i) from '{tmp_path}/t.parquet' join u using (k) group by w"
    pair.check(sql)
    client.run(on_workers.evict_everything)
    assert pair.check(sql).workers == WORKERS


def test_a_table_with_too_many_rows_for_a_shard_each_gets_more_shards(pair, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "MOST_SHARD_ROWS", 4500)
    write(pair, tmp_path / "t.parquet")
    decision = pair.check(f"select k, count(*), median(i) from '{tmp_path}/t.parquet' group by k")
    assert decision.workers == WORKERS and "on 9 partitions" in decision.steps[0]


def test_pins_are_on_the_workers_and_unpinning_frees_them(client, pair, tmp_path, as_if_large):
    write(pair, tmp_path / "t.parquet")
    pair.ours.pin(tmp_path / "t.parquet", ["k"])
    assert pair.ours.resident().select("pinned, worker is null").fetchall() == [(True, False)] * WORKERS
    assert not pair.check(f"select sum(k) from '{tmp_path}/t.parquet'").load_ms
    pair.ours.unpin()
    assert pair.ours.resident().fetchall() == []
    assert list(client.run(on_workers.engines).values()) == [[0]] * WORKERS


def test_a_pin_holds_after_a_write(pair, as_if_large):
    pair.run("create table t as select i, i % 7 as k from range(3000) r(i)")
    pair.ours.pin("t", ["k"])
    for write_first in ("update t set k = 1", "insert into t values (1, 2)"):
        pair.run(write_first)
        pair.check("select k, sum(i) from t group by k")
        assert set(pair.ours.resident().select('"column", pinned').fetchall()) == {("i", False), ("k", True)}


def test_a_pin_that_one_worker_has_no_room_for_is_kept_by_none(open_pair, as_if_large):
    pair = open_pair(memory_limit="100KB")
    pair.run("create table t as select if(i < 40000, 0, hash(i)) as v from range(60000) r(i)")
    with pytest.raises(OutOfDeviceMemory, match=r"On the worker at .* Pinning t needs"):
        pair.ours.pin("t")
    eventually(lambda: not held(pair, "v"))


def test_the_shards_of_a_deleted_file_are_freed(pair, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "REVIEW_AFTER", 0)
    pair.ours._session.database.providers._until_review = 0
    for name, columns in (("first", "i as gone"), ("second", "i")):
        write(pair, tmp_path / f"{name}.parquet", "range(100)", columns)
        pair.check(f"select sum(columns(*)) from '{tmp_path}/{name}.parquet'")
        (tmp_path / f"{name}.parquet").unlink()
    eventually(lambda: not held(pair, "gone"))


def test_rows_that_the_client_has_no_room_to_send_are_left_to_duckdb(open_pair, monkeypatch):
    monkeypatch.setattr(tables, "SENT_SHARE", 1e-9)
    pair = open_pair()
    pair.run("create table t as from range(30000) r(i)")
    decision = pair.check("select sum(i) from t", "duckdb")
    assert decision.reason == "out_of_memory" and "Sending t to the workers" in decision.detail


@pytest.mark.parametrize(
    ("before", "workers", "after"),
    [("", "abc", "abc"), ("abc", "ac", "aac"), ("aac", "acd", "dac"), ("abc", "abcd", "abcd"), ("abcd", "db", "dbbd")],
)
def test_only_the_partitions_that_must_move_do(before, workers, after):
    assert "".join(rebalanced(tuple(before), list(workers))) == after
