-- The operands come from two tables, so no derived column can stand in for a kernel.
SET TimeZone = 'America/New_York';
CREATE TABLE loans AS
SELECT i AS id, i % 600 AS plan, CASE WHEN i % 13 > 0 THEN DATE '1899-12-25' + (i * 31)::INTEGER END AS day,
  day + to_microseconds((hash(i) % 86400000000)::BIGINT) AS ts, ts::TIMESTAMPTZ AS instant
FROM range(2500) r(i);
INSERT INTO loans SELECT 9000 + i, i, d, d + INTERVAL 23 HOUR, NULL
FROM range(600) r(i), (VALUES (DATE '2024-01-31'), (DATE '2000-02-29'), (DATE '0001-03-31')) v(d);
CREATE TABLE plans AS
SELECT i AS plan, CASE WHEN i % 17 > 0 THEN i - 300 END::SMALLINT AS n, (hash(i) % 2000000001)::BIGINT - 1000000000 AS many,
  CASE WHEN i = 5 THEN TIME '24:00' WHEN i % 7 > 0 THEN TIME '00:00' + to_microseconds(i * 143000007) END AS time,
  TIMESTAMP '1990-01-01' + to_microseconds(many * 1000003) AS since, to_months(n) + to_days(n // 3) + to_seconds(many / 999) AS stored
FROM range(600) r(i);
CREATE VIEW both_tables AS FROM loans JOIN plans USING (plan);

SELECT id, day, max(day + INTERVAL (n) MONTH), max(ts - INTERVAL (n) YEAR), max(ts + to_quarters(n)) FROM both_tables GROUP BY ALL;
SELECT id, day, max(ts + INTERVAL (n * 2) DAY), max(day - to_weeks(n)), max(INTERVAL (n) HOUR + ts) FROM both_tables GROUP BY ALL;
SELECT id, day, max(ts + INTERVAL (many) SECOND), max(ts - to_milliseconds(many)), max(day + to_minutes(many)) FROM both_tables GROUP BY ALL;
SELECT id, day, max(ts - n * INTERVAL '1 month -2 days 3 hours'), max(ts + INTERVAL 15 MINUTE * n) FROM both_tables GROUP BY ALL;
SELECT id, day, max(instant + INTERVAL (n) HOUR), max(instant - many * INTERVAL 1 SECOND) FROM both_tables GROUP BY ALL;
SELECT year(ts + INTERVAL (n) MONTH) AS due, count(*) FROM both_tables WHERE ts + INTERVAL (n + 3) DAY > since GROUP BY due;
-- duckdb: a zone's days differ in length
SELECT max(instant + INTERVAL (n) DAY) FROM both_tables;
-- duckdb: the fraction of a second counts
SELECT max(ts + to_seconds(many / 7)) FROM both_tables;
-- duckdb: a stored interval is not a count of one unit
SELECT max(ts + stored) FROM both_tables;

-- Within one table, a derived column serves what kernels do not.
-- fixed: each constant makes another derived column
SELECT max(since + stored), max(TIMESTAMP '1970-01-01' + to_milliseconds(many * 1000)), max(since + n * 1.5 * INTERVAL 1 DAY) FROM plans;
-- fixed: each constant makes another derived column
SELECT year(since + INTERVAL (floor(n / 7)::INTEGER) DAY) AS due, count(*) FROM plans GROUP BY due;

SELECT id, day, max(day + time), max(time + day), max(DATE '2024-02-28' + time) FROM both_tables GROUP BY ALL;

SELECT extract(day FROM ts - since), hour(ts - since), minute(ts - since), second(ts - since), count(*) FROM both_tables GROUP BY ALL;
SELECT year(stored), month(stored), day(stored), hour(stored), minute(stored), second(stored), count(*) FROM plans GROUP BY ALL;
SELECT avg(extract(day FROM last - first)) FROM (SELECT min(ts) AS first, max(ts) AS last FROM loans GROUP BY plan);

-- duckdb: the zone's offset changes between the two instants
SELECT max(instant - since::TIMESTAMPTZ) FROM both_tables;
SET TimeZone = 'UTC';
SELECT id, day, max(instant - since::TIMESTAMPTZ)::VARCHAR, max(ts::TIMESTAMPTZ - to_timestamp(n))::VARCHAR FROM both_tables GROUP BY ALL;
SELECT count(*) FROM loans WHERE now() - instant > INTERVAL 9000 DAY AND year(day) < 2000;
SET TimeZone = 'Etc/GMT-9';
SELECT plan, median(gap)::VARCHAR FROM (SELECT plan, instant - lag(instant) OVER (PARTITION BY plan ORDER BY id, day) AS gap FROM loans) GROUP BY plan;
