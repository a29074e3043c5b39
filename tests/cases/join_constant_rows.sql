-- A VALUES list or a series is part of the plan, on either side of a join.
CREATE TABLE t AS SELECT i AS id, CASE WHEN i % 11 > 0 THEN (i * 37 % 1000)::INT END AS v, DATE '2024-01-01' + (i % 50)::INT AS d FROM range(500) r(i);
SELECT name, count(*) FROM t JOIN (VALUES ('it''s low', 0, 10), (NULL, 10, 500), ('open', 500, NULL)) b(name, lo, hi) ON v >= lo AND v < hi GROUP BY 1;
SELECT g::DATE, count(id), count(*), sum(v), max(v) FROM generate_series(TIMESTAMP '2024-02-19', TIMESTAMP '2024-02-20 12:00', INTERVAL 12 HOUR) s(g) LEFT JOIN t ON d = g::DATE GROUP BY 1;
SELECT count(*) FROM range(0) s(i) JOIN t ON v = i;
-- duckdb: the series is too long to be part of a plan
SELECT count(*) FROM range(3000000) s(i) JOIN t ON v = i;
-- fixed: the series follows the clock
SELECT count(*), count(id) FROM generate_series(current_date - 9000, current_date, INTERVAL 3 DAY) s(g) LEFT JOIN t ON d = g;
SELECT x, count(id) FROM (SELECT unnest(range(0, 99, 37)) AS x UNION ALL SELECT unnest([111, NULL])) LEFT JOIN t ON v = x GROUP BY 1;
SELECT g, n FROM (SELECT min(d) AS lo, max(d) + 9 AS hi FROM t), generate_series(lo, hi, INTERVAL 1 WEEK) s(g) LEFT JOIN (SELECT d, count(v) AS n FROM t GROUP BY 1) ON d = g;
-- duckdb: a step of zero is an error in FROM, but gives an empty list
SELECT count(*) FROM t, range(0, v, id + 1);
