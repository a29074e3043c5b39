-- Time zones, months and differences, with stand-in dates and infinities, a microsecond either side of each hour.
SET TimeZone = 'America/New_York';
CREATE TABLE t AS SELECT i, TIMESTAMP '2024-03-08' + to_hours(i * 3 % 5900) + to_microseconds(i % 3 - 1) AS ts, CASE i % 40 WHEN 0 THEN TIMESTAMP '9999-12-30 23:59:59' WHEN 1 THEN TIMESTAMP '0001-01-03' WHEN 2 THEN 'infinity' WHEN 3 THEN NULL ELSE TIMESTAMP '1930-01-01' + to_hours((hash(i) % 900000)::BIGINT) END AS until, until::TIMESTAMPTZ AS instant FROM range(2000) r(i);
SELECT hour(ts AT TIME ZONE 'UTC' AT TIME ZONE 'Australia/Lord_Howe') AS h, time_bucket(INTERVAL 2 MONTH, ts) AS months, count(*), max(ts + INTERVAL 1 MONTH), count_if(ts > now() - INTERVAL 7 DAY) FROM t WHERE ts < TIMESTAMPTZ '2024-11-03 01:30:00-05' GROUP BY ALL;
-- fixed: the tables of offsets span centuries
SELECT i, max(until::TIMESTAMPTZ)::VARCHAR, max(instant::TIMESTAMP)::VARCHAR, max(year(instant)), max(hour(instant)), max(date_trunc('month', instant))::VARCHAR, max(date_trunc('quarter', until))::VARCHAR FROM t GROUP BY i;
SELECT i, max(date_diff('month', ts, until)), max(date_diff('week', until::DATE, ts::DATE)), max(date_diff('quarter', until, ts)), max(date_diff('century', ts, until)), max(date_diff('millisecond', ts, until)), max(date_diff('day', ts::TIMESTAMPTZ, TIMESTAMPTZ '2024-07-01 03:00:00+00')) FROM t GROUP BY i;
-- fixed: each constant makes another derived column
SELECT max(day(ts - until)), max(epoch(instant)), count_if(ts + INTERVAL (i) HOUR < TIMESTAMP '2024-08-01') FROM t WHERE year(until) BETWEEN 1930 AND 2040;
-- In this calendar the year 2024 began in 1481. DuckDB's optimiser does not allow for that.
CREATE TABLE recent AS SELECT TIMESTAMP '2024-03-08' + to_hours(i) AS ts FROM range(100) r(i);
SET Calendar = 'buddhist';
SET disabled_optimizers = 'statistics_propagation,filter_pushdown';
SELECT count(*), max(ts) FROM recent WHERE ts < make_timestamptz(1000000000000000);
