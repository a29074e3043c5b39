-- DuckDB rounds the mean of timestamps by its sign, lets an infinity decide it, and averages an interval's parts apart.
CREATE TABLE t AS SELECT i % 40 AS g, CASE WHEN g > 0 AND i % 7 > 0 THEN (i * 7919 % 3001)::INTEGER - 1500 END AS v, CASE WHEN i IN (1, 2) THEN 'infinity' WHEN i IN (42, 43) THEN '-infinity' ELSE make_timestamp(v * 1234567891011 + i) END AS seen, DATE '1970-01-01' + v AS born, TIME '12:00:00' + to_microseconds(v * 777) AS clock, to_months(v % 7) + to_days(v % 45) + to_microseconds(v * 99991) AS span FROM range(1000) r(i);
SELECT g, avg(seen)::VARCHAR, avg(born), avg(clock), avg(span)::VARCHAR, avg(span) FILTER (v > 1400)::VARCHAR FROM t GROUP BY g;
CREATE TABLE long AS SELECT to_days(2000000000) AS span FROM range(2);
-- fails
SELECT avg(span) FROM long;
