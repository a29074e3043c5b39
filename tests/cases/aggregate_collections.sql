-- Lists, strings and maps, which DuckDB builds from the rows that kernels leave.
CREATE TABLE t AS SELECT i AS id, CASE WHEN i % 11 > 0 THEN i % 4 END AS g, CASE WHEN g < 3 AND i % 7 > 0 THEN i * 7919 % 301 - 150 END AS v, CASE WHEN i % 500 = 1 THEN 'nan' ELSE v / 4 END AS f, ['a', 'B', 'é', '', NULL][i % 5 + 1] AS s FROM range(3000) r(i);
SELECT g, count(*), avg(v), histogram(s), string_agg(DISTINCT v % 12, '|' ORDER BY v % 12 DESC) FROM t GROUP BY g;
SELECT g, histogram(f, [10, -5, 10, 9000]) FROM t GROUP BY g;
SELECT g, max(v, 3), arg_min(s, id, 2) FILTER (v > 0) FROM t GROUP BY g;
SELECT list({'v': v, 's': s} ORDER BY id DESC), string_agg(id ORDER BY v, id), sum(v) FROM t WHERE id % 50 = 0;
SELECT g, list(DISTINCT s ORDER BY s NULLS FIRST) FROM t WHERE id < 9 GROUP BY ROLLUP (g);
SELECT v, sum(id) AS total, list(s ORDER BY id) FROM t GROUP BY v HAVING count(*) > 5 ORDER BY total DESC, v LIMIT 3 OFFSET 1;
-- duckdb: DuckDB raises only if there are rows
SELECT min(v, 0 * 1) FROM t WHERE id < 0;
SET default_order = 'DESC';
SELECT histogram(s)::VARCHAR, histogram(v, [0, 9])::VARCHAR FROM t;
