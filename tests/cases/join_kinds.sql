-- Every kind of join, with duplicates and NULL keys on both sides and a condition beside the equality.
CREATE TABLE l AS SELECT nullif(i % 60, 7) AS k, i AS v FROM range(900) r(i);
CREATE TABLE r AS SELECT nullif(i % 50 + 30, 44) AS k, i * 5 AS w FROM range(120) r(i);
SELECT l.k, count(*), count(w), sum(w) FROM l LEFT JOIN r ON l.k = r.k AND v < w GROUP BY l.k;
SELECT r.k, count(*), count(v), sum(v) FROM l RIGHT JOIN r ON l.k = r.k AND v < w GROUP BY r.k;
SELECT l.k IS NULL, r.k IS NULL, count(*), sum(v), sum(w) FROM l FULL JOIN r ON l.k = r.k AND v < w GROUP BY ALL;
SELECT count(*), sum(v) FROM l WHERE EXISTS (SELECT 1 FROM r WHERE r.k = l.k AND w > v);
SELECT count(*), sum(v) FROM l WHERE NOT EXISTS (SELECT 1 FROM r WHERE r.k = l.k AND w > v);
SELECT k IN (SELECT k FROM r) AS found, k IN (SELECT k FROM r WHERE k > 50) AS found_high, count(*) FROM l GROUP BY ALL;
SELECT count(*), sum(v) FROM l WHERE k NOT IN (SELECT k FROM r);
SELECT count(*), sum(v) FROM l WHERE k NOT IN (SELECT k FROM r WHERE k IS NOT NULL);
