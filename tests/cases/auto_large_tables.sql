-- Tables large enough to be worth it are loaded and served without being asked, and again after each kind of write.
SET threads = 2;
CREATE TABLE t AS SELECT i::INTEGER AS id, (hash(i) % 9)::INTEGER AS k, nullif(hash(i, 1) % 1000, 7)::INTEGER AS v FROM range(2000000) r(i);
-- auto
SELECT k, count(*), sum(v), min(v), max(v), avg(v), max(id) FROM t WHERE v > 100 GROUP BY k ORDER BY k;
-- auto
-- zonemap
SELECT count(*), count(v), sum(v), min(v), max(v), avg(k) FROM t WHERE id < 1900000;
INSERT INTO t VALUES (-1, 3, 999), (-2, 4, NULL);
-- auto
SELECT k, count(*), sum(v), min(v), max(v), avg(v), max(id) FROM t WHERE v > 100 GROUP BY k ORDER BY k;
UPDATE t SET v = 500 WHERE id < 10;
-- auto
-- zonemap
SELECT count(*), count(v), sum(v), min(v), max(v), avg(k) FROM t WHERE id < 1900000;
