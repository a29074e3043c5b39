-- Partitions that are larger than a block, of one row, and all NULL; keys full of ties.
CREATE TABLE trade AS SELECT i AS id, CASE WHEN i % 97 > 0 THEN ['ore', 'tin', 'zinc'][i % 3 + 1] END AS metal, CASE WHEN i = 7 THEN 9 ELSE i // 2600 END AS desk, CASE WHEN i % 11 > 0 THEN DATE '2023-01-01' + (hash(i) % 300)::INTEGER END AS day, CASE WHEN i % 5 > 0 AND i < 2600 THEN (hash(i + 1) % 2001)::INTEGER - 1000 END AS lots, ((hash(i + 2) % 90000) / 100)::DECIMAL(18, 2) * 100000000000 AS amount, CASE WHEN i % 7 > 0 THEN 1e6 + hash(i + 3) % 1000 / 7 END AS price, md5(i::VARCHAR) AS ticket FROM range(3000) r(i);
SELECT id, rank() OVER w, dense_rank() OVER w, percent_rank() OVER w, cume_dist() OVER w, sum(lots) OVER w, min(metal) OVER w, ntile(7) OVER v, row_number() OVER v, lag(ticket, 2, 'none') OVER v, nth_value(lots, 3 IGNORE NULLS) OVER v FROM trade WINDOW w AS (PARTITION BY desk ORDER BY day DESC), v AS (PARTITION BY desk ORDER BY day DESC, id) ORDER BY id;
SELECT id, count(lots) OVER w, sum(amount) OVER w, avg(price) FILTER (lots > 0) OVER w, max(price) OVER w, stddev(price) OVER w, last_value(lots IGNORE NULLS) OVER w FROM trade WHERE id % 10 <> 3 WINDOW w AS (PARTITION BY desk ORDER BY id ROWS BETWEEN 400 PRECEDING AND 2 PRECEDING) ORDER BY id;
SELECT id, count(*) OVER (w RANGE BETWEEN 3 PRECEDING AND 20 FOLLOWING), 10 + corr(price, id) OVER w, avg(lots) OVER (w GROUPS BETWEEN 1 FOLLOWING AND 2 FOLLOWING) FROM trade WINDOW w AS (PARTITION BY metal ORDER BY day DESC NULLS FIRST) ORDER BY id;
-- A small term beside a huge one that has left the frame.
SELECT id, sum(CASE WHEN id = 5 THEN 1e30 ELSE price END) OVER (ORDER BY id ROWS 3 PRECEDING) FROM trade ORDER BY id;
-- Whole partitions take no sort.
SELECT metal, count(*), sum(share) FROM (SELECT metal, (price - avg(price) OVER w) / stddev(price) OVER w AS z, lots / count(*) OVER () AS share FROM trade WINDOW w AS (PARTITION BY metal)) WHERE z > 1 GROUP BY metal ORDER BY metal;
-- The second window finds the rows sorted.
WITH gaps AS (SELECT id, metal, day, coalesce(day - lag(day) OVER (PARTITION BY metal ORDER BY day, id) > 1, true)::INTEGER AS starts FROM trade), visits AS (SELECT metal, sum(starts) OVER (PARTITION BY metal ORDER BY day, id) AS visit FROM gaps) SELECT metal, visit, count(*) FROM visits GROUP BY ALL ORDER BY ALL;
-- fails
SELECT id, count(*) OVER (ORDER BY id ROWS lots PRECEDING) FROM trade;
-- duckdb: the answer is the order in which DuckDB reads
SELECT sum(id * place) FROM (SELECT id, row_number() OVER () AS place FROM trade);
-- duckdb: a frame with EXCLUDE
SELECT max(others) FROM (SELECT sum(lots) OVER (ORDER BY id ROWS 2 PRECEDING EXCLUDE CURRENT ROW) AS others FROM trade);
