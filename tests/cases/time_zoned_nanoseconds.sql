-- TIMESTAMPTZ_NS, as Arrow and Parquet give for zoned nanoseconds, is not resident itself, but its functions are derived.
SET TimeZone = 'America/New_York';
CREATE TABLE t AS
SELECT i, CASE WHEN i % 11 > 0 THEN ((TIMESTAMP '2024-03-08' + to_seconds(i * 1800)) || '.000000123+00')::TIMESTAMPTZ_NS END AS seen
FROM range(500) r(i);
SELECT seen::DATE, count(seen), max(seen::TIMESTAMPTZ) FROM t GROUP BY ALL;
SELECT date_trunc('day', seen), hour(seen), sum(i) FROM t GROUP BY ALL;
SELECT count(*) FROM t WHERE seen > '2024-03-10 00:00:00.000000122';
SELECT count(*) FROM t WHERE seen > '2024-03-10 00:00:00.000000123';
SET TimeZone = 'Asia/Tokyo';
SELECT seen::DATE, count(seen), max(seen::TIMESTAMPTZ) FROM t GROUP BY ALL;
SELECT count(*) FROM t WHERE seen > '2024-03-10 00:00:00.000000122';
-- duckdb: the column itself is not resident
SELECT max(seen) FROM t;
