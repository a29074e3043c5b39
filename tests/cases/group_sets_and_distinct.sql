-- SELECT DISTINCT, CUBE and GROUPING SETS, with aggregates that cannot be merged from finer groups.
CREATE TABLE t AS SELECT nullif(i % 4, 3) AS a, ['p', 'q', NULL][i % 3 + 1] AS b, i % 50 AS v FROM range(2000) r(i);
SELECT DISTINCT b, a + v % 2 FROM t;
SELECT a, b, grouping(b, a), count(*), avg(v), max(a) FROM t GROUP BY CUBE (a, b);
SELECT a, b, count(DISTINCT v) FROM t GROUP BY GROUPING SETS ((a), (b), ()) HAVING count(*) > 500;
