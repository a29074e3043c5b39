-- Nineteen digits are the fewest that DuckDB holds in 128 bits.
CREATE TABLE t AS SELECT i AS id, i % 3 AS k, ((i * 7919 % 101 - 60) * 1.25)::DECIMAL(19, 2) AS v FROM range(300) r(i);
SELECT id, v, row_number() OVER (PARTITION BY k ORDER BY v, id) AS place FROM t QUALIFY place <= 2;
-- zonemap
SELECT min(v), max(v), sum(v) FROM t;
