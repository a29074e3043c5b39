-- The same aggregates from two groups to one a row, over dense keys, sparse keys and keys in runs.
CREATE TABLE t AS SELECT i % 2 AS two, i * 7 % 13 AS few, i * 7919 % 2003 AS thousands, i * 7919 % 50021 AS dense, nullif(hash(dense), hash(7::BIGINT)) AS sparse, hash(i) AS each, i // 3 AS runs, i // 60000 * 1000003000 + i // 139990 AS long_runs, CASE WHEN i % 10 > 0 THEN (i * 31 % 1000 - 500) * 10000000000000000 END AS v, i / 8 AS x FROM range(140000) r(i);
SELECT two, count(*), count(v), sum(v), min(v), max(x), avg(x) FROM t GROUP BY 1;
SELECT few, count(*), count(v), sum(v), min(v), max(x), avg(x) FROM t GROUP BY 1;
SELECT thousands, count(*), count(v), sum(v), min(v), max(x), avg(x) FROM t GROUP BY 1;
SELECT dense, count(*), count(v), sum(v), min(v), max(x), avg(x) FROM t GROUP BY 1;
SELECT sparse, count(*), count(v), sum(v), min(v), max(x), avg(x) FROM t GROUP BY 1;
SELECT each, count(*), count(v), sum(v), min(v), max(x), avg(x) FROM t GROUP BY 1;
SELECT runs, count(*), count(v), sum(v), min(v), max(x), avg(x) FROM t WHERE few > 2 GROUP BY 1;
SELECT long_runs, count(*), count(v), sum(v), min(v), max(x), avg(x) FROM t WHERE few > 2 GROUP BY 1;
SELECT sparse, each, x, few, count(*), sum(v) FROM t GROUP BY ALL;
SELECT few, count(DISTINCT sparse), count(DISTINCT dense), sum(DISTINCT thousands), count(*) FROM t GROUP BY few;
