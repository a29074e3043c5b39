-- Each type is interpolated in its own way. Floats are compared as text, so that the last bit counts.
CREATE TABLE t AS
SELECT hash(i) % 300 AS g, (hash(i, 1) % 2000000000000000001)::BIGINT - 1000000000000000000 AS n, n / 7 AS d,
  (n // 10000000000 * 0.01)::DECIMAL(9, 2) AS price, (n * 0.001)::DECIMAL(18, 3) AS short, short::DECIMAL(38, 3) * 1000 AS long,
  make_timestamp(n // 500) AS ts, ts::DATE AS day, ts::TIMESTAMP_NS AS ns, ts::TIME AS time
FROM range(2000) r(i);
SELECT g, quantile_cont(n, 0.37)::VARCHAR, quantile_cont(d, 0.1)::VARCHAR, quantile_cont(d, -0.3)::VARCHAR FROM t GROUP BY g;
SELECT g, quantile_cont(price, [0.1, 0.37]), quantile_cont(short, -0.3), median(short), quantile_cont(long, -0.3), median(long) FROM t GROUP BY g;
SELECT g, median(ts), quantile_cont(ts, -0.3), quantile_cont(day, 0.7), median(ns), quantile_cont(time, 0.1) FROM t GROUP BY g;
SELECT g, quantile_cont((d / 1e12)::FLOAT, 0.3)::VARCHAR, median((d / 1e12)::FLOAT)::VARCHAR FROM t GROUP BY g;
SELECT g, median(ts - TIMESTAMP '1980-01-01')::VARCHAR, median(ts - day::TIMESTAMP)::VARCHAR FROM t GROUP BY g;

-- A FLOAT beside an infinity gives NaN where a DOUBLE does not.
CREATE TABLE ends AS
SELECT g, x::DOUBLE AS d, x::FLOAT AS f
FROM (VALUES (1, 'inf'), (1, 'inf'), (2, '1'), (2, 'inf'), (3, '-inf'), (3, '1'), (4, '-inf'), (4, 'inf'), (5, '-3e38'), (5, '3e38'), (6, 'inf')) v(g, x);
SELECT g, median(d), median(f), quantile_cont(f, 0.3) FROM ends GROUP BY g;

-- An interval that is the median keeps its spelling, and one between two is in days.
CREATE TABLE spans AS
SELECT g, x::INTERVAL AS span
FROM (VALUES (1, '1 month'), (1, '31 days'), (2, '25 hours'), (3, '2 months'), (3, '2 months'), (4, '1 us'), (4, '2 us'), (5, '-1 us'),
  (5, '-2 us'), (6, '-1 day 1 hour'), (6, '-40 days'), (7, '1 month'), (7, NULL), (8, NULL)) v(g, x);
SELECT g, median(span)::VARCHAR FROM spans GROUP BY g;
-- DuckDB takes this median, over a kernel's groups.
SELECT median(longest), kurtosis(g) FROM (SELECT g, max(span) AS longest FROM spans GROUP BY g);
SELECT median(latest)::VARCHAR, kurtosis(g) FROM (SELECT g, max(make_timestamp_ns(n)) AS latest FROM t WHERE g < 7 GROUP BY g);

CREATE TABLE periods AS FROM (VALUES (1, TIMESTAMP '-infinity'), (1, TIMESTAMP '2024-03-10 03:00:00.123456'), (2, TIMESTAMP '2024-01-01')) v(g, ts);
SELECT g, median(ts) FROM periods WHERE g = 2 OR isfinite(ts) GROUP BY g;
-- duckdb: the two values lie more than 64 bits apart
SELECT g, median(ts)::VARCHAR FROM periods GROUP BY g;
