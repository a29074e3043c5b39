-- Each type is interpolated in its own way. Floats are compared as text, so that the last bit counts.
CREATE TABLE t AS
SELECT hash(i) % 300 AS g, (hash(i, 1) % 2000000000000000001)::BIGINT - 1000000000000000000 AS n, n / 7 AS d,
  (n // 10000000000 * 0.01)::DECIMAL(9, 2) AS price, (n * 0.001)::DECIMAL(18, 3) AS short, short::DECIMAL(38, 3) * 1000 AS long,
  make_timestamp(n // 500) AS ts, ts::DATE AS day, ts::TIMESTAMP_NS AS ns, ts::TIME AS time
FROM range(2000) r(i);
SELECT g, quantile_cont(n, 0.37)::VARCHAR, quantile_cont(d, 0.1)::VARCHAR, quantile_cont(d, -0.3)::VARCHAR FROM t GROUP BY g;
SELECT g, quantile_cont(price, [0.1, 0.37]), quantile_cont(short, -0.3), median(short), quantile_cont(long, -0.3), median(long) FROM t GROUP BY g;
SELECT g, median(ts), quantile_cont(ts, -0.3), quantile_cont(day, 0.7), median(ns), quantile_cont(time, 0.1) FROM t GROUP BY g;
