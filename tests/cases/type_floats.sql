-- FLOAT arithmetic stays in 32 bits until it is summed, and both widths group by value.
CREATE TABLE t AS SELECT i % 3 AS g, CASE WHEN i % 11 > 0 THEN (i % 37 / 7)::FLOAT END AS f, i % 41 / 3 - 5 AS d FROM range(5000) r(i);
SELECT g, sum(f), avg(f), min(f), max(f), sum(f * f), max(f / 3::FLOAT), sum(f + d), min(d::FLOAT), sum(d % 2), count(*) FILTER (WHERE f = (1 / 7)::FLOAT) FROM t GROUP BY g;
SELECT f, d, count(*) FROM t GROUP BY f, d;
