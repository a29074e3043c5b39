-- OVER () leaves rows in their order, which shows under a LIMIT and in row numbers.
CREATE TABLE t AS SELECT i AS id, (hash(i) % 1000)::INT AS v FROM range(5000) r(i);
SELECT id FROM t QUALIFY v > avg(v) OVER () LIMIT 5 OFFSET 2000;
SELECT id, row_number() OVER () FROM (FROM (FROM t ORDER BY v DESC, id LIMIT 3000) QUALIFY v > avg(v) OVER ());
-- duckdb: kernels do not keep the order of filtered rows
SELECT id, sum(v) OVER () FROM t WHERE v < 30;
