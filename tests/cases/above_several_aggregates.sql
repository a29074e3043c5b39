-- Several aggregates in one query are each accelerated, and DuckDB runs what lies above them.
CREATE TABLE t AS SELECT i % 8 AS g, i % 101 AS v FROM range(5000) r(i);
-- zonemap
SELECT 'low' AS half, sum(v) FROM t WHERE g < 4 UNION ALL SELECT 'high', sum(v) FROM t WHERE g >= 4;
WITH totals AS (SELECT g, sum(v) AS s FROM t GROUP BY g) SELECT g, s / (SELECT max(s) FROM totals) FROM totals;
SELECT g, sum(sum(v)) OVER (ORDER BY g), lag(sum(v)) OVER (ORDER BY g) FROM t GROUP BY g;
SELECT list(s ORDER BY g) FROM (SELECT g, sum(v) AS s FROM t GROUP BY g);
SELECT count(*) FROM t WHERE v > (SELECT avg(v) FROM t);
