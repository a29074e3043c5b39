-- DuckDB runs the EXISTS for each of its own rows, over groups that kernels give only once.
CREATE TABLE t AS SELECT i, i % 7 AS g, i % 5 AS h FROM range(100) r(i);
SELECT i, EXISTS (FROM (SELECT max(i) AS top FROM t GROUP BY g) WHERE top = a.i + 92) AS found FROM t a WHERE i < 9;
SELECT i FROM t a WHERE i = 3 OR NOT EXISTS (FROM (SELECT max(i) AS top FROM t GROUP BY g) WHERE top > a.i * 30);
SELECT h, EXISTS (FROM (SELECT max(i) AS top FROM t GROUP BY g) WHERE top > a.h * 30) AS found FROM (SELECT DISTINCT h FROM t) a;
