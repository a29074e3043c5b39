-- HAVING, top-k, top-n per group and aggregates of aggregates over many groups.
CREATE TABLE t AS SELECT i * 7919 % 30011 AS k, i % 40 AS g, CASE WHEN k % 1000 > 0 THEN i * 104729 % 99991 END AS v, i % 6 AS tied FROM range(90000) r(i);
SELECT k, sum(v) AS s FROM t GROUP BY k HAVING s > 200000 AND avg(v) < 80000 OR s IS NULL;
SELECT k, avg(v) AS mean FROM t GROUP BY k ORDER BY mean DESC NULLS FIRST, k DESC LIMIT 40 OFFSET 5;
SELECT k, count(*) AS n FROM t GROUP BY k ORDER BY n DESC, k LIMIT 7;
SELECT n, count(*), max(s), avg(s) FROM (SELECT k, count(*) AS n, sum(v) AS s FROM t GROUP BY k) GROUP BY n;
SELECT g, v FROM t QUALIFY row_number() OVER (PARTITION BY g ORDER BY v DESC) <= 3;
SELECT g, k, n, place FROM (SELECT g, k, sum(tied) AS n, rank() OVER (PARTITION BY g ORDER BY n DESC) AS place FROM t WHERE k < 900 GROUP BY g, k) WHERE place <= 2;
