-- Math functions of a column with too many values for a table, and the errors outside their domains.
CREATE TABLE t AS SELECT i % 3 AS g, (i + 1) / 97 AS x, sin(i) AS y FROM range(4000) r(i);
SELECT g, sum(sqrt(x)), sum(cbrt(x)), sum(ln(x)), sum(log10(x)), sum(log2(x)), sum(exp(y)), sum(pow(x, y)), sum(sin(x)), sum(cos(x)), sum(atan(x)), sum(atan2(y, x)) FROM t GROUP BY g;
SELECT g, sum(round(x)), sum(round(x, 2)), sum(floor(x * y)), sum(ceil(x * y)), sum(trunc(x * y)), sum(abs(y)), sum(sign(y)), sum(least(x, y)), count_if(isnan(y)), count_if(isfinite(x / y)) FROM t GROUP BY g;
-- fails
SELECT sum(x::TINYINT * 100::TINYINT) FROM t;
