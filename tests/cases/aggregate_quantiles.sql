-- Quantiles of groups of every size, of several columns at once, beside plain aggregates.
CREATE TABLE t AS SELECT floor(sqrt(i))::INTEGER AS g, CASE WHEN i % 9 > 0 THEN (i * 7919 % 10007 - 5000) / 8 END AS x, i * 104729 % 1000003 AS n, DATE '2020-01-01' + (i * 31 % 997)::INTEGER AS d FROM range(20000) r(i);
SELECT g, median(x), quantile_cont(x, [0.1, 0.9]), quantile_disc(n, 0.33), quantile_disc(d, 0.5), sum(n), count(*) FROM t GROUP BY g;
SELECT median(x), quantile_cont(n, 0.999) FILTER (WHERE x > 0), percentile_disc(0.25) WITHIN GROUP (ORDER BY n DESC) FROM t;
