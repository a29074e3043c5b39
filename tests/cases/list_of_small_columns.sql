-- A list that is made of columns with few values is tabulated, as a key or in a subquery.
CREATE TABLE t AS SELECT i, i % 6 AS g, nullif(i % 5, 0) AS h, 'name' || i % 7 AS name FROM range(300) r(i);
SELECT pair, parts[2], count(*) FROM (SELECT [g, h] AS pair, string_split(name, 'm') AS parts FROM t) GROUP BY ALL;
SELECT len(pair), count(*) FROM t LEFT JOIN (SELECT i, [g, h] AS pair FROM t WHERE g > 2) USING (i) GROUP BY ALL;
