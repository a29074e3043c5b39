-- Results are compared as text, so that the last bit counts.
CREATE TABLE wide AS
SELECT i, (hash(i)::HUGEINT * (hash(i, 1) >> 2) >> (i % 120)) * (1 - 2 * (i % 2)) AS h, ((hash(i, 2) % 1000000000000000000) >> (i % 60))::BIGINT AS n
FROM range(600) r(i) UNION ALL VALUES (600, 1152921573326323713, 16777217), (601, 1005983709766399099733, 9007199254740993), (602, 1, 0);
CREATE TABLE decimals AS
SELECT i, h, h::DECIMAL(38, 0) * 0.0000000001 AS long, h::DECIMAL(38, 0) * 0.000000000000000000000000000001 AS tiny, (n::DECIMAL(38, 0) * 0.000000000001)::DECIMAL(18, 12) AS short FROM wide;
-- An exact number becomes the nearest float.
SELECT i, max(h::DOUBLE)::VARCHAR, max(h::FLOAT)::VARCHAR, max(long::DOUBLE)::VARCHAR, max(long::FLOAT)::VARCHAR, max(tiny::DOUBLE)::VARCHAR, max(tiny::FLOAT)::VARCHAR, max(short::DOUBLE)::VARCHAR, max(short::FLOAT)::VARCHAR FROM decimals GROUP BY i;

-- 43.165 is held as a little less, though a hundred times it is held as 4316.5.
CREATE TABLE halves AS SELECT i, (i * 10 - 49995) / 1000 AS d FROM range(0, 10000, 7) r(i) UNION ALL VALUES (-1, 'nan'::DOUBLE), (-2, '-inf'::DOUBLE), (-3, 43.165), (-4, 0.125);
SELECT i, max(round(d, 2))::VARCHAR, max(round(d, -1))::VARCHAR, max(round(d::FLOAT, 2))::VARCHAR, max(round(d::FLOAT, -1))::VARCHAR, max(try_cast(d AS DECIMAL(9, 2))), max(try_cast(d::FLOAT AS DECIMAL(9, 2))), max(try_cast(d * 1e20 AS DECIMAL(38, 4))), max(try_cast(d * 1e20 AS HUGEINT)) FROM halves GROUP BY i;

CREATE TABLE limits AS FROM (VALUES ((-2147483648)::INTEGER, -1), (2147483647, 1000)) v(x, y);
SELECT sum(x % y) FROM limits;
-- fails
SELECT sum(x // y) FROM limits;

-- A constant has no variance whatever its mean rounds to, and no line passes through an infinity.
CREATE TABLE lines AS
SELECT 0 AS g, 0.1::DOUBLE AS x, sqrt(i) AS y FROM range(300000) r(i)
UNION ALL VALUES (1, 1, 'inf'::DOUBLE), (1, 2, 2), (2, 1e200, 1), (2, -1e200, 2), (3, 1e-200, 1), (3, 2e-200, 2);
SELECT g, regr_intercept(y, x), regr_slope(y, x), isnan(corr(y, x)), var_pop(x) = 0 FROM lines GROUP BY g;
