-- arg_min, arg_max, mode and any_value, where the data leaves them no choice.
CREATE TABLE t AS SELECT i % 6 AS g, i // 3 * 1000003 AS many, CASE WHEN g < 5 THEN i * 7919 % 3001 END AS rank, rank / 7 AS score, 'name' || i % 50 AS name, CASE WHEN i % 4 > 0 THEN i END AS v, CASE WHEN i % 5 < 2 THEN g * 3 ELSE 100 + i % 49 END AS common FROM range(3000) r(i);
SELECT g, arg_min(name, rank), arg_max(name, rank), arg_min(v, rank), arg_max(v, score), max_by(score, rank) FILTER (WHERE v > 100), min(name), max(name), any_value(g * 2), any_value(CASE WHEN v > 2000 THEN g END) FROM t GROUP BY g;
SELECT many, arg_max(name, rank), arg_min(v, score) FROM t GROUP BY many;
SELECT arg_max(name, rank), arg_min(v, rank) FILTER (WHERE g = 5) FROM t;
SELECT g, mode(common), count(*) FROM t GROUP BY g;
SELECT g, mode() WITHIN GROUP (ORDER BY name DESC), mode(v % 7 ORDER BY many, v) FROM t GROUP BY g;
SELECT g, first(v ORDER BY rank, v), string_agg(name, ',' ORDER BY name) FROM t GROUP BY g;
SELECT g, first(name ORDER BY score DESC NULLS FIRST, v, many), last(v ORDER BY name, many DESC, v), any_value(v ORDER BY many DESC, v), arg_min(v, g ORDER BY v DESC), arg_max_nulls_last(g, rank), sum(v ORDER BY name) FROM t GROUP BY g;
-- duckdb: its answer depends on the order of rows
SELECT g, first(v), list(DISTINCT name ORDER BY name) FROM t GROUP BY g;
