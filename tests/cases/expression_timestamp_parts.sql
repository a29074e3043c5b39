-- Parts and truncations of timestamps with too many values for a table, across leap days, 1970 and clock changes.
SET TimeZone = 'America/New_York';
CREATE TABLE t AS SELECT TIMESTAMP '1965-01-01' + to_microseconds(i * 104729123457) AS ts, ts AT TIME ZONE 'UTC' AS tz, i AS v FROM range(20000) r(i);
SELECT year(ts) AS y, sum(quarter(ts) * v), sum(month(ts) * v), sum(day(ts) * v), sum(hour(ts) * v), sum(minute(ts) * v), sum(second(ts) * v), sum(microsecond(ts)), sum(dayofweek(ts) * v), sum(dayofyear(ts) * v), sum(week(ts) * v), max(epoch(ts)) FROM t GROUP BY y;
SELECT date_trunc('month', ts) AS m, min(date_trunc('year', ts)), min(date_trunc('quarter', ts)), max(date_trunc('week', ts)), max(date_trunc('day', ts)), max(date_trunc('hour', ts)), max(date_trunc('minute', ts)), max(date_trunc('second', ts)), min(ts::DATE), max(ts + INTERVAL 36 HOURS) FROM t GROUP BY m;
SELECT date_trunc('month', tz) AS m, sum(hour(tz) * v), sum(day(tz) * v), max(date_trunc('day', tz)), min(tz::DATE) FROM t GROUP BY m;
SET TimeZone = 'Asia/Kathmandu';
SELECT date_trunc('month', tz) AS m, sum(hour(tz) * v), sum(day(tz) * v), max(date_trunc('day', tz)), min(tz::DATE) FROM t GROUP BY m;
