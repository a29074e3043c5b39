-- DuckDB still scans a table for these, beside the accelerated part.
SELECT id, (SELECT max(b) FROM u WHERE u.a = t.a), a IN (SELECT max(a) FROM u GROUP BY b) FROM t;
SELECT id, (SELECT label FROM v WHERE v.id = t.a), (SELECT sum(a) FROM u) FROM t;
SELECT label, n FROM v FULL JOIN (SELECT a, count(*) n FROM t GROUP BY a) g ON g.a = v.id + 2;
SELECT first(s), (SELECT count(*) FROM u) FROM t;
SELECT l, j, n, word FROM odd JOIN (SELECT a, count(*) n FROM t GROUP BY a) USING (a) ORDER BY word, j;
SELECT sum(b) FROM u UNION ALL SELECT kurtosis(a) FROM t;
SELECT id, (SELECT n FROM (SELECT a, s, count(*) n FROM t WHERE s = 'x' GROUP BY ALL) g WHERE g.a = v.id) FROM v;
