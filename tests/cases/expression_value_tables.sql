-- Any deterministic function of a column with few values is looked up, and a value that raises matters only if a row reaches it.
CREATE TABLE t AS SELECT DATE '2023-12-20' + (i % 90)::INTEGER AS d, ['12', '7', 'x9', 'Été', NULL][i % 5 + 1] AS s, (i % 200)::INTEGER AS n FROM range(3000) r(i);
SELECT strftime(d, '%Y-%m') AS month, dayname(d) AS weekday, upper(s) AS shout, sum(bit_count(n)), max(last_day(d)), min(md5(s)) FROM t GROUP BY ALL;
SELECT count(*) FILTER (WHERE regexp_matches(s, '^[0-9]+$')), sum(TRY_CAST(s AS INTEGER)), sum(levenshtein(s, '17')), count(concat(s, '!')), count(s || '!'), sum(gcd(n, 12)) FROM t;
SELECT sum(s::INTEGER) FROM t WHERE n % 5 < 2;
-- fails
SELECT sum(s::INTEGER) FROM t WHERE n % 5 < 3;

-- Few numbers of this range are dates, and a table of them all would take seconds. A derived column takes the rows alone.
CREATE TABLE keyed AS SELECT strftime(DATE '2015-01-01' + i::INTEGER, '%Y%m%d')::INTEGER AS day_key, i % 7 AS n FROM range(3000) r(i);
SELECT year(strptime(day_key::VARCHAR, '%Y%m%d')), count(*) FROM keyed GROUP BY 1;
-- duckdb: no column can be derived from two tables, and most entries of a value table would fail
-- fixed: other constants make other dates
SELECT max(make_date(day_key // 10000 + late, day_key // 100 % 100, day_key % 100)) FROM keyed JOIN (VALUES (0, 0), (1, 0)) v(n, late) USING (n);
