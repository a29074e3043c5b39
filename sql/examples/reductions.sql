-- Run on a connection from massively_duck.connect(), or on a plain one after massively_duck.load(connection).
CREATE TABLE sales AS
SELECT range AS id, ['north', 'south', 'east'][range % 3 + 1] AS region, (range % 1000 / 4)::DECIMAL(9, 2) AS amount
FROM range(300000);

-- One reduction of one column, with the type that DuckDB's own aggregate has.
SELECT md_sum('sales', 'amount') AS total, md_min('sales', 'id') AS first_id, md_count('sales', 'region') AS sales;

-- Count, sum, minimum, maximum and mean for each key.
FROM md_group_by('sales', 'region', 'amount') ORDER BY key;

-- Any query. Its rows compose with the rest of the statement.
SELECT region, total / sum(total) OVER () AS share
FROM md_query('SELECT region, sum(amount) AS total FROM sales WHERE id >= 1000 GROUP BY region')
ORDER BY region;
