-- ORDER BY with LIMIT needs no aggregate, and may stand in a subquery.
CREATE TABLE t AS SELECT i AS id, CASE WHEN i % 11 > 0 THEN (hash(i) % 1000)::INT END AS v, 'x' || hash(i) AS txt FROM range(5000) r(i);
SELECT id, upper(txt), v * 2 AS twice FROM t WHERE id > 7 ORDER BY twice DESC NULLS FIRST, id LIMIT 5 OFFSET 2;
SELECT sum(v), min(txt) FROM (FROM t ORDER BY v DESC, id LIMIT 20 OFFSET 3);
SELECT v, max(id) - min(id), sum(id) / count(*) FROM t GROUP BY v;
UNPIVOT (SELECT v % 3 AS k, count(*) AS a, sum(v) AS b FROM t GROUP BY 1) ON a, b INTO NAME measure VALUE n;
SELECT id FROM t ORDER BY sin(radians(v)) * cos(id / 7), id LIMIT 5;
