-- Integer and decimal arithmetic, and the casts between numbers, with negative values and NULLs.
CREATE TABLE t AS SELECT i % 4 AS g, (i * 37 % 201 - 100)::INTEGER AS a, nullif(i % 15 - 7, 0)::SMALLINT AS b, ((i * 7919 % 20001 - 10000) * 0.01)::DECIMAL(9,2) AS d FROM range(3000) r(i);
SELECT g, sum(a + b), sum(a - b), sum(a * b), sum(a // b), sum(a % b), max(a / b), sum(-a), sum(abs(a - b)), sum(sign(a * b)), sum(a & b), sum(a | b), sum(xor(a, b)) FROM t GROUP BY g;
SELECT g, sum(d + a), sum(d - 0.005), sum(d * d), max(d / b), sum(d % b), sum(-d), sum(abs(d + b)), sum(round(d * b, 1)), sum(floor(d + a)), sum(ceil(d * b)) FROM t GROUP BY g;
SELECT g, sum((d + b)::INTEGER), sum((d * b)::DECIMAL(9,1)), max((d + a)::DOUBLE), sum((a + b)::DECIMAL(12,3)), max((a * b)::FLOAT), sum((a > b)::INTEGER), count_if((a + b)::BOOLEAN), sum(TRY_CAST(a * b AS TINYINT)), sum((a / b)::DECIMAL(9,2)) FROM t GROUP BY g;
-- fails
SELECT sum((a * b)::TINYINT) FROM t;
SELECT g, sum(a >> b), sum(a >> (b * 9)), sum((a * 92233720368547758) >> abs(b * 9)), sum(abs(a) << abs(b)), bit_xor(1::UBIGINT << (a & 63)::UBIGINT), sum(bit_count(a * b)), sum(bit_count(a::BIGINT + b)), max(0 << abs(a * b)) FROM t GROUP BY g;
-- fails
SELECT sum(abs(a) << (abs(b) + 18)) FROM t;
-- fails
SELECT sum(abs(a) << b) FROM t;
