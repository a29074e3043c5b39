CREATE TABLE t (i INTEGER, ns TIMESTAMP_NS, ts TIMESTAMP, time TIME, a INTERVAL, b INTERVAL);
INSERT INTO t VALUES
  (1, '1970-01-01 23:59:59.9999995', '1969-12-31 23:59:59.5', '24:00:00', '360 days', '1 month -30 days'),
  (2, '1969-12-31 23:59:59.9999995', '1931-05-06 07:08:09.4996', '00:00:00.000001', '30 days', '29 days 24 hours'),
  (3, '1969-12-31 23:59:59.9999996', '2024-02-29 23:59:59.999999', '13:14:15', '-1 day 25 hours', '0 days'),
  (4, '2001-01-01 00:00:00.0004999', '1970-01-01 00:00:00.0005', NULL, NULL, '1 year');
-- A cast to a coarser unit rounds, while a part of a time does not.
SELECT i, max(ns::DATE), max(ns::TIME), max(ns::TIMESTAMP), max(ns::TIMESTAMP_MS), max(ts::TIMESTAMP_S), max(ts::TIMESTAMP_MS), max(year(ns)), max(minute(ns)), max(second(ns)), max(hour(time)) FROM t GROUP BY i;
SELECT i, max(time_bucket(INTERVAL 7 MINUTE, ts)), max(time_bucket(INTERVAL 14 DAY, ts)), max(date_diff('hour', ts, ns::TIMESTAMP)), max(date_diff('day', ns::TIMESTAMP, ts)), max(ts - ns::TIMESTAMP), max(epoch(ts - ns::TIMESTAMP)), max(epoch(b)) FROM t GROUP BY i;
-- duckdb: least orders intervals field by field
SELECT i, max(least(a, b))::VARCHAR FROM t GROUP BY i;

CREATE TABLE open_ended (i INTEGER, d DATE, ts TIMESTAMP);
INSERT INTO open_ended VALUES (1, 'infinity', '-infinity'), (2, '1850-03-04', 'infinity'), (3, '2024-02-29', '1969-12-31 23:59:59.5'), (4, NULL, '2030-01-01 05:00:00.000001');
SELECT i, max(year(d + 400)), max(strftime(d, '%Y-%m')), max(d::TIMESTAMP)::VARCHAR, max(hour(ts)), max(epoch(ts)), max(ts + INTERVAL 1 DAY)::VARCHAR, bool_or(isinf(d)) FROM open_ended GROUP BY i;
-- fails
SELECT max(ts::TIME) FROM open_ended;
INSERT INTO open_ended VALUES (5, '9999-12-31', NULL);
SELECT max(year(d)) FROM open_ended;
-- duckdb: a far date that an infinity hides from a table of days
SELECT max(week(d)) FROM open_ended;

-- Arrow holds no interval of 2,562,047 hours, whether it is computed or written.
-- duckdb: too long an interval
SELECT max(to_hours(i * 1000000))::VARCHAR FROM t;
-- duckdb: too long an interval
SELECT count(*) FROM t WHERE a < to_hours(9000000);
-- fixed: one more row makes too long an interval
SELECT max(to_hours(i * 1000000))::VARCHAR FROM t WHERE i < 3;
