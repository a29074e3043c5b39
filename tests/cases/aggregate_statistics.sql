-- Variance, covariance and regression skip a row where either side is NULL, under a large offset, with few groups and many.
CREATE TABLE t AS SELECT i % 3 AS few, i // 4 * 1000003 AS many, CASE WHEN i % 13 > 0 THEN 1e4 + i * i % 101 END AS x, CASE WHEN i % 17 > 0 THEN 3 * (i * i % 101) + i % 7 END AS y FROM range(6000) r(i);
INSERT INTO t VALUES (7, -1, 5, 5), (8, -2, NULL, 1), (9, -3, 2, 1), (9, -3, 2, 4);
SELECT few, var_samp(x), var_pop(x), stddev_samp(y), stddev_pop(y), covar_samp(y, x), covar_pop(y, x), corr(y, x), regr_count(y, x), regr_avgx(y, x), regr_avgy(y, x), regr_sxx(y, x), regr_syy(y, x), regr_sxy(y, x), regr_slope(y, x), regr_intercept(y, x), regr_r2(y, x) FROM t GROUP BY few;
SELECT many, stddev(x), var_pop(y), regr_count(y, x) FROM t GROUP BY many;
SELECT corr(y, x), stddev(x) FILTER (WHERE few = 1), regr_slope(y, x) FILTER (WHERE few > 100) FROM t;
