-- ASOF and range joins search a sorted build side: NULL keys and ends, text keys, overlapping intervals, and no rows.
CREATE TABLE t AS SELECT i AS id, (hash(i) % 7)::INT AS k, CASE WHEN i % 11 > 0 THEN (hash(i + 1) % 1000)::INT END AS v, 'x' || hash(i % 400) || i AS txt, i / 7 AS f FROM range(3000) r(i);
CREATE TABLE u AS SELECT i AS id, (i % 5)::INT AS k, CASE WHEN i % 13 > 0 THEN (i * 3)::INT END AS w, CASE WHEN i % 17 > 0 THEN (i * 3 + CASE WHEN i = 40 THEN 300 ELSE i % 7 END)::INT END AS hi, 'x' || hash(i) || i AS txt, i * 0.125::DOUBLE AS f FROM range(300) r(i);
SELECT count(*), count(w), sum(u.id) FROM t ASOF LEFT JOIN (FROM u WHERE id % 3 > 0) u ON t.k = u.k AND t.v < u.w;
SELECT count(*), sum(u.id) FROM t ASOF JOIN u ON t.txt = u.txt AND u.f <= t.f;
SELECT count(*), count(u.id), sum(u.id) FROM t LEFT JOIN u ON u.k = t.k AND u.w > t.v - 50 AND u.w <= t.v;
SELECT count(*), sum(u.id), sum(t.id) FROM t JOIN u ON t.v BETWEEN u.w AND u.hi;
-- duckdb: a FULL join keeps the right rows too
SELECT count(*) FROM t ASOF FULL JOIN u ON t.k = u.k AND t.v >= u.w;
DELETE FROM u;
SELECT count(*), count(w), sum(u.id) FROM t ASOF LEFT JOIN (FROM u WHERE id % 3 > 0) u ON t.k = u.k AND t.v < u.w;
