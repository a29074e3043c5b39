-- Logarithms, powers and trigonometry under roundings, comparisons and keys. Many of the values are round numbers.
CREATE TABLE t AS SELECT i % 3 AS g, CASE i % 7 WHEN 0 THEN 10.0 ** (i % 9 - 3) WHEN 1 THEN 2.0 ** (i % 20) WHEN 2 THEN nullif(i % 100, 9) ELSE hash(i) % 10000000 / 97 END AS x, 25 + hash(i + 1) % 30000000 / 1e6 AS lat, -120 + hash(i + 2) % 140000000 / 1e6 AS lon FROM range(3000) r(i);
-- fixed: other bases put other round numbers on borders
SELECT pow(10, floor(log10(x))) AS bucket, floor(ln(x) / ln(2)) AS bits, count_if(pow(x, 2) >= 25), max(floor(log(2, x))), sum(ln(x + 1)::INTEGER), max(round(least(ln(x), 3), 2)), count_if(g * ln(x + 1) > 0) FROM t GROUP BY ALL;
SELECT floor((1 - ln(tan(radians(lat)) + 1 / cos(radians(lat))) / pi()) / 2 * 64)::INTEGER AS tile, count(*) FROM t WHERE 12742 * asin(sqrt(pow(sin(radians(lat - 40.7) / 2), 2) + cos(radians(40.7)) * cos(radians(lat)) * pow(sin(radians(lon + 74) / 2), 2))) < 2500 GROUP BY tile;
SELECT floor(lat) AS y, round(lon / 100, 1) AS band, ceil(x / 5000) * 5000 AS size, count(*) FROM t GROUP BY ALL;
-- duckdb: each row lies on the border
-- webgpu: DuckDB derives the column
SELECT count(*) FROM t WHERE exp(ln(lat)) >= lat;
-- duckdb: an unrounded key
-- webgpu: DuckDB derives the column
SELECT count(DISTINCT sin(lat)) FROM t;
