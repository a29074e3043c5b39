-- A constant list is searched like an IN list, though its NULLs never make the result NULL. Other uses are tabulated.
CREATE TABLE t AS SELECT nullif(i % 5, 4) AS k, i * 1000003 * i AS sparse, (i % 8 / 4)::DECIMAL(4, 2) AS price, ['0.5', '-0.0', 'nan', NULL][i % 4 + 1]::DOUBLE AS f, ['ab', 'Cd', NULL][i % 3 + 1] AS s, DATE '2024-01-01' + (i % 9)::INTEGER AS d FROM range(3000) r(i);
SELECT count(*) FILTER (sparse IN [1000003, 4000012, 7]), count(*) FILTER (price IN [0.25, 1.125, 1]), count(*) FILTER (f IN [0.0, 'nan'::DOUBLE]), count(*) FILTER (d IN [DATE '2024-01-02', last_day(DATE '2023-12-05') + 3]) FROM t;
SELECT k IN [1, NULL] AS has, k NOT IN [2, NULL] AS lacks, list_contains(['ab', NULL], s) AS named, count(*) FROM t GROUP BY ALL;
SELECT k IN [NULL::BIGINT] AS has, k IN []::BIGINT[] AS none, count(*) FROM t GROUP BY ALL;
SELECT ['a', 'b', 'c'][k + 1] AS label, s[:1] AS initial, sum(list_position([3, 1], k)) FROM t GROUP BY ALL;
