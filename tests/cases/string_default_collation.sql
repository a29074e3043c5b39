-- Under a default collation, a column's or an expression's own collation still wins.
SET default_collation = 'nocase';
CREATE TABLE t AS SELECT ['a', 'A', 'b', 'B'][i % 4 + 1] AS s, i AS v FROM range(8) r(i);
CREATE TABLE exact (s VARCHAR COLLATE "binary");
INSERT INTO exact SELECT s FROM t;
SELECT sum(v) FROM t WHERE s = 'a';
-- duckdb: two collations
SELECT s, count(*) + 1 FROM exact GROUP BY s ORDER BY s LIMIT 2;
-- duckdb: two collations
SELECT s, rank() OVER (ORDER BY s) FROM exact GROUP BY s;
-- duckdb: two collations
SELECT count(*) FROM exact WHERE (s = 'a')::VARCHAR || s LIKE 't%';
-- duckdb: two collations
SELECT count(*) FROM t WHERE (s COLLATE C = 'a')::VARCHAR || s LIKE 't%';
-- duckdb: two collations
SELECT count(*) FROM t WHERE (s = 'a' COLLATE C)::VARCHAR || s LIKE 't%';
