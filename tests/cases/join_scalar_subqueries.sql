-- A scalar subquery gives NULL, or a count of zero, where nothing matches, and raises where several rows do.
CREATE TABLE l AS SELECT nullif(i % 30, 7) AS k, i AS v FROM range(600) r(i);
CREATE TABLE r AS SELECT i % 20 AS k, i AS w FROM range(50) r(i);
SELECT count(*), sum(v) FROM l WHERE v > (SELECT 10 * avg(w) FROM r WHERE r.k = l.k);
SELECT (SELECT count(*) FROM r WHERE r.k = l.k) AS matches, sum(v) FROM l GROUP BY matches;
SELECT sum(v + (SELECT w FROM r WHERE r.w = l.k * 2)) FROM l;
-- fails
SELECT sum(v + (SELECT w FROM r WHERE r.k = l.k)) FROM l;
SELECT k, sum(v * s) FROM l JOIN (SELECT k, sum(w) AS s FROM r GROUP BY k) USING (k) GROUP BY k;
UPDATE r SET w = w + 1 WHERE k < 5;
SELECT k, sum(v * s) FROM l JOIN (SELECT k, sum(w) AS s FROM r GROUP BY k) USING (k) GROUP BY k;
