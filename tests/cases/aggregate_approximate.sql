-- approx_count_distinct hashes each type as DuckDB does. Its registers are dense for few groups, and hashed for many.
CREATE TABLE t AS SELECT i % 3 AS g, hash(i // 4) AS many, CASE WHEN i % 7 > 0 THEN (i * 7919 % 3001)::INTEGER - 1500 END AS v, v / 3 AS f, (v / 4)::FLOAT AS r, v::DECIMAL(30, 2) AS wide, 'kind ' || v % 40 AS kind, repeat('x', i % 19) || hash(i) AS note, to_months(v % 5) + to_days(v % 70) + to_microseconds(v) AS span, ['nan', '-nan', '-0.0', '0.0', 'inf'][i % 5 + 1]::DOUBLE AS odd FROM range(6000) r(i);
-- portable: too many buffers
SELECT g, approx_count_distinct(COLUMNS(* EXCLUDE (g))), approx_count_distinct(v) FILTER (v > 5000) FROM t GROUP BY g;
SELECT many, v > 0, g, approx_count_distinct(v) FROM t GROUP BY ALL;
-- DuckDB's estimate of a quantile is exact where most values are equal.
SELECT approx_quantile(least(v, -1000), 0.5), approx_quantile(least(r, -300), [0.3, 0.4]), approx_quantile(odd + 2, 0.5) FROM t;
SELECT column_name, min, max, approx_unique, avg, count, null_percentage FROM (SUMMARIZE SELECT v, kind, [g] AS listed FROM t);
