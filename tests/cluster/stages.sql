-- Each query runs on three workers: as its estimates have it, and as if its tables were large.
CREATE TABLE t AS
SELECT i, i // 4 AS run, (hash(i) % 7)::INTEGER - 3 AS g, nullif(hash(i, 1) % 900, 5)::BIGINT AS k,
  CASE WHEN i % 11 > 0 THEN (hash(i, 2) % 100000)::INTEGER * 0.01 - 300 END::DECIMAL(9, 2) AS price,
  (hash(i, 3) % 1000)::INTEGER / 7 - 50 AS x, 1e5 + i % 13 AS far, 0.1::DOUBLE AS same, (i % 200)::SMALLINT AS short,
  ['a', 'B', 'naïve', NULL, ''][(hash(i, 4) % 5)::INTEGER + 1] AS s, 'row ' || i AS text, (i % 3 = 0) AS flag,
  ['low', 'high'][i % 2 + 1]::ENUM('low', 'high') AS level, md5((i % 5)::VARCHAR)::UUID AS id,
  TIMESTAMPTZ '2024-03-01 00:00:00+00' + INTERVAL (i) MINUTE AS at_, ['0', '-0', 'nan', '1.5'][i % 4 + 1]::DOUBLE AS odd,
  [INTERVAL 1 MONTH, INTERVAL 2 DAY][i % 2 + 1] AS span, 9223372036854775807 - i AS huge
FROM range(6000) r(i);
CREATE TABLE u AS SELECT (i * 2 - 3)::INTEGER AS k, i % 5 AS w, i::DOUBLE AS y FROM range(3000) r(i);
CREATE TABLE few AS SELECT (i - 3)::INTEGER AS g, 'group ' || i AS name FROM range(5) r(i);
-- Aggregates that merge. Averages are compared as text, so that the last bit counts.
SELECT count(*), count(k), sum(huge), sum(price), min(text), max(at_), bool_or(flag), bit_xor(i), count_if(flag) FROM t;
SELECT count(*), sum(price), avg(x), max(s), var_pop(x), first(i ORDER BY i) FROM t WHERE g + k > 5000;
SELECT k, avg(price)::VARCHAR, avg(huge)::VARCHAR, avg(short)::VARCHAR FROM t GROUP BY k;
SELECT g, sum(x), avg(x) FILTER (flag), arg_max(text, huge), arg_min_null(s, i), last(s ORDER BY k NULLS FIRST, i) FROM t GROUP BY g;
SELECT g, stddev(far), var_samp(same), corr(x, price), corr(x, same), regr_slope(price, x), regr_r2(same, x), covar_pop(x, i) FROM t GROUP BY g;
SELECT i % 4000, stddev(x), regr_intercept(x, i), sem(x) FILTER (flag) FROM t GROUP BY 1;
SELECT level, id, span, s, count(*), min(level), max(id) FROM t GROUP BY ALL;
SELECT odd + 0 AS o, count(*) FROM t WHERE odd <> 0 GROUP BY o;
SELECT g, flag, sum(price) FROM t GROUP BY ROLLUP (g, flag);
-- Those that do not.
SELECT count(DISTINCT k), count(DISTINCT odd), sum(DISTINCT price), approx_count_distinct(text), count(*) FROM t;
SELECT s, count(DISTINCT k) FILTER (g = 2 AND s = 'a'), count(DISTINCT (g, flag)), avg(DISTINCT short), max(x) FROM t GROUP BY s;
SELECT g, count(DISTINCT k - 450), count(DISTINCT short) FILTER (g = 2), count(DISTINCT (-short // 2)::TINYINT), count(DISTINCT run) FROM t GROUP BY g;
SELECT flag, count(DISTINCT run), count(DISTINCT i) FILTER (g > 0), sum(price) FROM t GROUP BY flag;
SELECT s, median(price), quantile_disc(k, 0.3), quantile_cont(x, 0.37)::VARCHAR, median(short) FILTER (s = 'a'), count(*) FROM t GROUP BY s;
SELECT quantile_disc(price, 1), quantile_disc(i, 0), quantile_disc(x, 0.1::DOUBLE), median(i), quantile_cont(k, 0.999) FROM t;
SELECT k, median(at_), quantile_cont(price, 0.2), avg(span), mode(g // 100) FROM t GROUP BY k;
SELECT g, list(DISTINCT s ORDER BY s), max(i, 3) FROM t GROUP BY g;
-- Results that shrink where they lie.
SELECT run, sum(price) AS total FROM t GROUP BY run HAVING total > 2000;
SELECT k, count(*) AS n FROM t GROUP BY k ORDER BY n DESC, k LIMIT 7 OFFSET 2;
SELECT i, text FROM t ORDER BY price DESC, i LIMIT 5;
SELECT g, i FROM t QUALIFY row_number() OVER (PARTITION BY g ORDER BY x, i) <= 2;
-- Joins.
SELECT name, w, count(*), sum(price) FROM t JOIN u USING (k) JOIN few USING (g) GROUP BY ALL;
SELECT w, count(*), count(t.i) FROM u LEFT JOIN t ON t.k = u.k AND t.flag GROUP BY w;
SELECT name, count(t.i) FROM few LEFT JOIN t ON t.g = few.g AND t.g <> 0 GROUP BY name;
SELECT count(*), count(t.i), count(u.k) FROM t FULL JOIN u ON t.k = u.k;
SELECT w, count(*) FROM u WHERE k NOT IN (SELECT g FROM t) AND EXISTS (FROM t WHERE t.k = u.k AND t.x > u.y) GROUP BY w;
SELECT count(*) FROM t a JOIN t b ON a.run = b.run AND a.i < b.i;
SELECT count(*), sum(u.y) FROM t ASOF JOIN u ON t.g = u.w AND t.k >= u.k;
SELECT count(*) FROM t WHERE x > (SELECT avg(x) FROM t) AND price < (SELECT avg(price) FROM t b WHERE b.k = t.k);
WITH totals AS (SELECT k, sum(abs(x)) AS total FROM t GROUP BY k) SELECT k FROM totals WHERE total = (SELECT max(total) FROM totals);
SELECT count(*), sum(n) FROM (SELECT k AS n FROM t UNION ALL SELECT g FROM few UNION ALL SELECT max(k) FROM u);
SELECT count(*) FROM (SELECT k FROM t EXCEPT SELECT k FROM u);
-- Windows.
SELECT i, sum(price) OVER (PARTITION BY k ORDER BY i), rank() OVER (PARTITION BY g ORDER BY short), lag(text) OVER (PARTITION BY k, g ORDER BY i) FROM t ORDER BY i;
SELECT max(gap), sum(n) FROM (SELECT i - lag(i) OVER (ORDER BY x, i) AS gap, count(*) OVER (PARTITION BY s) AS n FROM t);
-- Functions that DuckDB computes for the workers, under the caller's settings.
SET TimeZone = 'America/New_York';
SELECT hour(at_), count(*), max(regexp_extract(text, '(\d)\d$', 1)) FROM t GROUP BY 1;
SET integer_division = true;
SELECT short / 7, avg(i) FROM t GROUP BY 1;
