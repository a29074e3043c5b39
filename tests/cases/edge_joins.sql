-- The keys 0, 2 and NULL fill three slots and span three values, yet a key is not its slot's number.
CREATE TABLE sparse AS FROM (VALUES (0, 1), (2, 10), (NULL, 100)) v(k, x);
CREATE TABLE facts AS SELECT (i % 4)::INTEGER AS k FROM range(100) r(i);
SELECT k, sum(total) FROM facts LEFT JOIN (SELECT k, sum(x) AS total FROM sparse GROUP BY k) USING (k) GROUP BY k;
