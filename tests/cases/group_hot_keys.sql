-- One key, or NULL, holds nine rows in ten, among dense and sparse keys.
CREATE TABLE t AS SELECT CASE WHEN hash(i) % 10 > 0 THEN 77 ELSE i END AS dense, CASE WHEN dense <> 77 THEN hash(dense) END AS sparse, i * 60000000000000 AS v FROM range(140000) r(i);
SELECT dense, count(*), sum(v), min(v), max(v) FROM t GROUP BY dense;
SELECT sparse, count(*), sum(v), min(v), max(v) FROM t GROUP BY sparse;
SELECT sparse, count(*) AS n, median(v) FROM t GROUP BY sparse ORDER BY n DESC, sparse LIMIT 3;
