-- Dates, times and every kind of timestamp keep their type and precision, before 1970 too.
SET TimeZone = 'UTC';
CREATE TABLE t (g INTEGER, d DATE, tm TIME, s TIMESTAMP_S, ms TIMESTAMP_MS, us TIMESTAMP, ns TIMESTAMP_NS, tz TIMESTAMPTZ);
INSERT INTO t VALUES
    (1, '0001-01-01', '00:00:00', '1900-01-01 00:00:01', '1969-12-31 23:59:59.999', '1600-02-29 12:00:00.000001', '1969-12-31 23:59:59.999999999', '1950-06-01 00:00:00+02'),
    (1, '9999-12-31', '23:59:59.999999', '2100-01-01 00:00:00', '2024-02-29 00:00:00.001', '2400-02-29 00:00:00', '2200-01-01 00:00:00.000000001', '2024-11-03 01:30:00-05'),
    (2, '1970-01-01', '12:00:00', '1970-01-01 00:00:00', '1970-01-01 00:00:00', '1970-01-01 00:00:00', '1970-01-01 00:00:00', '1970-01-01 00:00:00+00'),
    (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
SELECT g, min(COLUMNS(* EXCLUDE g)), max(COLUMNS(* EXCLUDE g)), count(ns) FROM t GROUP BY g;
SELECT d, tm, s, ms, us, ns, tz, sum(g) FROM t GROUP BY ALL;
SELECT count(*) FILTER (WHERE tm > TIME '11:00:00'), count(*) FILTER (WHERE ms < TIMESTAMP '1970-01-01'), count(*) FILTER (WHERE us >= d), count(*) FILTER (WHERE s = us), max(d - DATE '2000-01-01'), min(d + g) FROM t;
