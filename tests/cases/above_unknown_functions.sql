-- Random numbers and lambdas above an aggregate are left to DuckDB, and sequences keep the whole query there.
CREATE TABLE t AS SELECT i % 40 AS k, i AS x FROM range(400) r(i);
SELECT k, r = r, r < 1, u IS NULL FROM (SELECT k, sum(x), random() AS r, uuid() AS u FROM t GROUP BY k) ORDER BY k;
SELECT k, [e + k FOR e IN [sum(x), 1] IF e > 1900], {'total': sum(x)} FROM t GROUP BY k;
CREATE SEQUENCE serial;
-- duckdb: the rest of a query may be run twice
SELECT nextval('serial'), sum(x) FROM t;
-- Kernels cannot group by a logarithm, which only lowering finds. They still serve the aggregate below.
CREATE TABLE weights AS SELECT i % 50 AS k, i / 3 AS f FROM range(1, 1000) r(i);
SELECT count(*) FROM (SELECT ln(sum(f)) AS l FROM weights GROUP BY k) GROUP BY l;
