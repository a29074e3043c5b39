-- Unique dense keys, unique sparse keys, duplicates, composite keys and strings with different dictionaries.
CREATE TABLE f AS SELECT nullif(i * 7 % 3000, 5) AS k, k * 1000000007 AS sparse, i % 4 AS part, 'n' || i % 90 AS name, i AS v FROM range(70000) r(i);
CREATE TABLE d AS SELECT i + 500 AS k, k * 1000000007 AS sparse, i % 4 AS part, 'n' || (i % 70 + 40) AS name, nullif(i % 9, 0) AS w, 'label ' || i AS label FROM range(4000) r(i);
SELECT w, count(*), sum(v) FROM f JOIN d USING (k) GROUP BY w;
SELECT w, count(*), sum(v) FROM f JOIN d USING (sparse) WHERE d.part < 3 GROUP BY w;
SELECT w, count(*), sum(v * w) FROM f JOIN d USING (k, part) GROUP BY w;
SELECT name, count(*), sum(v + w) FROM f JOIN d USING (name) WHERE v < 5000 GROUP BY name;
SELECT d.k, label, w, sum(v) AS s FROM f JOIN d ON f.k = d.k GROUP BY ALL ORDER BY s DESC, d.k LIMIT 5;
SELECT count(*), sum(v) FROM f JOIN d ON f.k + 1 = d.k::INTEGER AND f.part < d.w;
SELECT count(*), sum(v) FROM f, d, d AS e WHERE f.k = d.k AND d.w + 500 = e.k AND (f.part = 1 AND e.part = 2 OR f.part = 2 AND e.part = 3);
